"""Check the value of `meta["browser"]`."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from crawlkit.browser.actions import Action, read_actions

_KINDS: dict[str, tuple[type, ...]] = {
    "wait_for": (str,),
    "script": (str,),
    "screenshot": (bool, str),
    "actions": (list, tuple),
    "capture": (str, re.Pattern),
    "may_fail": (str, re.Pattern),
}


class Options(NamedTuple):
    wait_for: str | None = None
    script: str | None = None
    screenshot: bool | str = False
    actions: tuple[Action, ...] = ()
    capture: re.Pattern[str] | None = None
    may_fail: re.Pattern[str] | None = None


def read_options(given: bool | dict[str, Any]) -> Options:
    if isinstance(given, bool):
        return Options()
    options = {}
    for name, value in given.items():
        if name not in _KINDS:
            raise ValueError(f"meta['browser'] has no option {name!r}, only {', '.join(_KINDS)}")
        if value is not None and not isinstance(value, _KINDS[name]):
            raise TypeError(
                f"meta['browser'][{name!r}] must be a {_KINDS[name][0].__name__}, "
                f"not {type(value).__name__}"
            )
        if value:
            try:
                options[name] = _read(name, value)
            except (ValueError, re.error) as error:
                raise ValueError(f"meta['browser'][{name!r}] is wrong: {error}") from None
    return Options(**options)


def _read(name: str, value: Any) -> Any:
    if name == "screenshot" and value not in (True, "full"):
        raise ValueError(f"it may be True or 'full', not {value!r}")
    if name == "actions":
        return read_actions(value)
    return re.compile(value) if re.Pattern in _KINDS[name] else value
