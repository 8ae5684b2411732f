"""Fill an item's fields from a response, through processors."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import itemloaders

from crawlkit.http import Response, TextResponse
from crawlkit.item import Item
from crawlkit.selector import Selector

__all__ = ["ItemLoader"]


class ItemLoader(itemloaders.ItemLoader):
    """An item loader that selects from `response`, unless it is given a `selector`."""

    default_item_class: type = Item
    default_selector_class = Selector

    def __init__(
        self,
        item: Any = None,
        selector: Selector | None = None,
        response: Response | None = None,
        parent: itemloaders.ItemLoader | None = None,
        **context: Any,
    ) -> None:
        if selector is None and isinstance(response, TextResponse):
            # Not response.selector: the spider may have edited that tree.
            selector = self.default_selector_class(response)
        super().__init__(item, selector, parent, response=response, **context)

    def _process_input_value(self, field_name: str, value: Any) -> Any:
        """itemloaders drops whatever is false, but 0 and False are values."""
        value = super()._process_input_value(field_name, value)
        return value if value is None or isinstance(value, Sized) or value else [value]
