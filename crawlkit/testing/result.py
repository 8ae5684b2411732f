"""What a crawl under test did."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from twisted.internet.defer import CancelledError
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.outcomes import FILE, ITEM, Loss
from crawlkit.core.scraper import is_about_the_web
from crawlkit.crawler import Crawler
from crawlkit.http import Request, Response
from crawlkit.middleware.hooks import Hook

#: How far back to look for an exception that has been noted already.
RECENT = 1000


class Call(NamedTuple):
    """One call of a hook, of the download handler, or of a callback or errback."""

    component: Any
    hook: str
    #: The URL of the request or response that it was about, if any.
    url: str | None

    def __str__(self) -> str:
        if self.component is None:
            return self.hook
        return f"{type(self.component).__name__}.{self.hook}"


class CrawlRecord:
    """Filled in as the crawl runs."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.items: list[Any] = []
        self.dropped_items: list[Any] = []
        #: Every request that reached the site, in order, with the headers that it carried.
        self.requests: list[Request] = []
        #: Every response that came out of the downloader chain.
        self.responses: list[Response] = []
        #: Each request, item and file that the crawl's account has as lost.
        self.losses: list[Loss] = []
        #: What caused those, and any other exception that nothing dealt with.
        self.errors: list[Failure] = []
        #: Those of `errors` that tell of a fault in the code, and not of one in the web.
        self.bugs: list[Failure] = []
        self.calls: list[Call] = []
        crawler.signals.on_error = self._receiver_raised
        for receiver, signal in (
            (lambda item: self.items.append(item), signals.item_scraped),
            (lambda item: self.dropped_items.append(item), signals.item_dropped),
            (lambda response: self.responses.append(response), signals.response_received),
            (self._raised, signals.spider_error),
            (self._raised, signals.item_error),
            (self._download_failed, signals.download_error),
            (self._lost, signals.loss_recorded),
        ):
            crawler.signals.connect(receiver, signal)

    @property
    def spider(self) -> Any:
        """The spider that ran."""
        return self.crawler.spider

    @property
    def stats(self) -> dict[str, Any]:
        """The stats, as a dict."""
        return self.crawler.stats.get_stats()

    @property
    def finish_reason(self) -> str | None:
        """Why the crawl closed."""
        return self.crawler.engine.finish_reason

    @property
    def urls(self) -> list[str]:
        """The URLs of `requests`."""
        return [request.url for request in self.requests]

    def calls_of(self, *classes: type) -> list[str]:
        """The calls on components of these classes, each as `"Class.hook"`."""
        return [str(call) for call in self.calls if isinstance(call.component, classes)]

    def _raised(self, failure: Failure) -> None:
        self._note(failure, is_bug=True)

    def _receiver_raised(self, failure: Failure) -> None:
        # A crawl that is stopped cancels the receivers that it cannot wait for.
        self._note(failure, is_bug=not isinstance(failure.value, CancelledError))

    def _download_failed(self, failure: Failure) -> None:
        self._note(failure, is_bug=not is_about_the_web(failure.value))

    def _lost(self, loss: Loss) -> None:
        self.losses.append(loss)
        error = loss.exception or AssertionError(f"Lost {loss.kind} of {loss.url}: {loss}")
        # Whether a request's exception is a bug depends on its errback, and a signal then says so.
        is_bug = loss.kind == ITEM or (loss.kind == FILE and not is_about_the_web(error))
        self._note(Failure(error), is_bug)

    def _note(self, failure: Failure, is_bug: bool) -> None:
        for noted in (self.errors, self.bugs) if is_bug else (self.errors,):
            # A loss and a signal often tell of the same exception, one just after the other.
            if not any(failure.value is known.value for known in noted[-RECENT:]):
                noted.append(failure)

    def observe(self, hook: Hook) -> Callable[..., Any]:
        """Wrap `hook` so that its calls are noted."""
        call, component = hook.call, None if hook.name == "download" else hook.owner
        in_spider = hook.name in ("callback", "errback")

        def noting(*arguments: Any) -> Any:
            subject = arguments[0]
            url = subject.url if isinstance(subject, Request | Response) else None
            if in_spider:
                name = getattr(getattr(subject, hook.name), "__name__", "parse")
                self.calls.append(Call(self.spider, name, url))
            else:
                self.calls.append(Call(component, hook.name, url))
            if component is None:
                self.requests.append(subject)
            return call(*arguments)

        return noting
