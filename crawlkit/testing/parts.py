"""Try one callback or one middleware by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.internet.task import Clock

from crawlkit.basespider import Spider
from crawlkit.core.output import awaited_stream, is_item
from crawlkit.crawler import Crawler
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import ARGUMENTS
from crawlkit.testing.crawl import CrawlStuck, CrawlUnderTest, run_crawl
from crawlkit.testing.site import Page
from crawlkit.utils.asyncgen import collect_asyncgen
from crawlkit.utils.defer import as_deferred
from crawlkit.utils.misc import load_object

URL = "https://example.com/"


@dataclass
class Output:
    """What a callback produced."""

    items: list[Any]
    requests: list[Request]

    @property
    def urls(self) -> list[str]:
        """The URLs of `requests`."""
        return [request.url for request in self.requests]


def run_callback(
    callback: Callable[..., Any],
    page: Any,
    url: str = URL,
    *,
    meta: dict[str, Any] | None = None,
    cb_kwargs: dict[str, Any] | None = None,
) -> Output:
    """Call `callback`, a method of a spider instance, on a saved page, a `Page` or a Response."""
    spider = getattr(callback, "__self__", None)
    if isinstance(spider, Spider) and not hasattr(spider, "crawler"):
        spider._set_crawler(Crawler(type(spider), reactor=Clock()))
    if isinstance(page, Response):
        response, url = page, page.url
    else:
        response = (page if isinstance(page, Page) else Page(page)).response_to(Request(url))
    if response.request is None:
        response.request = Request(url, callback, meta=meta, cb_kwargs=cb_kwargs)

    result = maybeDeferred(lambda: as_deferred(callback(response, **response.cb_kwargs), None))
    outputs = _now(Deferred.fromCoroutine(collect_asyncgen(awaited_stream(result))))
    for output in outputs:
        if not (output is None or isinstance(output, Request) or is_item(output)):
            raise TypeError(f"A callback yields requests, items or None, not {output!r}")
    return Output(
        [output for output in outputs if output is not None and not isinstance(output, Request)],
        [output for output in outputs if isinstance(output, Request)],
    )


def _now(deferred: Deferred[list[Any]]) -> list[Any]:
    outcomes: list[Any] = []
    deferred.addBoth(outcomes.append)
    if not outcomes:
        raise CrawlStuck("The callback waits for something; run_crawl gives it a clock")
    if not isinstance(outcomes[0], list):
        outcomes[0].raiseException()
    return list(outcomes[0])


def run_middleware(
    middleware: Any,
    request: Request | str = URL,
    reply: Any = "",
    *,
    output: Iterable[Any] = (),
    settings: dict[str, Any] | None = None,
    **options: Any,
) -> CrawlUnderTest:
    """Send `request` through a chain that holds only `middleware`, of either kind.

    Every download gets `reply`, or the next of a list of replies. The first callback yields
    `output`, and raises any exception in it.
    """
    middleware = load_object(middleware)
    spider_side = any(
        hasattr(middleware, hook) for hook in ARGUMENTS if hook.startswith("process_s")
    )
    chains: dict[str, Any] = {"DOWNLOADER_MIDDLEWARES_BASE": {}, "SPIDER_MIDDLEWARES_BASE": {}}
    chains["SPIDER_MIDDLEWARES" if spider_side else "DOWNLOADER_MIDDLEWARES"] = {middleware: 500}
    replies = list(reply) if isinstance(reply, list) else [reply]
    outputs = iter(output)

    class OneRequest(Spider):
        name = "test"

        def start_requests(self) -> Iterator[Request]:
            yield Request(request, dont_filter=True) if isinstance(request, str) else request

        def parse(self, response: Response, **kwargs: Any) -> Iterator[Any]:
            for value in outputs:
                if isinstance(value, Exception):
                    raise value
                yield value

    def site(_: Request) -> Any:
        return replies.pop(0) if len(replies) > 1 else replies[0]

    return run_crawl(OneRequest, site, {**(settings or {}), **chains}, **options)
