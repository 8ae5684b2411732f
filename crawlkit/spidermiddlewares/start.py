"""Mark start requests, so that the scheduler can keep them in order."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from crawlkit.spidermiddlewares.base import BaseSpiderMiddleware

if TYPE_CHECKING:
    from crawlkit.http import Request, Response


class StartSpiderMiddleware(BaseSpiderMiddleware):
    """Set `meta["is_start_request"]` on each start request that lacks it."""

    _ignores_output = True

    def get_processed_request(self, request: Request, response: Response | None) -> Request | None:
        if response is None:
            request.meta.setdefault("is_start_request", True)
        return request

    def _links_alike_up_to(self) -> float:
        return math.inf
