"""Names that Scrapy moved or removed, and what each is now."""

from __future__ import annotations

_REMOVED = "crawlkit.compat.removed"
_HTTP11 = "crawlkit.core.downloader.handlers.http11"

# A row whose right side has a colon is one object. Any other is a module, with its submodules.
OLD_NAMES = {
    "cmdline.ScrapyArgumentParser": "argparse:ArgumentParser",
    "command": "crawlkit.commands",
    "conf": "crawlkit.compat.conf",
    "contrib.closespider": "crawlkit.extensions.closespider",
    "contrib.corestats": "crawlkit.extensions.corestats",
    "contrib.debug": "crawlkit.extensions.debug",
    "contrib.downloadermiddleware": "crawlkit.downloadermiddlewares",
    "contrib.exporter": "crawlkit.exporters",
    "contrib.feedexport": "crawlkit.extensions.feedexport",
    "contrib.httpcache": "crawlkit.extensions.httpcache",
    "contrib.linkextractors": "crawlkit.linkextractors",
    "contrib.linkextractors.sgml": "crawlkit.linkextractors.lxmlhtml",
    "contrib.loader": "crawlkit.loader",
    "contrib.loader.processor": "crawlkit.loader.processors",
    "contrib.logstats": "crawlkit.extensions.logstats",
    "contrib.memdebug": "crawlkit.extensions.memdebug",
    "contrib.memusage": "crawlkit.extensions.memusage",
    "contrib.pipeline": "crawlkit.pipelines",
    "contrib.spidermiddleware": "crawlkit.spidermiddlewares",
    "contrib.spiders": "crawlkit.spiders",
    "contrib.spiderstate": "crawlkit.extensions.spiderstate",
    "contrib.statsmailer": "crawlkit.extensions.statsmailer",
    "contrib.throttle": "crawlkit.extensions.throttle",
    "core.downloader._get_concurrency_delay": f"{_REMOVED}:get_concurrency_delay",
    "core.downloader.handlers.http.HTTP10DownloadHandler": f"{_HTTP11}:HTTP11DownloadHandler",
    "core.downloader.handlers.http.HttpDownloadHandler": f"{_HTTP11}:HTTP11DownloadHandler",
    "core.downloader.handlers.http10": "crawlkit.core.downloader.handlers.http",
    "dupefilter": "crawlkit.dupefilters",
    "exceptions._InvalidOutput": "crawlkit.exceptions:InvalidOutput",
    "http.JSONRequest": "crawlkit.http:JsonRequest",
    "http.request.json_request.JSONRequest": "crawlkit.http:JsonRequest",
    "item.BaseItem": "crawlkit.item:Item",
    "item.DictItem": "crawlkit.item:Item",
    "linkextractor": "crawlkit.linkextractors",
    "linkextractors.lxmlhtml.SgmlLinkExtractor": "crawlkit.linkextractors:LinkExtractor",
    "linkextractors.sgml": "crawlkit.linkextractors.lxmlhtml",
    "loader.XPathItemLoader": "crawlkit.loader:ItemLoader",
    "loader.common": "itemloaders.common",
    "loader.processor": "crawlkit.loader.processors",
    "log": "crawlkit.compat.log",
    "pipelines.images.NoimagesDrop": "crawlkit.exceptions:DropItem",
    "selector.HtmlXPathSelector": "crawlkit.compat.selectors:HtmlXPathSelector",
    "selector.XPathSelector": "crawlkit.compat.selectors:XPathSelector",
    "selector.XmlXPathSelector": "crawlkit.compat.selectors:XmlXPathSelector",
    "signals.item_passed": "crawlkit.signals:item_scraped",
    "signals.request_received": "crawlkit.signals:request_scheduled",
    "signals.stats_spider_closed": "crawlkit.signals:spider_closed",
    "signals.stats_spider_closing": "crawlkit.signals:spider_closed",
    "signals.stats_spider_opened": "crawlkit.signals:spider_opened",
    "spider": "crawlkit.spiders",
    "spiderloader.SpiderManager": "crawlkit.spiderloader:SpiderLoader",
    "spidermanager": "crawlkit.spiderloader",
    "spiders.BaseSpider": "crawlkit.spiders:Spider",
    "squeue": "crawlkit.squeues",
    "statscol": "crawlkit.statscollectors",
    "utils.decorator": "crawlkit.utils.decorators",
    "utils.defer.aiter_errback": f"{_REMOVED}:aiter_errback",
    "utils.defer.parallel_async": f"{_REMOVED}:parallel_async",
    "utils.defer.process_chain": f"{_REMOVED}:process_chain",
    "utils.defer.process_chain_both": f"{_REMOVED}:process_chain_both",
    "utils.defer.process_parallel": f"{_REMOVED}:process_parallel",
    "utils.http": "w3lib.http",
    "utils.markup": "w3lib.html",
    "utils.misc.extract_regex": "parsel.utils:extract_regex",
    "utils.py36": "crawlkit.utils.asyncgen",
    "utils.python.str_to_unicode": "crawlkit.utils.python:to_unicode",
    "utils.python.to_native_str": "crawlkit.utils.python:to_unicode",
    "utils.python.unicode_to_str": "crawlkit.utils.python:to_bytes",
    "utils.reactor.get_asyncio_event_loop_policy": f"{_REMOVED}:get_asyncio_event_loop_policy",
    "utils.reactor.set_asyncio_event_loop_policy": f"{_REMOVED}:set_asyncio_event_loop_policy",
    "utils.reactorless.is_reactorless": f"{_REMOVED}:is_reactorless",
    "utils.reqser.request_from_dict": f"{_REMOVED}:request_from_dict",
    "utils.reqser.request_to_dict": f"{_REMOVED}:request_to_dict",
    "utils.signal": "crawlkit.compat.signal",
    "utils.url.urljoin_rfc": "urllib.parse:urljoin",
    "utils.versions.scrapy_components_versions": "crawlkit.utils.versions:get_versions",
    "xlib.pydispatch": "pydispatch",
    "xlib.tx": "twisted.web.client",
    # Scrapy's modules import these for their own use, and code takes them from there.
    "crawler.Settings": "crawlkit.settings:Settings",
    "crawler.Spider": "crawlkit:Spider",
    "downloadermiddlewares.httpcache.IgnoreRequest": "crawlkit.exceptions:IgnoreRequest",
    "pipelines.images.DropItem": "crawlkit.exceptions:DropItem",
    "pipelines.images.Request": "crawlkit:Request",
}

# Modules that exist only to hold rows of the table.
GONE_PACKAGES = ("contrib", "utils.reactorless", "utils.reqser", "xlib")

MODULES_WITH_OLD_NAMES = frozenset(
    f"crawlkit.{old}".rpartition(".")[0] for old, new in OLD_NAMES.items() if ":" in new
)


def in_package(name: str, package: str) -> bool:
    return name.partition(".")[0] == package


def respell(name: str, package: str) -> str:
    """Return a dotted name with `package` as its first part."""
    _, dot, rest = name.partition(".")
    return package + dot + rest


def current_module(name: str) -> str:
    """Return the module that stands for `name`, which starts with scrapy or crawlkit."""
    parts = name.split(".")[1:]
    for length in range(len(parts), 0, -1):
        new = OLD_NAMES.get(".".join(parts[:length]))
        if new and ":" not in new:
            return ".".join([new, *parts[length:]])
    return respell(name, "crawlkit")


def current_object(name: str) -> str | None:
    """Return "module:attribute" if `name` is the old name of an object."""
    new = OLD_NAMES.get(name.partition(".")[2], "")
    return new if ":" in new else None


def is_gone_package(name: str) -> bool:
    return name.partition(".")[2] in GONE_PACKAGES
