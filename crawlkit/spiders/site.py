"""The spider of `crawlkit site`: every page under a URL's folder, as Markdown."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from lxml import etree
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.core.outcomes import ITEM, REQUEST, Loss, is_answer
from crawlkit.exceptions import CloseSpider, IgnoreRequest, RequestLost, SetupError
from crawlkit.http import HtmlResponse, Request, Response
from crawlkit.http.content import page_title
from crawlkit.http.markdown import converter, to_markdown
from crawlkit.http.urls import canonical_url, mask_url, split_url
from crawlkit.linkextractors._filters import (
    IGNORED_EXTENSIONS,
    Patterns,
    any_found,
    compile_patterns,
)
from crawlkit.spiders._base import Paced
from crawlkit.spiders._pages import GivenAs, LimitReached, Pages, file_name, write_file
from crawlkit.spiders.sitemap import SitemapSpider
from crawlkit.utils.job import job_dir
from crawlkit.utils.url import strip_url

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

logger = logging.getLogger(__name__)

_NOT_PAGES = tuple(f".{each}" for each in (*IGNORED_EXTENSIONS, "epub", "gz", "tgz", "txt", "whl"))
_OTHER_LINKS = ("area", "frame", "iframe")
_REMEMBERED_LINKS = 20_000
_CLIMBS = re.compile(r"[/\\]\.\.(?:[/\\;]|$)")

_references: Any = etree.XPath("descendant::a/@href", smart_strings=False)


class SiteSpider(SitemapSpider):
    """Yield `url`, `title` and `markdown` once for each distinct page under the folder of `url`.

    The folder is known only once `url` has answered. It goes with each request as `scope`, so that
    a job's later runs and other workers have it too.
    """

    name = "site"
    custom_settings = {"ROBOTSTXT_OBEY": True, "DEPTH_PRIORITY": 1}
    _pages: Pages

    def __init__(
        self,
        url: str,
        include: Patterns = (),
        exclude: Patterns = (),
        depth: int | None = None,
        limit: int = 0,
        browser: bool = False,
        folder: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._start = strip_url(Request(url).url, strip_fragment=False)
        if (given := urlsplit(url)).username:  # So that they are in no item, link or job.
            self.http_user, self.http_pass = unquote(given.username), unquote(given.password or "")
            self.http_auth_domain = given.hostname
        self._include, self._exclude = compile_patterns(include), compile_patterns(exclude)
        self._depth, self._limit, self._browser = depth, limit, browser
        self._folder = None if folder is None else Path(folder).expanduser().resolve()
        self._sitemaps: set[str] = set()
        self._recent_links: set[str] = set()

    @classmethod
    def check(cls, settings: BaseSettings) -> None:
        """Raise SetupError if no crawl can succeed."""
        try:
            converter()
        except ImportError as error:
            raise SetupError(str(error)) from None
        if settings["FRONTIER_URL"]:
            raise SetupError(
                "A site cannot be crawled with FRONTIER_URL, since machines could give the same "
                "page twice. Use JOBDIR and --workers."
            )
        if settings.getbool("FRONTIER_RECRAWL"):
            raise SetupError("A site cannot be crawled with FRONTIER_RECRAWL. Use a new JOBDIR.")

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        cls.check(crawler.settings)
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider._pages = Pages(job_dir(crawler.settings))
        crawler.signals.connect(spider._pages.close, signals.engine_stopped)
        crawler.signals.connect(spider._check_redirect, signals.request_scheduled)
        if crawler.settings["DELTA_FILE"]:
            crawler.signals.connect(spider._remember_urls, signals.spider_opened)
        return spider

    def _remember_urls(self) -> None:
        self._pages.remember_in(Path(f"{self.settings['DELTA_FILE']}.site").expanduser())

    # Pages

    def start_requests(self) -> Iterable[Request]:
        yield Request(self._start, self._parse_start, meta=self._meta(), errback=self._no_start)

    def _parse_start(self, response: Response) -> Iterator[Any]:
        if not isinstance(response, HtmlResponse):
            raise RequestLost("the start URL gives no HTML page", reason="not a page")
        scope = _scope(self._start, response.url, self._links(response))
        if self._depth is None:  # An entry of a sitemap has no depth.
            origin = split_url(scope).origin
            for url in (f"{origin}/robots.txt", f"{origin}/sitemap.xml", f"{scope}sitemap.xml"):
                yield from self._sitemap_request(url, scope)
        else:
            self._pages.is_nearest(self._key(self._without_fragment(response.url)), 0, "")
        yield from self._parse_page(response, scope, 0)

    def _no_start(self, failure: Failure) -> Failure:
        """Even a 404 or a ban in robots.txt is a loss here, since nothing else will be crawled."""
        error: Any = failure.value
        if is_answer(error):
            cause = Loss.of(REQUEST, self._start, error).cause
            return Failure(RequestLost("the start URL gives no page", reason=cause))
        return failure

    def _parse_page(
        self, response: Response, scope: str, depth: int, after_copy: bool = False, copy: str = ""
    ) -> Iterator[Any]:
        url = mask_url(self._without_fragment(response.url))
        if not isinstance(response, HtmlResponse):
            self.crawler.outcomes.filter(ITEM, "not a page", url)
            return
        if _below(scope, url) is None:  # A script may lead the browser anywhere.
            self.crawler.outcomes.filter(ITEM, "outside the folder", url)
            return
        links, is_copy = self._links(response), False
        try:
            if any_found(self._exclude, url) or (
                self._include and not any_found(self._include, url)
            ):
                self.crawler.outcomes.filter(ITEM, "excluded", url)
            elif item := self._item(response, url, scope, depth, copy):
                yield item
            else:
                self.crawler.outcomes.filter(ITEM, "duplicate page", url)
                is_copy = "?" in url
        except GivenAs as first:
            yield self._ask_first(first.url, {"scope": scope, "depth": depth, "copy": response.url})
            return
        except LimitReached:
            raise CloseSpider("closespider_itemcount") from None
        except Exception:  # The page is lost, but not the pages beyond it.
            yield from self._follow_links(links, url, scope, depth + 1)
            raise
        if not (is_copy and after_copy):  # Links that hold a session's id would never end.
            yield from self._follow_links(links, url, scope, depth + 1, is_copy)

    def _item(
        self, page: HtmlResponse, url: str, scope: str, depth: int, copy: str
    ) -> dict[str, str] | None:
        """The page's item, unless it has been given already. The page's tree is used up."""
        root = page.selector.root
        title = page_title(root)
        markdown = to_markdown(root, page._base_url())
        # Links within a page differ between its addresses.
        address = url.partition("#")[0]
        content = markdown.replace(f"{address}#", "#").replace(f"{address.partition('?')[0]}?", "?")
        request = f"{depth} {page.meta.get('redirect_urls', [page.url])[0]}{copy}"
        name = file_name(_below(scope, url) or "")
        may_yield = depth > 0 and not copy
        claimed = self._pages.claim(
            request, url, f"{title}\n{content}", name, self._limit, may_yield
        )
        if claimed is None:
            return None
        if self._folder:
            write_file(self._folder, claimed, markdown)
        return {"url": url, "title": title, "markdown": markdown}

    def _links(self, page: HtmlResponse) -> list[str]:
        root = page.selector.root
        given = _references(root)
        given += [each.get("href", each.get("src", "")) for each in root.iter(*_OTHER_LINKS)]
        if self._browser:
            given = map(self._without_fragment, given)
        else:  # The same, and quicker. Most of a manual's links differ only there.
            given = [link.partition("#")[0] for link in given]
        links = []
        for link in dict.fromkeys(given):
            try:
                links.append(page.urljoin(link))
            except ValueError:
                self.crawler.outcomes.filter(REQUEST, "malformed URL")
        return links

    def _follow_links(
        self, links: Iterable[str], source: str, scope: str, depth: int, after_copy: bool = False
    ) -> Iterator[Request]:
        if self._depth is not None and depth > self._depth:
            return
        counts_depth = self._depth is not None
        arguments = {"scope": scope, "depth": depth, "after_copy": after_copy}
        for link in links if counts_depth else filter(self._is_new, links):
            below = _below(scope, link)
            if below is None or below.partition("?")[0].lower().endswith(_NOT_PAGES):
                continue
            url = scope + below
            if self._exclude and any_found(self._exclude, url):
                self.crawler.outcomes.filter(REQUEST, "excluded", url)
            # A page that was first reached by a longer way is read again, as it may lead further.
            elif not counts_depth or self._pages.is_nearest(self._key(url), depth, source):
                yield Request(
                    url,
                    self._parse_page,
                    meta=self._meta(),
                    cb_kwargs=arguments,
                    dont_filter=counts_depth,
                )

    def _is_new(self, link: str) -> bool:
        """Most links are a menu's. This spares making requests that would only be filtered."""
        if link in self._recent_links:
            return False
        if len(self._recent_links) >= _REMEMBERED_LINKS:
            self._recent_links.clear()
        self._recent_links.add(link)
        return True

    def _check_redirect(self, request: Request) -> None:
        if "redirect_urls" in request.meta and request.callback in (
            self._parse_page,
            self._parse_first,
        ):
            if _below(request.cb_kwargs["scope"], request.url) is None:
                raise IgnoreRequest("It leads out of the folder", reason="outside the folder")
            if any_found(self._exclude, request.url):
                raise IgnoreRequest("It leads to an excluded page", reason="excluded")

    def _key(self, url: str) -> str:
        return canonical_url(url, keep_fragments=True)

    def _meta(self) -> dict[str, Any] | None:
        return {"browser": True} if self._browser else None

    def _without_fragment(self, url: str) -> str:
        address, _, fragment = url.partition("#")
        return url if self._browser and fragment.startswith(("/", "!")) else address

    # Under DELTA_FILE a page keeps the URL that it was given under, whichever answers first.
    # Otherwise it would seem to have gone, and another to be new.

    def _ask_first(self, url: str, arguments: dict[str, Any]) -> Request:
        if _below(arguments["scope"], url) is None or any_found(self._exclude, url):
            return self._ask_copy(arguments)
        return self._ask_copy(arguments).replace(
            url=url, callback=self._parse_first, errback=self._no_first
        )

    def _ask_copy(self, arguments: dict[str, Any]) -> Request:
        options: dict[str, Any] = {"meta": self._meta(), "cb_kwargs": arguments}
        return Request(arguments["copy"], self._parse_page, dont_filter=True, **options)

    def _parse_first(self, response: Response, **arguments: Any) -> Iterator[Any]:
        try:
            yield from self._parse_page(response, **arguments)
        except Exception:
            yield self._ask_copy(arguments)
            raise
        yield self._ask_copy(arguments)

    def _no_first(self, failure: Any) -> Iterator[Request]:
        failure.handled = True  # If the site still links to it, that request is the loss.
        yield self._ask_copy(failure.request.cb_kwargs)

    # Sitemaps. They only add to the links, so one that is missing or broken is no loss.

    def _sitemap_request(self, url: str, scope: str) -> Iterator[Request]:
        if url not in self._sitemaps:
            self._sitemaps.add(url)
            # If it were filtered, a missing one that redirects to a page would use that page up.
            yield Request(
                url,
                self._parse_listing,
                errback=self._no_sitemap,
                meta={"give_up_log_level": "DEBUG"},
                cb_kwargs={"scope": scope},
                dont_filter=True,
            )

    def _parse_listing(self, response: Response, scope: str) -> Iterable[Request]:
        return Paced(self._listed(response, scope), self.crawler.reactor)

    def _listed(self, response: Response, scope: str) -> Iterator[Request | None]:
        try:
            for entry in self._read_sitemap(response):
                yield None
                if entry and entry.callback == self._parse_sitemap:
                    if entry.url_parts.scheme in ("http", "https"):
                        yield from self._sitemap_request(entry.url, scope)
                elif entry:
                    yield from self._follow_links([self._without_fragment(entry.url)], "", scope, 1)
        except RequestLost as error:
            logger.info("Going on without all of %s: %s", response, error, extra={"spider": self})

    def _no_sitemap(self, failure: Any) -> None:
        failure.handled = True
        level = logging.DEBUG if is_answer(failure.value) else logging.WARNING
        why = Loss.of(REQUEST, failure.request.url, failure.value)
        logger.log(level, "Going on without %s: %s", why.url, why, extra={"spider": self})


def _scope(given: str, final: str, links: list[str]) -> str:
    """The folder to stay in, as a URL that ends with a slash, once `given` has led to `final`."""
    asked, found = split_url(given), split_url(final)
    path, last = asked.target.partition("?")[0], found.target.partition("?")[0]
    as_folder = found.origin + path.rstrip("/") + "/"
    is_same_site = asked.host.removeprefix("www.") == found.host.removeprefix("www.")
    if is_same_site and (found.origin + last).startswith(as_folder):
        return as_folder
    # /docs is a folder if it links to pages below it, and /docs/intro otherwise a page.
    as_folder = f"{found.origin}{last}/"
    if any(_below(as_folder, link) for link in links):
        return as_folder
    return found.origin + last[: last.rindex("/") + 1]


def _below(scope: str, url: str) -> str | None:
    """What `url` adds to `scope`, by http or https alike; None if it lies outside."""
    if url.startswith(scope) and "%" not in url:
        return url[len(scope) :]
    if not url.startswith(("http://", "https://")):
        return None
    try:
        folder, parts = split_url(scope), split_url(url)
    except ValueError:
        return None
    path, mark, query = parts.target.partition("?")
    if _CLIMBS.search(unquote(path)) or _site(parts.origin) != _site(folder.origin):
        return None
    names = folder.target.split("/")[:-1]
    steps = path.split("/", len(names))
    if list(map(unquote, steps[: len(names)])) != list(map(unquote, names)):
        return None
    return "".join([*steps[len(names) :], mark, query, *url.partition("#")[1:]])


def _site(origin: str) -> str:
    return origin.partition(":")[2]
