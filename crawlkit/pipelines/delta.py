"""Drop the items that an earlier crawl has delivered."""

from __future__ import annotations

import logging
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import DropItem
from crawlkit.extensions.delta.extension import Delta
from crawlkit.extensions.delta.store import Version
from crawlkit.itemfields import is_record
from crawlkit.pipelines import Followed

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)


class Unchanged(DropItem):
    """The item is as it was when it was last delivered."""

    reason = "unchanged"

    def __init__(self, filled: list[str]) -> None:
        super().__init__("unchanged since the last crawl", log_level="DEBUG")
        #: The fields that had a value then, those that pipelines added included.
        self.filled = filled


class DeltaPipeline:
    """Compares an item before the later pipelines, which may store it, and again after them."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._delta = Delta.of(crawler)
        self._stats = crawler.stats
        self._key_fields = crawler.settings.getlist("DELTA_KEY")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> DeltaPipeline:
        return cls(crawler)

    @cached_property
    def _later(self) -> list[str]:
        """The versions of the later pipelines. A mended one may make something else of an item."""
        manager = self._crawler.engine.scraper.itemproc
        owners = [step.owner for step in manager.hooks["process_item"]]
        return list(manager.versions[owners.index(self) + 1 :])

    def process_item(self, item: Any, spider: Any = None) -> Any:
        if not is_record(item):
            return item
        delta = self._delta
        if not self._later:
            return self._compare(b"", item, item)
        given = delta.versions.digest_before(self._later, item)
        followed = Followed(item, partial(self._compare, given, item))
        return delta.ask(delta.store.see_given, given).addCallback(_unless, followed)

    def _compare(self, given: bytes, original: Any, item: Any) -> Any:
        delta = self._delta
        # A pipeline that stores an item often returns nothing.
        version = delta.versions.of(item if is_record(item) else original)._replace(given=given)
        if self._key_fields and version.key is None:
            self._note_keyless()
        seen = delta.ask(delta.store.see_again, version).addCallback(_unless, item)
        return seen.addCallback(self._pass_on, version)

    def _pass_on(self, item: Any, version: Version) -> Any:
        self._delta.passing = item, version
        return item

    def _note_keyless(self) -> None:
        if not self._stats.get_value("delta/keyless"):
            logger.warning(
                "An item has no value for DELTA_KEY (%s). Such items are never listed as gone",
                ", ".join(self._key_fields),
            )
        self._stats.inc_value("delta/keyless")


def _unless(filled: list[str] | None, result: Any) -> Any:
    if filled is not None:
        raise Unchanged(filled)
    return result
