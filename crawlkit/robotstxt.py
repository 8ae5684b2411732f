"""Parsers of robots.txt, one of which `ROBOTSTXT_PARSER` names."""

from __future__ import annotations

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from w3lib.encoding import html_to_unicode

from crawlkit.utils.misc import require
from crawlkit.utils.python import to_unicode

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.spiders import Spider

# With the misspellings and the missing colons that search engines put up with.
_AGENT_LINE = re.compile(r"user[- ]?agent(?:\s*:|\s)", re.IGNORECASE)
_RULE_LINE = re.compile(
    r"(?:allow|di[as]{2,3}l+[oa]w|crawl[- ]delay|request[- ]rate|visit[- ]time)[\s:]", re.IGNORECASE
)
#: A URL or an email address, whose words name no product.
_ADDRESS = re.compile(r"(?<![^\s;,()])[^\s;,()]*?(?:://|@|www\.)[^\s;,()]*")
_WHOLE_TOKEN = r"(?<![\w./-])%s(?![\w-]|\.\w)"
_REMEMBERED_AGENTS = 16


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


def _split_groups(text: str) -> dict[str, list[list[str]]]:
    """The groups of rules under each name (RFC 9309, section 2.2.1)."""
    groups: dict[str, list[list[str]]] = {}
    rules: list[str] | None = None
    for line in text.splitlines():
        line = line.partition("#")[0].strip()
        if named := _AGENT_LINE.match(line):
            if rules is None or rules:
                rules = []
            own = groups.setdefault(_group_name(line[named.end() :]), [])
            if not own or own[-1] is not rules:
                own.append(rules)
        elif rules is not None and _RULE_LINE.match(line):
            rules.append(line)
    return groups


def _group_name(value: str) -> str:
    value = value.strip().lower()
    if value.split()[:1] == ["*"]:
        return "*"
    value = _ADDRESS.sub("", value.replace("*", "")).strip()
    # "Teabot/1.0" means Teabot, but "Mozilla/4.0 (Teabot)" does not mean every browser.
    return value if value.startswith("mozilla/") else value.partition("/")[0].rstrip()


def _name_for(user_agent: str, names: Iterable[str]) -> str:
    """The longest of `names` that stands in `user_agent` as a product token, or else "*"."""
    agent = _ADDRESS.sub("", user_agent.lower())
    found = [
        name
        for name in names
        if name and name in agent and re.search(_WHOLE_TOKEN % re.escape(name), agent)
    ]
    return max(found, key=lambda name: (name != "mozilla", len(name)), default="*")


class _LibraryParser(RobotParser):
    """Choose the crawler's groups, and leave their rules to a library.

    The libraries find a name anywhere in a user agent, and they build every group, which takes
    time and memory in proportion to the names times the rules.
    """

    #: None where a subclass has put its own parser in `rp`.
    _groups: dict[str, list[list[str]]] | None = None
    _rp: Any = None

    def __init__(self, robotstxt_body: bytes, spider: Spider | None) -> None:
        self.spider = spider
        self._body = robotstxt_body
        self._groups = _split_groups(decode_robotstxt(robotstxt_body))
        self._names: dict[str | bytes, str] = {}
        self._parsed: dict[str, Any] = {}

    @classmethod
    def from_crawler(cls, crawler: Crawler | None, robotstxt_body: bytes) -> Self:
        parser = cls(robotstxt_body, getattr(crawler, "spider", None))
        parser._rules_for("*")  # A missing library shows at once.
        return parser

    @property
    def rp(self) -> Any:
        """The library's own object for the whole file."""
        if self._rp is None:
            self._rp = self._parse(decode_robotstxt(self._body))
        return self._rp

    @rp.setter
    def rp(self, parser: Any) -> None:
        self._rp, self._groups = parser, None

    @abstractmethod
    def _parse(self, text: str) -> Any: ...

    def _rules_for(self, user_agent: str | bytes) -> Any:
        """The library's object for the groups that apply to `user_agent`."""
        if self._groups is None:
            return self._rp
        if (name := self._names.get(user_agent)) is None:
            if len(self._names) >= _REMEMBERED_AGENTS:
                self._names.clear()
            name = self._names[user_agent] = _name_for(_text(user_agent), self._groups)
        if name not in self._parsed:
            lines = chain(["User-agent: *"], *self._groups.get(name, ()))
            self._parsed[name] = self._parse("\n".join(lines))
        return self._parsed[name]

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        return _seconds(self._rules_for(user_agent).crawl_delay(_text(user_agent)))


def _text(value: str | bytes) -> str:
    return to_unicode(value, errors="replace")


def _seconds(delay: Any) -> float | None:
    return None if delay is None else float(min(delay, sys.float_info.max))


class ProtegoRobotParser(_LibraryParser):
    """The default: wildcards work, and the longest rule wins."""

    def _parse(self, text: str) -> Any:
        from protego import Protego

        return Protego.parse(text)

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return bool(self._rules_for(user_agent).can_fetch(_text(url), _text(user_agent)))


class PythonRobotParser(_LibraryParser):
    """The standard library's `urllib.robotparser`."""

    def _parse(self, text: str) -> Any:
        from urllib.robotparser import RobotFileParser

        def is_readable(line: str) -> bool:
            try:
                RobotFileParser().parse(["User-agent: *", line])
            except ValueError:  # Such as "Disallow: //[", which would cost the whole file.
                return False
            return True

        rules = RobotFileParser()
        rules.parse(list(filter(is_readable, text.splitlines())))
        return rules

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return bool(self._rules_for(user_agent).can_fetch(_text(user_agent), _text(url)))


class RerpRobotParser(_LibraryParser):
    """The `robotexclusionrulesparser` package, which must be installed."""

    def _parse(self, text: str) -> Any:
        rules = require("robotexclusionrulesparser", "RerpRobotParser").RobotExclusionRulesParser()
        rules.parse(text)
        return rules

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return bool(self._rules_for(user_agent).is_allowed(_text(user_agent), _text(url)))

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        return _seconds(self._rules_for(user_agent).get_crawl_delay(_text(user_agent)))
