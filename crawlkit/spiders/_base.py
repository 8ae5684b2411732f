"""What the spiders with a default callback of their own have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit.core.spider import Spider


class SelfParsingSpider(Spider):
    """Lets older code reach `_parse` by its former name, as in `callback=self.parse`."""

    if not TYPE_CHECKING:  # To a type checker, `parse` stays as open as it is in Spider.

        def parse(self, response, **kwargs):
            inherited = super().parse  # Another base of the user's class may supply a real one.
            if getattr(inherited, "__func__", None) is Spider.parse:
                return self._parse(response, **kwargs)
            return inherited(response, **kwargs)
