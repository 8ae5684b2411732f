"""Serve a crawl that RECORD_FILE recorded."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from typing import Any

from crawlkit.extensions.recorder import read_recording
from crawlkit.http import Request
from crawlkit.utils.request import fingerprint


class UnrecordedRequest(AssertionError):
    """The crawl made a request that the recording has no answer to."""


class Replay:
    """Answers each request as it was answered then, retries included."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self._replies: dict[bytes, list[Any]] = defaultdict(list)
        for key, reply in read_recording(path):
            self._replies[key].append(reply)
        self._visits: Counter[bytes] = Counter()
        self._unrecorded: list[Request] = []

    def __call__(self, request: Request) -> Any:
        key = fingerprint(request)
        if key not in self._replies:
            self._unrecorded.append(request)
            return UnrecordedRequest(f"{request} is not in {self._path}")
        replies = self._replies[key]
        reply = replies[min(self._visits[key], len(replies) - 1)]
        self._visits[key] += 1
        return reply if isinstance(reply, Exception) else reply.replace(url=request.url)

    def check(self) -> None:
        """Fail if a request had no answer, even if an errback took that in its stride."""
        unrecorded, self._unrecorded = self._unrecorded, []
        self._visits.clear()
        if unrecorded:
            listed = "".join(f"\n  {request}" for request in unrecorded[:20])
            raise UnrecordedRequest(f"Not in {self._path}; record the crawl again:{listed}")
