"""`spider.state`: a dict that survives from one run of a job to the next."""

from __future__ import annotations

import os
import pickle
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.exceptions import NotConfigured
from crawlkit.utils.job import job_dir, open_private

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler


class SpiderState:
    """Gives the spider a `state` dict, and keeps it in a file if no job does.

    The default scheduler's job commits `state` with the requests. Beside any other scheduler
    it is written to `spider.state` in the job folder when the spider closes.
    """

    def __init__(self, jobdir: str | None = None) -> None:
        self.jobdir = jobdir
        self._crawler: Any = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> SpiderState:
        extension = cls(job_dir(crawler.settings))
        extension._crawler = crawler
        if not extension.jobdir:
            raise NotConfigured
        crawler.signals.connect(extension.spider_opened, signals.spider_opened)
        crawler.signals.connect(extension.spider_closed, signals.spider_closed)
        return extension

    @property
    def statefn(self) -> str:
        return os.path.join(self.jobdir or "", "spider.state")

    def spider_opened(self, spider: Any) -> None:
        if self._job_keeps_state():
            return
        spider.state = {}
        if self.jobdir and os.path.exists(self.statefn):
            with open(self.statefn, "rb") as file:
                spider.state = pickle.load(file)

    def spider_closed(self, spider: Any) -> None:
        if self.jobdir and not self._job_keeps_state():
            draft = self.statefn + ".new"
            with open(draft, "wb", opener=open_private) as file:
                pickle.dump(spider.state, file)
            os.replace(draft, self.statefn)

    def _job_keeps_state(self) -> bool:
        scheduler = getattr(getattr(self._crawler, "engine", None), "scheduler", None)
        return getattr(scheduler, "item_log", None) is not None
