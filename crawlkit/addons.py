"""Add-ons: components that configure other components by changing settings."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import NotConfigured
from crawlkit.utils.conf import build_component_list
from crawlkit.utils.misc import build_from_crawler, load_setting

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)


class AddonManager:
    """Load the add-ons of one crawl, in the order of the ADDONS setting."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.addons: list[Any] = []

    def load_settings(self, settings: BaseSettings) -> None:
        """Build each add-on and let it change `settings`."""
        for key in build_component_list(settings.getdict("ADDONS")):
            try:
                addon = build_from_crawler(load_setting(key, "ADDONS"), self.crawler)
                if hasattr(addon, "update_settings"):
                    addon.update_settings(settings)
            except NotConfigured as reason:
                if reason.args:
                    logger.warning("Disabled %s: %s", key, reason, extra={"crawler": self.crawler})
            else:
                self.addons.append(addon)
        if self.addons:
            logger.info("Enabled addons:\n%s", self.addons, extra={"crawler": self.crawler})

    @classmethod
    def load_pre_crawler_settings(cls, settings: BaseSettings) -> None:
        """Let add-ons change the settings that are read before there is a crawler."""
        for key in build_component_list(settings.getdict("ADDONS")):
            update = getattr(load_setting(key, "ADDONS"), "update_pre_crawler_settings", None)
            if update is not None:
                update(settings)
