"""Parsers of robots.txt, one of which `ROBOTSTXT_PARSER` names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from w3lib.encoding import html_to_unicode

from crawlkit.utils.misc import require
from crawlkit.utils.python import to_unicode

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.spiders import Spider


def decode_robotstxt(
    robotstxt_body: bytes, spider: Spider | None = None, to_native_str_type: bool = False
) -> str:
    """Read the file as UTF-8 (RFC 9309) or as its byte order mark says, dropping stray bytes."""
    return html_to_unicode("charset=utf-8", robotstxt_body)[1].replace("\ufffd", "")


class RobotParser(ABC):
    """The rules of one robots.txt."""

    @classmethod
    @abstractmethod
    def from_crawler(cls, crawler: Crawler, robotstxt_body: bytes) -> Self:
        """Parse the file."""

    @abstractmethod
    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        """Say whether `user_agent` may fetch `url`."""

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        """The seconds that `user_agent` is asked to leave between requests, if any."""
        return None


class _LibraryParser(RobotParser):
    """A parser that leaves the work to a library, whose object is `rp`."""

    def __init__(self, robotstxt_body: bytes, spider: Spider | None) -> None:
        self.spider = spider
        self.rp = self._parse(decode_robotstxt(robotstxt_body))

    @classmethod
    def from_crawler(cls, crawler: Crawler | None, robotstxt_body: bytes) -> Self:
        return cls(robotstxt_body, getattr(crawler, "spider", None))

    @abstractmethod
    def _parse(self, text: str) -> Any: ...

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        return _seconds(self.rp.crawl_delay(to_unicode(user_agent)))


def _seconds(delay: Any) -> float | None:
    return None if delay is None else float(delay)


class ProtegoRobotParser(_LibraryParser):
    """The default: wildcards work, and the longest rule wins."""

    def _parse(self, text: str) -> Any:
        from protego import Protego

        return Protego.parse(text)

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return bool(self.rp.can_fetch(to_unicode(url), to_unicode(user_agent)))


class PythonRobotParser(_LibraryParser):
    """The standard library's `urllib.robotparser`."""

    def _parse(self, text: str) -> Any:
        from urllib.robotparser import RobotFileParser

        rules = RobotFileParser()
        rules.parse(text.splitlines())
        return rules

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return bool(self.rp.can_fetch(to_unicode(user_agent), to_unicode(url)))


class RerpRobotParser(_LibraryParser):
    """The `robotexclusionrulesparser` package, which must be installed."""

    def _parse(self, text: str) -> Any:
        rules = require("robotexclusionrulesparser", "RerpRobotParser").RobotExclusionRulesParser()
        rules.parse(text)
        return rules

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return bool(self.rp.is_allowed(to_unicode(user_agent), to_unicode(url)))

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        return _seconds(self.rp.get_crawl_delay(to_unicode(user_agent)))
