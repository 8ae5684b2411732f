"""Find a component's hooks, and point out methods that were meant to be hooks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, MutableSequence
from typing import Any

from crawlkit.exceptions import InvalidOutput
from crawlkit.utils.eras import bind_hook
from crawlkit.utils.overrides import is_used, users_classes

logger = logging.getLogger(__name__)

#: What each hook is called with, before the spider.
ARGUMENTS = {
    "process_request": ("request",),
    "process_response": ("request", "response"),
    "process_exception": ("request", "exception"),
    "process_start": ("start",),
    "process_start_requests": ("start_requests",),
    "process_spider_input": ("response",),
    "process_spider_output": ("response", "result"),
    "process_spider_output_async": ("response", "result"),
    "process_spider_exception": ("response", "exception"),
    "open_spider": (),
    "process_item": ("item",),
    "close_spider": (),
}


class Hook:
    """One step of a chain. `call` takes the hook's arguments and then the spider."""

    __slots__ = ("call", "method", "name", "owner")

    def __init__(self, owner: Any, name: str, call: Callable[..., Any], method: Any = None) -> None:
        self.owner = owner
        self.name = name
        self.call = call
        self.method = method or call

    @property
    def label(self) -> str:
        return f"{type(self.owner).__qualname__}.{self.name}"

    def invalid(self, result: Any, allowed: str) -> InvalidOutput:
        got = "None" if result is None else type(result).__name__
        return InvalidOutput(f"{self.label} must return {allowed}, got {got}")


#: Given a hook, returns what to call in place of its `call`.
HookWrapper = Callable[[Hook], Callable[..., Any]]


def find_hook(component: Any, name: str) -> Hook | None:
    method = getattr(component, name, None)
    return None if method is None else _bound(component, name, method)


def _bound(component: Any, name: str, method: Any) -> Hook:
    label = f"{type(component).__qualname__}.{name}"
    return Hook(component, name, bind_hook(method, ARGUMENTS[name], label), method)


class MethodList(MutableSequence[Any]):
    """A chain's hooks as the methods behind them. Plugins change it to swap a middleware."""

    def __init__(self, hooks: list[Hook], name: str) -> None:
        self._hooks = hooks
        self._name = name

    def __len__(self) -> int:
        return len(self._hooks)

    def __getitem__(self, index: Any) -> Any:
        return [hook.method for hook in self._hooks][index]

    def __setitem__(self, index: Any, method: Any) -> None:
        self._hooks[index] = self._hook(method)

    def __delitem__(self, index: Any) -> None:
        del self._hooks[index]

    def insert(self, index: int, method: Any) -> None:
        self._hooks.insert(index, self._hook(method))

    def appendleft(self, method: Any) -> None:
        self.insert(0, method)

    def _hook(self, method: Any) -> Hook:
        return _bound(getattr(method, "__self__", method), self._name, method)


def warn_of_near_misses(component: Any, names: Collection[str]) -> None:
    """Warn of each member of a user's class that is nearly one of `names`, and never used."""
    defined = {name for cls in users_classes(component) for name in vars(cls)}
    if not (defined and names):
        return
    from difflib import get_close_matches

    missing = [name for name in (*names, "from_crawler") if name not in defined]
    for name in sorted(defined - ARGUMENTS.keys()):
        for right in get_close_matches(name.lower(), missing, n=1, cutoff=0.9):
            if not name.startswith("_") and not is_used(component, name):
                owner = type(component).__qualname__
                logger.warning("%s.%s is never used. Did you mean %s?", owner, name, right)


def warn_of_wrong_chain(component: Any, hooks: Collection[str]) -> None:
    """Warn of a component whose hooks all belong to another chain."""
    foreign = [
        name for name in ARGUMENTS if name.startswith("process_") and hasattr(component, name)
    ]
    if hooks and foreign and not any(hasattr(component, name) for name in hooks):
        logger.warning(
            "%s has %s, which this chain never calls. Is it listed in the right setting?",
            type(component).__qualname__,
            " and ".join(foreign),
        )
