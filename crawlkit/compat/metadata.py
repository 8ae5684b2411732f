"""What `importlib.metadata` says of Scrapy under the alias."""

from __future__ import annotations

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

import crawlkit


class AliasDistribution(Distribution):
    def __init__(self, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: Scrapy\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(crawlkit.__file__).parents[1] / path
