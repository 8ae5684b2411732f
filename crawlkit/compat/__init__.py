"""Make `import scrapy` mean crawlkit."""

from __future__ import annotations

import sys

from crawlkit.compat import alias

__all__ = ["install", "installed"]


def installed() -> bool:
    """Whether `import scrapy` means crawlkit in this process."""
    return any(isinstance(finder, alias.AliasFinder) for finder in sys.meta_path)


def install() -> None:
    """Turn the alias on for this process. Call it before anything imports Scrapy."""
    if installed():
        return
    if "scrapy" in sys.modules:
        raise RuntimeError(
            "Scrapy is already imported, and its classes would mix with crawlkit's. Call "
            "crawlkit.compat.install() before the first `import scrapy`, or start the program "
            "with `crawlkit run`."
        )
    alias.install()
    alias.share_loggers()
