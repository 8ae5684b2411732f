"""A crawl's cookie jars by key, with a count of their changes for whoever saves them."""

from __future__ import annotations

import ast
from collections import UserDict
from collections.abc import Hashable
from functools import partial
from typing import Any

from crawlkit.http.cookies import CookieJar

FORMAT_VERSION = 1


class Jars(UserDict[Hashable, CookieJar]):
    """Looking up a new key makes an empty jar for it."""

    def __init__(self, jars: dict[Hashable, CookieJar] | None = None) -> None:
        self.changes = 0
        #: The value of `changes` at each jar's last change, oldest first.
        self._changed_at: dict[Hashable, int] = {}
        #: Saved jars whose key is no literal, such as a UUID, by its repr, until it is used.
        self._unclaimed: dict[str, list[dict[str, Any]]] = {}
        super().__init__(jars)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data,)

    def __contains__(self, key: object) -> bool:
        return key in self.data or bool(self._unclaimed and repr(key) in self._unclaimed)

    def __missing__(self, key: Hashable) -> CookieJar:
        jar = self[key] = CookieJar()
        jar.update(self._unclaimed.pop(repr(key), []))
        return jar

    def __setitem__(self, key: Hashable, jar: CookieJar) -> None:
        self.data[key] = jar
        jar.on_change = partial(self._touch, key)
        self._touch(key)

    def __delitem__(self, key: Hashable) -> None:
        self.data.pop(key).on_change = None
        self._touch(key)

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: Hashable, *default: Any) -> Any:
        return super().pop(key) if key in self else self.data.pop(key, *default)

    def _touch(self, key: Hashable) -> None:
        self.changes += 1
        self._changed_at.pop(key, None)
        self._changed_at[key] = self.changes

    def export(self, since: int | None) -> dict[str, Any]:
        if since is None:
            jars = {**self._unclaimed, **{repr(key): jar.to_list() for key, jar in self.items()}}
        else:
            jars = {}
            for key, change in reversed(self._changed_at.items()):
                if change <= since:
                    break
                jars[repr(key)] = self.data[key].to_list() if key in self.data else []
        return {"version": FORMAT_VERSION, "jars": jars}

    def load(self, data: dict[str, Any], replace: bool) -> None:
        if data.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"The cookies are in format {data.get('version')!r}, "
                f"and this crawlkit reads format {FORMAT_VERSION}."
            )
        for name, cookies in data["jars"].items():
            try:
                key = ast.literal_eval(name)
            except (SyntaxError, ValueError):
                claimed = [key for key in self.data if repr(key) == name]
                if not claimed:
                    self._unclaimed[name] = cookies
                    continue
                key = claimed[0]
            if replace:
                self[key].clear()
            self[key].update(cookies)
