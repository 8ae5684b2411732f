"""An extension for the child process that records how its crawl went, and whose code ran it."""

import json
import sys
from importlib.metadata import distribution
from pathlib import Path

from scrapy import signals


class Witness:
    def __init__(self, crawler):
        self.crawler = crawler
        self.items = []
        crawler.signals.connect(self.item_scraped, signals.item_scraped)
        crawler.signals.connect(self.engine_stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def item_scraped(self, item):
        self.items.append(dict(item))

    def engine_stopped(self):
        real_scrapy = Path(distribution("scrapy").locate_file("scrapy"))
        files = {getattr(module, "__file__", None) or "" for module in list(sys.modules.values())}
        report = {
            "engine": type(self.crawler.engine).__module__,
            "scrapy_files": [file for file in files if real_scrapy in Path(file).parents],
            "stats": self.crawler.stats.get_stats(),
            "items": self.items,
        }
        Path(self.crawler.settings["WITNESS_FILE"]).write_text(json.dumps(report, default=str))
