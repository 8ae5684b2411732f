"""A crawl's cookie jars by key, with a count of their changes for whoever saves them."""

from __future__ import annotations

import ast
from collections import UserDict
from collections.abc import Collection, Hashable, Iterator
from functools import partial
from typing import Any

from crawlkit.http.cookies import CookieJar

FORMAT_VERSION = 1

#: A jar's name, the domains that changed in it (None for all), and their cookies now.
Change = tuple[str, set[str] | None, list[dict[str, Any]]]


class Jars(UserDict[Hashable, CookieJar]):
    """Looking up a new key makes an empty jar for it."""

    def __init__(self, jars: dict[Hashable, CookieJar] | None = None) -> None:
        self.changes = 0
        #: `changes` at the last change of each jar's domain (None for all), oldest first.
        self._changed_at: dict[tuple[Hashable, str | None], int] = {}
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

    def _touch(self, key: Hashable, domain: str | None = None) -> None:
        self.changes += 1
        self._changed_at.pop((key, domain), None)
        self._changed_at[key, domain] = self.changes

    def changed(self, since: int) -> Iterator[Change]:
        domains: dict[Hashable, set[Any]] = {}
        for (key, domain), change in reversed(self._changed_at.items()):
            if change <= since:
                break
            domains.setdefault(key, set()).add(domain)
        for key, touched in domains.items():
            part = None if None in touched else touched
            yield repr(key), part, self.data[key].to_list(part) if key in self.data else []

    def replace(self, name: str, domains: Collection[str], cookies: list[dict[str, Any]]) -> None:
        if (jar := self._named(name)) is not None:
            jar.replace_domains(domains, cookies)
        else:
            kept = [each for each in self._unclaimed.get(name, ()) if each["domain"] not in domains]
            self._unclaimed[name] = kept + cookies

    def export(self) -> dict[str, Any]:
        jars = {**self._unclaimed, **{repr(key): jar.to_list() for key, jar in self.items()}}
        return {"version": FORMAT_VERSION, "jars": jars}

    def load(self, data: dict[str, Any]) -> None:
        if data.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"The cookies are in format {data.get('version')!r}, "
                f"and this crawlkit reads format {FORMAT_VERSION}."
            )
        for name, cookies in data["jars"].items():
            self.replace(name, (), cookies)

    def _named(self, name: str) -> CookieJar | None:
        try:
            return self[ast.literal_eval(name)]
        except (SyntaxError, ValueError):
            return next((jar for key, jar in self.data.items() if repr(key) == name), None)
