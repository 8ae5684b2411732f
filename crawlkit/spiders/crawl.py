"""A spider that follows links by rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

from crawlkit.basespider import Spider
from crawlkit.core.output import watch_return
from crawlkit.exceptions import IgnoreRequest
from crawlkit.http import HtmlResponse, Request, Response
from crawlkit.link import Link
from crawlkit.linkextractors import LinkExtractor
from crawlkit.linkextractors._scanner import read_link
from crawlkit.spiders._base import EitherWay, SelfParsingSpider, must_wait, output_then, rule_method
from crawlkit.utils.eras import accepts
from crawlkit.utils.misc import arg_to_iter
from crawlkit.utils.overrides import is_overridden

if TYPE_CHECKING:
    from twisted.python.failure import Failure

    from crawlkit.crawler import Crawler

__all__ = ["CrawlSpider", "Rule"]

_Method = Callable[..., Any] | str | None
_Sieve = Callable[[Iterable[str]], Iterator[int]]


def _same(value: Any, response: Response | None = None) -> Any:
    return value


class Rule:
    """Which links to request, and what to do with the pages they lead to.

    Each function may also be the name of a method of the spider. `follow` says whether to apply
    the rules to those pages too, and defaults to true only without a `callback`.
    """

    def __init__(
        self,
        link_extractor: LinkExtractor | None = None,
        callback: _Method = None,
        cb_kwargs: dict[str, Any] | None = None,
        follow: bool | None = None,
        process_links: _Method = None,
        process_request: _Method = None,
        errback: _Method = None,
    ) -> None:
        self.link_extractor = link_extractor or LinkExtractor()
        self.follow = not callback if follow is None else follow
        self.cb_kwargs = cb_kwargs or {}
        self.callback: Any = callback
        self.errback: Any = errback
        self.process_links: Any = process_links or _same
        self.process_request: Any = process_request or _same

    def _compile(self, spider: Spider) -> None:
        """Replace the names of methods with those of `spider`."""
        self.callback = rule_method(spider, self.callback)
        self.errback = rule_method(spider, self.errback)
        self.process_links = rule_method(spider, self.process_links) or _same
        self.process_request = rule_method(spider, self.process_request) or _same
        process = self.process_request
        if process is not _same and not accepts(process, 2):
            self.process_request = lambda request, response=None: process(request)


def _needs_only_urls(rule: Rule) -> bool:
    extractor = rule.link_extractor
    return (
        rule.process_links is rule.process_request is _same
        and isinstance(extractor, LinkExtractor)
        and extractor._judges_by_url()
    )


class _RuleOutput(EitherWay):
    """The output for one page. Only when the engine reads it directly may links be left out."""

    def __init__(self, values: Iterable[Any], sieves: list[_Sieve]) -> None:
        super().__init__(values)
        self.sift_links_with = sieves.append


class CrawlSpider(SelfParsingSpider):
    """Crawl from `start_urls` by `rules`. A link goes to the first rule that extracts it."""

    rules: Sequence[Rule] = ()
    _follow_links = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._compile_rules()

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider._follow_links = crawler.settings.getbool("CRAWLSPIDER_FOLLOW_LINKS", True)
        return spider

    def parse_start_url(self, response: Response, **kwargs: Any) -> Any:
        """Override to take items or requests from the responses to the start URLs."""
        return ()

    def process_results(self, response: Response, results: Any) -> Any:
        """Override to change what a rule's callback, or `parse_start_url`, returned."""
        return results

    def parse_with_rules(
        self,
        response: Response,
        callback: Callable[..., Any] | None,
        cb_kwargs: dict[str, Any],
        follow: bool = True,
    ) -> Any:
        """Give the output of `callback`, then the requests that the rules find in `response`."""
        sieves: list[_Sieve] = []

        def requests() -> Iterable[Any]:
            if not (follow and self._follow_links):
                return ()
            if is_overridden(self, "_requests_to_follow", "_build_request"):
                return self._requests_to_follow(response)
            return self._follow_rules(response, sieves)

        if callback is None:
            return _RuleOutput(requests(), sieves)
        output = output_then(
            watch_return(callback(response, **cb_kwargs), response.request),
            lambda results: self.process_results(response, results),
            requests,
        )
        return _RuleOutput(output, sieves) if isinstance(output, EitherWay) else output

    def _parse(self, response: Response, **kwargs: Any) -> Any:
        return self._parse_response(response, self.parse_start_url, kwargs, True)

    def _parse_response(
        self,
        response: Response,
        callback: Callable[..., Any] | None,
        cb_kwargs: dict[str, Any],
        follow: bool = True,
    ) -> Any:
        return self.parse_with_rules(response, callback, cb_kwargs, follow)

    def _compile_rules(self) -> None:
        self._rules = [copy(rule) for rule in arg_to_iter(self.rules)]
        for rule in self._rules:
            rule._compile(self)

    def _requests_to_follow(self, response: Response) -> Iterator[Request | None]:
        return self._follow_rules(response, ())

    def _follow_rules(
        self, response: Response, sieves: Sequence[_Sieve]
    ) -> Iterator[Request | None]:
        if not isinstance(response, HtmlResponse):
            return
        if sieves and all(map(_needs_only_urls, self._rules)):
            yield from self._follow_unseen(response, sieves[0])
            return
        taken: set[Link] = set()
        for index, rule in enumerate(self._rules):
            links: Any = rule.link_extractor.extract_links(response)
            if taken:
                links = [link for link in links if link not in taken]
            more_rules = index + 1 < len(self._rules)
            process, links = rule.process_request, rule.process_links(links)
            if sieves and process is _same and type(links) is list:
                if more_rules:
                    taken.update(links)
                links = map(links.__getitem__, sieves[0]([link.url for link in links]))
            for link in links:
                if more_rules:
                    taken.add(link)
                request = self._build_request(index, link)
                yield request if process is _same else process(request, response)

    def _follow_unseen(self, response: HtmlResponse, sift: _Sieve) -> Iterator[Request]:
        """The same requests, without reading the text of a link that is left out."""
        earlier: list[dict[str, Any]] = []
        for index, rule in enumerate(self._rules):
            anchors = rule.link_extractor._anchors(response)
            for taken in earlier:
                for url in anchors.keys() & taken.keys():
                    if read_link(url, anchors[url]) == read_link(url, taken[url]):
                        del anchors[url]
            earlier.append(anchors)
            urls = list(anchors)
            for url in map(urls.__getitem__, sift(urls)):
                yield self._build_request(index, read_link(url, anchors[url]))

    def _build_request(self, rule_index: int, link: Link) -> Request:
        request = Request(link.url, self._callback)  # Keyword arguments would double the cost.
        request.errback = self._errback
        request._meta = {"rule": rule_index, "link_text": link.text}
        return request

    def _callback(self, response: Response, **cb_kwargs: Any) -> Any:
        rule = self._rules[response.meta["rule"]]
        arguments = {**rule.cb_kwargs, **cb_kwargs}
        return self._parse_response(response, rule.callback, arguments, rule.follow)

    def _response_downloaded(self, response: Response) -> Any:
        """The older name of `_callback`, which overrides of `_requests_to_follow` still use."""
        return self._callback(response)

    def _errback(self, failure: Failure) -> Any:
        rule = self._rules[failure.request.meta["rule"]]  # type: ignore[attr-defined]
        return self._handle_failure(failure, rule.errback)

    def _handle_failure(self, failure: Failure, errback: Callable[[Failure], Any] | None) -> Any:
        if not errback:
            self._report_unheard(failure)
            return ()
        result = watch_return(errback(failure))
        return result if result is failure or must_wait(result) else arg_to_iter(result)

    def _report_unheard(self, failure: Any) -> None:
        """Log and count a failure that the engine believes `_errback` has dealt with."""
        error = failure.value
        if not isinstance(error, IgnoreRequest):
            self.logger.warning("Could not fetch %s: %r", failure.request, error)
        elif hasattr(error, "response"):
            self.logger.info("Ignoring response %r: %s", error.response, error)
        else:
            return  # The middleware that dropped the request has said why.
        if hasattr(self, "crawler") and self.crawler.stats:
            self.crawler.stats.inc_value(f"crawlspider/failure_count/{type(error).__name__}")
