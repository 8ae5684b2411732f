"""What a request asks of the browser."""

from __future__ import annotations

from typing import Any, NamedTuple

_KINDS = {"wait_for": str, "script": str, "screenshot": bool}


class Options(NamedTuple):
    wait_for: str | None = None
    script: str | None = None
    screenshot: bool = False


def read_options(given: bool | dict[str, Any]) -> Options:
    """Check the value of `meta["browser"]`."""
    if isinstance(given, bool):
        return Options()
    for name, value in given.items():
        if name not in _KINDS:
            raise ValueError(f"meta['browser'] has no option {name!r}, only {', '.join(_KINDS)}")
        if value is not None and not isinstance(value, _KINDS[name]):
            raise TypeError(
                f"meta['browser'][{name!r}] must be a {_KINDS[name].__name__}, "
                f"not {type(value).__name__}"
            )
    return Options(**given)
