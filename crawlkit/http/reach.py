"""Where a page may lead: a public one to no private address, and a remote one to no local file.

A request's `led_from` is the kind of page that made it: "public", "private", or None for the
program itself and local files. Other modules only carry that value; it is judged here.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import UnsafeRequestError
from crawlkit.http.hosts import fixed_addresses, parse_domains
from crawlkit.http.memo import memoize
from crawlkit.http.meta import CHOSEN_HOST

if TYPE_CHECKING:
    from crawlkit.http import Request, Response
    from crawlkit.http.hosts import AddressFilter
    from crawlkit.settings import BaseSettings

_NAT64 = IPv6Network("64:ff9b::/96")


@memoize
def is_public(address: str) -> bool:
    """Whether `address` is on the open internet, even when it is IPv4 dressed as IPv6."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        translated = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    site_local = isinstance(ip, IPv6Address) and ip.is_site_local
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or site_local)


def public_addresses(host: str, addresses: Sequence[str]) -> list[str]:
    """Those of `addresses` that a public page may lead to; an error if that leaves none."""
    public = list(filter(is_public, addresses))
    if addresses and not public:
        raise UnsafeRequestError(
            f"A public page led to {host}, which has the private address {addresses[0]}. To allow "
            "that, name the host in allowed_domains or set DOWNLOAD_ALLOW_PRIVATE_ADDRESSES."
        )
    return public


@lru_cache(maxsize=4096)
def _kind_of_host(host: str | IPv4Address | IPv6Address) -> str:
    """A name that would need looking up is taken to be public."""
    return "public" if all(map(is_public, fixed_addresses(str(host)))) else "private"


def kind_of_page(response: Response) -> str | None:
    """The `led_from` for requests that `response` leads to."""
    request, url = response.request, response.url
    if not url[:6].lower().startswith(("http:", "https:", "ftp:")):
        return None if request is None else request.led_from
    if response.ip_address is None:
        return _kind_of_host(response.url_parts.host)
    if request is not None:
        if request.meta.get("proxy"):
            return "public"  # The address is the proxy's, and says nothing of the page.
        if request.url != url and request.url_parts.host != response.url_parts.host:
            return _kind_of_host(response.url_parts.host)  # A go-between's address, as Splash's.
    return _kind_of_host(response.ip_address)


def less_trusted(kind: str | None, other: str | None) -> str | None:
    """Of two kinds of page, the one that may lead to fewer places."""
    return kind if other is None or kind == "public" else other


def hand_down(led_from: str | None, request: Request) -> None:
    """Mark `request` as made by a page of this kind. It never becomes more trusted."""
    if led_from is not None and request.led_from != "public":
        request.led_from = led_from


def note_replacement(request: Request, instead: Request) -> None:
    """A middleware has replaced `request`. If with another origin, no page chose that one."""
    if instead.url_parts.origin != request.url_parts.origin:
        instead.led_from = None
        instead.meta[CHOSEN_HOST] = instead.url_parts.host


def host_chosen_by_middleware(request: Request) -> bool:
    """Whether a middleware sent an allowed request by way of this host, as to Splash."""
    return bool(request.meta.get(CHOSEN_HOST) == request.url_parts.host)


class Reach:
    """What one crawl knows of where its requests may go. It is `crawler.reach`."""

    def __init__(self) -> None:
        #: Hosts that the spider itself named, which may be at private addresses.
        self.named_hosts: set[str] = set()
        self._least_trusted: str | None = None

    def spider_opened(self, spider: Any) -> None:
        self.named_hosts |= parse_domains(getattr(spider, "allowed_domains", None)).hosts

    def starts_at(self, request: Request) -> None:
        """The spider's start has named this request's host."""
        self.named_hosts.add(request.url_parts.host)

    def page_read(self, response: Response) -> str | None:
        """The spider is given `response`. Returns what to `hand_down` to its requests."""
        kind = kind_of_page(response)
        self._least_trusted = less_trusted(self._least_trusted, kind)
        return kind

    def made_for_item(self, request: Request) -> None:
        """An item does not say which page it came from, so assume the least trusted so far."""
        hand_down(self._least_trusted, request)

    def guard(
        self, request: Request, settings: BaseSettings, *, local_file: bool = False
    ) -> AddressFilter | None:
        """For a handler to call first. Raises `UnsafeRequestError` if the URL is out of reach.

        A handler that looks the host up must pass the addresses through the filter returned, if
        there is one. One that reads local files says so with `local_file`.
        """
        if request.led_from is None:
            return None
        if local_file:
            if settings.getbool("DOWNLOAD_ALLOW_REMOTE_TO_FILE"):
                return None
            raise UnsafeRequestError(
                f"A remote page led to the local file {request.url}. To allow that, set "
                "DOWNLOAD_ALLOW_REMOTE_TO_FILE."
            )
        host = request.url_parts.host
        if (
            request.led_from != "public"
            or host in self.named_hosts
            or settings.getbool("DOWNLOAD_ALLOW_PRIVATE_ADDRESSES")
        ):
            return None
        public_addresses(host, fixed_addresses(host))
        return public_addresses
