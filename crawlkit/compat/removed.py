"""Removed functions that need more than a new name."""

from __future__ import annotations

from typing import Any

from crawlkit import Request, Spider
from crawlkit.utils import request as requests


def request_to_dict(request: Request, spider: Spider | None = None) -> dict[str, Any]:
    return request.to_dict(spider=spider)


def request_from_dict(d: dict[str, Any], spider: Spider | None = None) -> Request:
    return requests.request_from_dict(d, spider=spider)
