"""Every look at a signature: the one adapter between the eras of Scrapy's interfaces."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from inspect import Parameter
from types import CodeType
from typing import Any

from crawlkit.exceptions import SetupError

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """A mock with a function as its spec passes for one, but has no code and takes anything."""
    if inspect.isfunction(function) and type(getattr(function, "__code__", None)) is not CodeType:
        return inspect.signature(lambda *args, **kwargs: None)
    return inspect.signature(function)


def parameters(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    """The parameters of a function, a bound method or a class's constructor, by name."""
    return _signature(function).parameters


def accepts(function: Callable[..., Any], count: int, *keywords: str) -> bool:
    """Whether `function` can be called with just `count` arguments and these keywords."""
    return _accepts(_signature(function), count, *keywords)


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    """Whether `function` has a parameter of this name, or takes any keyword."""
    return any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters(function).values())


def call_offering(method: Callable[..., Any], *args: Any, **offered: Any) -> Any:
    """Call `method` with those of `offered` that it takes: older overrides know fewer."""
    function = getattr(method, "__func__", method)
    return method(*args, **{k: v for k, v in offered.items() if _known_to_take(function, k)})


_known_to_take = lru_cache(maxsize=1024)(takes_keyword)


def spider_optional(method: Callable[..., Any], count: int) -> Callable[..., Any]:
    """`method` as a callable of `count` arguments and then the spider, which it may not take."""
    signature = _signature(method)
    if _accepts(signature, count + 1):
        return method
    if _accepts(signature, count, "spider"):
        return lambda *arguments: method(*arguments[:-1], spider=arguments[-1])
    return lambda *arguments: method(*arguments[:-1])


def bind_hook(method: Callable[..., Any], names: Sequence[str], label: str) -> Callable[..., Any]:
    """`method` as a callable of the arguments in `names` and then the spider.

    Parameters may have any names. Those with the usual names may stand in any order, since
    Scrapy passes them by keyword. `label` names the hook in errors.
    """
    usual = (*names, "spider")
    advice = f"write it as ({', '.join(('self', *usual))}); spider may be left out"
    if not callable(method):
        raise SetupError(f"{label} is not a method: {advice}")
    signature = _signature(method)
    positional = [p.name for p in signature.parameters.values() if p.kind in _POSITIONAL]
    if inspect.ismethod(method) and _lacks_self(method, usual, positional):
        raise SetupError(f"{label} has no self parameter: {advice}")

    takes_any = any(p.kind is Parameter.VAR_POSITIONAL for p in signature.parameters.values())
    in_order = positional[: len(names)] == list(names)
    if not (takes_any or in_order):
        for keywords in (usual, names):
            if _accepts(signature, 0, *keywords):
                return _by_keyword(method, keywords)
    count = len(names)
    if any(_accepts(signature, *call) for call in ((count + 1,), (count, "spider"), (count,))):
        return spider_optional(method, count)
    raise SetupError(f"{label}{signature} cannot take the hook's arguments: {advice}")


def _lacks_self(method: Any, usual: Sequence[str], positional: Sequence[str]) -> bool:
    declared = list(_signature(method.__func__).parameters)
    shifted = len(positional) == len(usual) - 1 and positional[-1:] == ["spider"]
    return not declared or declared[0] in usual or (shifted and declared[0] not in ("self", "cls"))


def _by_keyword(method: Callable[..., Any], keywords: Sequence[str]) -> Callable[..., Any]:
    return lambda *arguments: method(**dict(zip(keywords, arguments, strict=False)))


def _accepts(signature: inspect.Signature, count: int, *keywords: str) -> bool:
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def optional_method(component: object, name: str, loss: str) -> Callable[..., Any]:
    """A method that Scrapy's interface lacks, or else a stand-in that warns of the `loss`."""
    message = f"{type(component).__name__} has no method {name}(), so {loss}"
    return getattr(component, name, None) or (lambda *_: warnings.warn(message, stacklevel=1))


def more_derived(subject: object, first: str, second: str) -> str | None:
    """Which of two twin methods a class or instance defines last; None if one class has both."""
    owners = subject.__mro__ if isinstance(subject, type) else (subject, *type(subject).__mro__)
    for owner in owners:
        defined = [name for name in (first, second) if name in getattr(owner, "__dict__", ())]
        if defined:
            return defined[0] if len(defined) == 1 else None
    return None
