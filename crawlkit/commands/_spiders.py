"""Choose and prepare the spider that a command runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable

from crawlkit import Request, Spider
from crawlkit.commands import did_you_mean
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.settings import BaseSettings
from crawlkit.spiderloader import SpiderLoaderProtocol
from crawlkit.utils.spider import spidercls_for_request


def load_spider(loader: SpiderLoaderProtocol, name: str) -> type[Spider]:
    try:
        return loader.load(name)
    except KeyError:
        raise SetupError(f"Spider not found: {name}.{_advice(name, loader.list())}") from None


def _advice(wanted: str, names: list[str]) -> str:
    if not names:
        return (
            " The project has none: check that scrapy.cfg names the settings, that SPIDER_MODULES"
            " there lists the spiders' package, and that the spider's class has a `name`."
        )
    hint = did_you_mean(wanted, names) or " Give the spider's `name`, not its class or file."
    return f"{hint} `crawlkit list` shows all."


def spider_for(loader: SpiderLoaderProtocol, name: str | None, url: str) -> type[Spider] | None:
    """Return the spider called `name`, or else the only one that handles `url`."""
    try:
        request = Request(url)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return load_spider(loader, name) if name else spidercls_for_request(loader, request)


def starting_with(
    spider_class: type[Spider], make_requests: Callable[[Spider], Iterable[Request]]
) -> type[Spider]:
    """Return a subclass that starts from other requests."""

    async def start(spider: Spider) -> AsyncIterator[Request]:
        for request in make_requests(spider):
            yield request

    members = {"start": start, "__module__": spider_class.__module__}
    return type(spider_class.__name__, (spider_class,), members)


def leave_project_data_alone(settings: BaseSettings, *others: str) -> None:
    """Keep a command that only looks at pages out of the project's job and feeds.

    `others` are further settings to blank.
    """
    off = dict.fromkeys(["FEEDS", "FEED_URI", "FRONTIER_URL", "JOBDIR", "LOG_STDOUT", *others])
    off |= dict.fromkeys(["METRICS_FILE", "METRICS_PORT", "REPORT_FILE"])
    off |= dict.fromkeys(["DELTA_FILE", "DELTA_KEY", "WARC_FILE"])
    off |= dict.fromkeys(["EXPECT_FIELDS", "EXPECT_ITEMS"])
    settings.setdict(off, priority=35)  # Above a spider's custom_settings, below -s.
    settings.setdict({"PROGRESS_ENABLED": False, "SUMMARY_ENABLED": False}, priority=35)
