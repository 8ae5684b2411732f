"""Filters that keep a request from being scheduled twice."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TextIO

from crawlkit.http import Request
from crawlkit.http.memo import memoize
from crawlkit.utils.eras import parameters
from crawlkit.utils.job import job_dir, open_private
from crawlkit.utils.overrides import is_overridden
from crawlkit.utils.request import RequestFingerprinter, fingerprint, jar_suffix, referer_str

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred

    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings
    from crawlkit.spiders import Spider


@memoize
def _link_fingerprint(url: str) -> str:
    """The key of a plain GET of `url`. If a request would respell it, a key that is never seen."""
    with suppress(ValueError):
        if (request := Request(url)).url == url:
            return fingerprint(request).hex()
    return "not a fingerprint"


class BaseDupeFilter:
    """Lets every request through."""

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Any:
        return cls()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        return cls.from_settings(crawler.settings)

    def request_seen(self, request: Request) -> bool:
        """Whether the request is a duplicate. Remember it if it is not."""
        return False

    def open(self) -> Deferred[None] | None:
        return None

    def close(self, reason: str) -> Deferred[None] | None:
        return None

    def log(self, request: Request, spider: Spider) -> None:
        """Report a request that was filtered."""


class RFPDupeFilter(BaseDupeFilter):
    """Filters requests by fingerprint and cookie jar.

    Under a job the scheduler swaps `fingerprints` for the job's seen set. Beside any other
    scheduler, fingerprints are kept in `requests.seen` in the folder `path`, one a line.
    """

    _never_called = ("_fingerprint",)
    _separates_jars = True

    def __init__(
        self, path: str | None = None, debug: bool = False, *, fingerprinter: Any = None
    ) -> None:
        self.fingerprinter = fingerprinter or RequestFingerprinter()
        self.fingerprints: Any = set()
        self.debug = debug
        self.logdupes = True
        self.logger = logging.getLogger(__name__)
        self._path = os.path.join(path, "requests.seen") if path else None
        if self._path and os.path.exists(self._path):
            with open(self._path, encoding="utf-8", errors="replace") as lines:
                self.fingerprints.update(line.rstrip() for line in lines)

    @classmethod
    def from_settings(cls, settings: BaseSettings, *, fingerprinter: Any = None) -> Any:
        path, debug = job_dir(settings), settings.getbool("DUPEFILTER_DEBUG")
        if "fingerprinter" in parameters(cls):
            dupefilter = cls(path, debug, fingerprinter=fingerprinter)
        else:
            dupefilter = cls(path, debug)  # A subclass from before fingerprinters.
            if fingerprinter is not None:
                dupefilter.fingerprinter = fingerprinter
        dupefilter._separates_jars = settings.getbool("DUPEFILTER_SEPARATE_JARS")
        return dupefilter

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Any:
        if "fingerprinter" not in parameters(cls.from_settings):
            return cls.from_settings(crawler.settings)
        return cls.from_settings(crawler.settings, fingerprinter=crawler.request_fingerprinter)

    @cached_property
    def file(self) -> TextIO | None:
        """`requests.seen`, opened at first use; None without a folder, or under a job."""
        return open(self._path, "a", encoding="utf-8", opener=open_private) if self._path else None

    def request_fingerprint(self, request: Request) -> str:
        """What makes two requests the same."""
        fingerprint: bytes = self.fingerprinter.fingerprint(request)
        if request._meta and self._separates_jars:
            return fingerprint.hex() + jar_suffix(request)
        return fingerprint.hex()

    def request_seen(self, request: Request) -> bool:
        fingerprint = self.request_fingerprint(request)
        known = fingerprint in self.fingerprints
        if not known:
            self.fingerprints.add(fingerprint)
            if self.file is not None:
                print(fingerprint, file=self.file)
        return known

    def url_key(self) -> Callable[[str], str] | None:
        """What gives the key under which `fingerprints` would hold a plain GET of a URL.

        None if a subclass, a fingerprinter or the log needs the request itself.
        """
        fingerprinter, seen = self.fingerprinter, self.fingerprints
        if (
            self.debug
            or self.logdupes
            or is_overridden(self, "request_seen", "request_fingerprint", "log")
            or is_overridden(fingerprinter, "fingerprint")
            or fingerprinter._old_digest
            or (type(seen) is not set and is_overridden(seen, "__contains__"))
        ):
            return None
        return _link_fingerprint

    def close(self, reason: str) -> None:
        opened = vars(self).get("file")
        if opened is not None:
            opened.close()

    def log(self, request: Request, spider: Spider) -> None:
        spider.crawler.stats.inc_value("dupefilter/filtered")
        if self.debug:
            note = f"(referer: {referer_str(request)})"
        elif self.logdupes:
            self.logdupes = False
            note = "- no more duplicates will be shown"
            note += " (see DUPEFILTER_DEBUG to show all duplicates)"
        else:
            return
        self.logger.debug(
            "Filtered duplicate request: %s %s", request, note, extra={"spider": spider}
        )
