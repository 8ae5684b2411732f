"""Fetch the static snapshot of a page that says it has one."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from crawlkit.exceptions import NotConfigured
from crawlkit.http import HtmlResponse
from crawlkit.http.meta import end_exemption

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings
    from crawlkit.spiders import Spider

logger = logging.getLogger(__name__)


class AjaxCrawlMiddleware:
    """On `<meta name="fragment" content="!">`, ask again with `_escaped_fragment_=`."""

    def __init__(self, settings: BaseSettings) -> None:
        if not settings.getbool("AJAXCRAWL_ENABLED"):
            raise NotConfigured("AJAXCRAWL_ENABLED is off")
        self.lookup_bytes = settings.getint("AJAXCRAWL_MAXSIZE")

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler.settings)

    def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Request | Response:
        url = request.url.partition("#")[0]
        if not (
            isinstance(response, HtmlResponse)
            and (request.method, response.status) == ("GET", 200)
            and "browser" not in response.flags
            and "ajax_crawlable" not in request.meta
            and "_escaped_fragment_=" not in url
            and self._has_ajax_crawlable_variant(response)
        ):
            return response
        snapshot = request.replace(url=f"{url}{'&' if '?' in url else '?'}_escaped_fragment_=")
        snapshot.meta["ajax_crawlable"] = True
        end_exemption(request, snapshot)
        logger.debug("Fetching %s, the snapshot of %s", snapshot, request, extra={"spider": spider})
        return snapshot

    def _has_ajax_crawlable_variant(self, response: HtmlResponse) -> bool:
        head = response.text[: self.lookup_bytes]
        if "fragment" not in head:
            return False
        from crawlkit.selector import Selector

        tags = "//meta[@name='fragment'][@content='!'][not(ancestor::noscript)]"
        return bool(Selector(text=head, type="html").xpath(tags))
