"""The private `meta` keys in which crawlkit carries its own state on a request.

Stored jobs hold these strings, and Scrapy's plugins know some, so they never change. Spiders pass
`meta` on to other requests, so a mark that is about one request holds its URL or host.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crawlkit.http import Request

#: The proxy that the Proxy-Authorization header was written for.
AUTH_PROXY = "_auth_proxy"
#: Whose cache entries the request may have. An attribute, so that no copy of `meta` takes it along.
CACHE_ACCOUNT = "_cache_account"
#: A list to which the cache adds the call that stores the response, for the middleware that put the
#: list there to make or not. An attribute too.
CACHE_LATER = "_cache_later"
#: The host, such as a Splash service, to which a middleware sent the request in place of its own.
CHOSEN_HOST = "_chosen_host"
#: A checksum of the Cookie header as it was written, and the length of the user's part of it. A
#: retry or a redirect brings that header back, and the jar's part must then be chosen again.
COOKIE_HEADER = "_cookie_header"
#: True if the cache's policy has ruled the request out.
DONT_CACHE = "_dont_cache"
#: A URL that has been refused or not answered, and how its tries have gone.
FAILURES = "_failures"
#: The URL, away from the origin where the chain began, to which a redirect has led.
LED_AWAY_TO = "_led_away_to"
#: The id of the login that the request is a step of.
LOGIN = "_login"
#: How many times the request has been moved to another of `PROXIES`.
PROXY_SWITCHES = "_proxy_switches"
#: The Referrer-Policy header of the page that had the link, taken along the link's redirects.
REFERRER_POLICY = "_referrer_policy"
#: The URL for which crawlkit, and not the spider, set `dont_filter`.
REFETCH = "_refetch"
#: The position in `PROXIES`, and the address, of the proxy that the request was given.
ROTATED_PROXY = "_rotated_proxy"
#: True if the proxy is the environment's for the URL's scheme, and so is chosen anew for each URL.
SCHEME_PROXY = "_scheme_proxy"
#: The request as it was before any redirect, and how it has fared under logins.
SESSION = "_session"
#: While a handler works on a request with `download_to`, the key of its body's receiver.
SINK = "_sink"
#: A `Staged`, where `download_to` is only a place for the body to wait, as in a media pipeline.
STAGED = "_staged"
#: An origin at which the crawl starts, for a process that has not read the start requests.
START_ORIGIN = "_start_origin"
#: How often in a row, and since when, `process_request` has replaced the request.
TURNED_BACK = "_turned_back"


def account_of(request: Request) -> str | None:
    """A digest, or "" for nobody's; None if the cache has not looked at this very request."""
    return vars(request).get(CACHE_ACCOUNT)


def exempt_once(request: Request) -> None:
    """Set `dont_filter`, remembering that the spider did not ask for it."""
    if not request.dont_filter:
        request.dont_filter = True
        request.meta[REFETCH] = request.url


def is_exempt(request: Request) -> bool:
    """Say whether `request` has `dont_filter` only by `exempt_once`."""
    return bool(request.meta.get(REFETCH) == request.url)


def end_exemption(request: Request, successor: Request) -> None:
    """Take back the `dont_filter` that `successor` has only because `request` was exempt."""
    if successor.meta.pop(REFETCH, None) == request.url:
        successor.dont_filter = False
