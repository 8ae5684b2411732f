"""`spider.state` and the cookie jars, as named values that commit with the requests.

Each key of the state and each cookie is a value of its own, so workers overwrite only what they
both change. An empty value marks a deletion.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from time import thread_time
from typing import Any, Protocol

from crawlkit.frontier.base import Unstorable
from crawlkit.frontier.codec import Codec
from crawlkit.frontier.stores.base import StoreError

logger = logging.getLogger(__name__)

#: Looking for changes may take this share of the time, once it takes over CHEAP_SECONDS.
TIME_SHARE = 0.05
CHEAP_SECONDS = 0.001


class Part(Protocol):
    """Keeps the named values that start with its prefix.

    An extension or a downloader middleware adds one by returning it from a method `job_state`.
    """

    prefix: str

    def changes(self) -> dict[str, bytes]: ...

    def restore(self, values: dict[str, bytes]) -> None: ...


class JobState:
    """All that a job keeps besides requests and items."""

    def __init__(self, spider: Any, downloader: Any, codec: Codec, *parts: Part) -> None:
        self._spider = SpiderState(spider, codec)
        chain = getattr(getattr(downloader, "middleware", None), "middlewares", ())
        cookies = [CookieState(each) for each in chain if hasattr(each, "tracked_jars")]
        extensions = getattr(getattr(downloader, "crawler", None), "extensions", None)
        components = (*chain, *getattr(extensions, "middlewares", ()))
        own = [each.job_state() for each in components if hasattr(each, "job_state")]
        self._others: list[Part] = [*cookies[:1], *filter(None, own), *parts]
        self._withheld: set[str] = set()
        self._due_at = 0.0

    def is_due(self, now: float) -> bool:
        """Whether it is time for `changes`. A large state is looked at less often."""
        return now >= self._due_at

    def changes(self, now: float) -> dict[str, bytes]:
        """What has changed in `spider.state` since the last call."""
        began = thread_time()
        changes = self._spider.changes()
        cost = thread_time() - began
        self._due_at = now + cost / TIME_SHARE if cost > CHEAP_SECONDS else 0.0
        return {name: data for name, data in changes.items() if name not in self._withheld}

    def withhold(self, names: Iterable[str]) -> None:
        """Save no more changes of these values."""
        self._withheld.update(names)

    def other_changes(self) -> dict[str, bytes]:
        """What has changed in the cookies and the other parts, which wait for no callback."""
        return {name: data for part in self._others for name, data in part.changes().items()}

    def restore(self, values: dict[str, bytes]) -> None:
        for part in (self._spider, *self._others):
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
        self._saved: dict[str, dict[str, dict[str, bytes]]] = {}  # By jar, domain and name.
        self._unsent: dict[str, bytes] = {}

    def changes(self) -> dict[str, bytes]:
        self._collect()
        changes, self._unsent = self._unsent, {}
        return changes

    def restore(self, values: dict[str, bytes]) -> None:
        self._collect()  # Each domain is replaced whole, so it must lose nothing newer.
        touched: dict[str, dict[str, dict[str, bytes]]] = {}
        for name, data in values.items():
            jar, domain, *_ = json.loads(name.removeprefix(self.prefix))
            saved = self._saved.setdefault(jar, {}).setdefault(domain, {})
            touched.setdefault(jar, {})[domain] = saved
            if name in self._unsent:
                continue
            if data:
                saved[name] = data
            else:
                saved.pop(name, None)
        jars = self._middleware.tracked_jars
        for jar, domains in touched.items():
            groups = [json.loads(data) for saved in domains.values() for data in saved.values()]
            jars.replace(jar, domains, [cookie for group in groups for cookie in group])
        self._checked = jars.changes

    def _collect(self) -> None:
        jars = self._middleware.tracked_jars
        for jar, domains, cookies in jars.changed(since=self._checked):
            # A jar lists a cookie's earlier values beside it.
            grouped: dict[str, dict[str, list[Any]]] = {}
            for cookie in cookies:
                place = [jar, cookie["domain"], cookie["path"], cookie["name"]]
                groups = grouped.setdefault(cookie["domain"], {})
                groups.setdefault(self.prefix + json.dumps(place), []).append(cookie)
            saved = self._saved.setdefault(jar, {})
            for domain in dict.fromkeys([*grouped, *(domains or saved)]):
                groups = grouped.get(domain, {})
                current = {name: json.dumps(group).encode() for name, group in groups.items()}
                self._unsent |= _differences(saved.get(domain, {}), current)
                saved[domain] = current
        self._checked = jars.changes
