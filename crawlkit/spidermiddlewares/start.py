"""Mark start requests, so that the scheduler can keep them in order."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from crawlkit.spidermiddlewares.base import BaseSpiderMiddleware

if TYPE_CHECKING:
    from crawlkit.http import Request, Response


class StartSpiderMiddleware(BaseSpiderMiddleware):
    """Set `meta["is_start_request"]` on each start request that lacks it."""

    def get_processed_request(self, request: Request, response: Response | None) -> Request | None:
        if response is None:
            request.meta.setdefault("is_start_request", True)
        return request

    def _links_alike_up_to(self) -> float:
        return math.inf

    def _sift(self, values: Iterable[Any], response: Response | None) -> Iterable[Any]:
        if response is not None and type(self) is StartSpiderMiddleware:
            return values
        return super()._sift(values, response)
