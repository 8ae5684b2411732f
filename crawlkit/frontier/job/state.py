"""`spider.state` and the cookie jars, as named values that commit with the requests.

Each key of the state and each cookie is a value of its own, so workers overwrite only what they
both change. An empty value marks a deletion.
"""

from __future__ import annotations

import json
import logging
from time import thread_time
from typing import Any

from crawlkit.frontier.base import Unstorable
from crawlkit.frontier.codec import Codec
from crawlkit.frontier.stores.base import StoreError

logger = logging.getLogger(__name__)

#: Looking for changes may take this share of the time, once it takes over CHEAP_SECONDS.
TIME_SHARE = 0.05
CHEAP_SECONDS = 0.001


class JobState:
    """All that a job keeps besides requests and items."""

    def __init__(self, spider: Any, downloader: Any, codec: Codec) -> None:
        self._parts: list[SpiderState | CookieState] = [SpiderState(spider, codec)]
        chain = getattr(getattr(downloader, "middleware", None), "middlewares", ())
        self._parts += [CookieState(each) for each in chain if hasattr(each, "export_jars")][:1]
        self._due_at = 0.0

    def is_due(self, now: float) -> bool:
        """Whether it is time for `changes`. A large state is looked at less often."""
        return now >= self._due_at

    def changes(self, now: float) -> dict[str, bytes]:
        began = thread_time()
        changes = {}
        for part in self._parts:
            changes.update(part.changes())
        cost = thread_time() - began
        self._due_at = now + cost / TIME_SHARE if cost > CHEAP_SECONDS else 0.0
        return changes

    def restore(self, values: dict[str, bytes]) -> None:
        for part in self._parts:
            own = {name: data for name, data in values.items() if name.startswith(part.prefix)}
            try:
                if own:
                    part.restore(own)
            except Exception as error:
                raise StoreError(f"The job's {part.prefix}cannot be read: {error!r}") from error


def _differences(old: dict[str, bytes], new: dict[str, bytes]) -> dict[str, bytes]:
    changed = {name: data for name, data in new.items() if old.get(name) != data}
    return changed | dict.fromkeys(old.keys() - new.keys(), b"")


class SpiderState:
    """Keeps `spider.state`, unless the spider uses that name for something that is no dict."""

    prefix = "state "

    def __init__(self, spider: Any, codec: Codec) -> None:
        self._spider = spider
        self._codec = codec
        self._saved: dict[str, bytes] = {}
        self._unstorable: set[str] = set()
        state = getattr(spider, "state", None)
        if state is None or (isinstance(state, dict) and "state" not in vars(spider)):
            spider.state = dict(state or {})

    def changes(self) -> dict[str, bytes]:
        current = {}
        for key, value in self._state().items():
            name = self.prefix + ascii(key)
            try:
                current[name] = self._codec.dumps([key, value])
            except Unstorable as error:
                if name not in self._unstorable:
                    self._unstorable.add(name)
                    logger.error("spider.state[%r] %s, so it is not saved", key, error)
        changes, self._saved = _differences(self._saved, current), current
        return changes

    def restore(self, values: dict[str, bytes]) -> None:
        state = self._state()
        for name, data in values.items():
            if data:
                key, value = pair = self._codec.loads(data)
                state[key] = value
                self._saved[name] = self._codec.dumps(pair)  # A set may now be in another order.
            elif name in self._saved:
                state.pop(self._codec.loads(self._saved.pop(name))[0], None)

    def _state(self) -> dict[Any, Any]:
        state = getattr(self._spider, "state", None)
        return state if isinstance(state, dict) else {}


class CookieState:
    """Keeps the jars of a cookies middleware."""

    prefix = "cookies "

    def __init__(self, middleware: Any) -> None:
        self._middleware = middleware
        self._checked = 0
        self._saved: dict[str, dict[str, bytes]] = {}
        self._unsent: dict[str, bytes] = {}

    def changes(self) -> dict[str, bytes]:
        self._collect()
        changes, self._unsent = self._unsent, {}
        return changes

    def restore(self, values: dict[str, bytes]) -> None:
        self._collect()  # Each jar is replaced whole, so it must lose nothing newer.
        touched = {}
        for name, data in values.items():
            jar = json.loads(name.removeprefix(self.prefix))[0]
            touched[jar] = saved = self._saved.setdefault(jar, {})
            if name in self._unsent:
                continue
            if data:
                saved[name] = data
            else:
                saved.pop(name, None)
        exported = self._middleware.export_jars(since=self._checked)
        exported["jars"] = {
            jar: [cookie for data in saved.values() for cookie in json.loads(data)]
            for jar, saved in touched.items()
        }
        self._middleware.import_jars(exported, replace=True)
        self._checked = self._middleware.changes

    def _collect(self) -> None:
        if self._checked == self._middleware.changes:
            return
        for jar, cookies in self._middleware.export_jars(since=self._checked)["jars"].items():
            # A jar lists a cookie's earlier values beside it.
            grouped: dict[str, list[Any]] = {}
            for cookie in cookies:
                place = [jar, cookie["domain"], cookie["path"], cookie["name"]]
                grouped.setdefault(self.prefix + json.dumps(place), []).append(cookie)
            current = {name: json.dumps(group).encode() for name, group in grouped.items()}
            self._unsent |= _differences(self._saved.get(jar, {}), current)
            self._saved[jar] = current
        self._checked = self._middleware.changes
