"""Where a page may lead: a public one to no private address, and a remote one to no local file."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from crawlkit.http.urls import split_url

if TYPE_CHECKING:
    from crawlkit.http import Request, Response


def hand_down(led_from: str | None, request: Request) -> None:
    """Mark `request` as made by a page of this kind. It never becomes more trusted."""
    if led_from is not None and request.led_from != "public":
        request.led_from = led_from


class Reach:
    """What one crawl knows of where its requests may go. It is `crawler.reach`."""

    def __init__(self) -> None:
        #: Hosts that the spider itself named, which may be at private addresses.
        self.named_hosts: set[str] = set()
        #: The least trusted kind of page seen so far, for requests with no page of their own.
        self.least_trusted: str | None = None

    def spider_opened(self, spider: Any) -> None:
        domains = getattr(spider, "allowed_domains", None) or ()
        for domain in [domains] if isinstance(domains, str) else filter(None, domains):
            with suppress(ValueError):
                self.named_hosts.add(
                    split_url(domain if "://" in domain else f"http://{domain}").host
                )

    def starts_at(self, request: Request) -> None:
        """The spider's start has named this request's host."""
        self.named_hosts.add(request.url_parts.host)

    def page_read(self, response: Response) -> str | None:
        """The spider is given `response`. Returns what to `hand_down` to its requests."""
        kind = response.leads_from
        if kind is not None and self.least_trusted != "public":
            self.least_trusted = kind
        return kind
