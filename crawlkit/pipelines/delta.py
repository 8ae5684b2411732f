"""Drop the items that an earlier crawl has delivered."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import DropItem
from crawlkit.extensions.delta.extension import Delta
from crawlkit.itemfields import is_record

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)


class Unchanged(DropItem):
    """The item is as it was when it was last delivered."""

    reason = "unchanged"


class DeltaPipeline:
    """Comes last, so that what is compared is what a feed would get."""

    def __init__(self, crawler: Crawler) -> None:
        self._delta = Delta.of(crawler)
        self._stats = crawler.stats
        self._key_fields = crawler.settings.getlist("DELTA_KEY")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> DeltaPipeline:
        return cls(crawler)

    def process_item(self, item: Any, spider: Any = None) -> Any:
        if not is_record(item):
            return item
        delta = self._delta
        version = delta.versions.of(item)
        if self._key_fields and version.key is None:
            self._note_keyless()
        return delta.ask(delta.store.see_again, version.content).addCallback(_unless, item)

    def _note_keyless(self) -> None:
        if not self._stats.get_value("delta/keyless"):
            logger.warning(
                "An item has no value for DELTA_KEY (%s). Such items are never listed as gone",
                ", ".join(self._key_fields),
            )
        self._stats.inc_value("delta/keyless")


def _unless(was_delivered: bool | None, item: Any) -> Any:
    if was_delivered:
        raise Unchanged("unchanged since the last crawl", log_level="DEBUG")
    return item
