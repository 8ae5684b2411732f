"""A spider that has something to do, such as logging in, before it starts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from crawlkit.basespider import Spider
from crawlkit.http import Response
from crawlkit.utils.misc import arg_to_iter

__all__ = ["InitSpider"]


class InitSpider(Spider):
    """Run the requests of `init_request` first. The last callback returns `initialized()`."""

    def start_requests(self) -> Iterable[Any]:
        return arg_to_iter(self.init_request())

    def init_request(self) -> Any:
        """Override to return the first request of the preparation."""
        return self.initialized()

    def initialized(self, response: Response | None = None) -> Any:
        """Return the requests for `start_urls`. It can also serve as a callback."""
        return super().start_requests()
