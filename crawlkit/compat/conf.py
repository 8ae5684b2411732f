"""`scrapy.conf`, the process-wide settings that Scrapy had until 1.7."""

from __future__ import annotations

from crawlkit.settings import Settings
from crawlkit.utils.project import get_project_settings

#: The command line puts its own here, so that -s shows.
settings: Settings


def __getattr__(name: str) -> Settings:
    if name != "settings":
        raise AttributeError(f"module 'scrapy.conf' has no attribute {name!r}")
    global settings
    settings = get_project_settings()
    return settings
