"""Ask for a page only if it has changed, and otherwise give the spider the last crawl's copy."""

from __future__ import annotations

import json
from functools import lru_cache, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from crawlkit.downloadermiddlewares._accounts import Accounts
from crawlkit.downloadermiddlewares._origins import carries_credentials
from crawlkit.exceptions import IgnoreRequest, RequestLost
from crawlkit.extensions.delta.extension import Delta
from crawlkit.extensions.delta.store import Page
from crawlkit.http import Headers, Request, Response
from crawlkit.http.meta import CACHE_ACCOUNT, account_of
from crawlkit.http.request import NO_CALLBACK
from crawlkit.http.urls import mask_url
from crawlkit.responsetypes import responsetypes

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

_VALIDATORS = {b"If-None-Match": b"Etag", b"If-Modified-Since": b"Last-Modified"}
#: In a 304 reply these do not describe the stored body.
_OF_THE_BODY = (b"Content-Length", b"Content-Encoding", b"Content-Range", b"Content-Type")
_GONE = (404, 410)
_CUT_SHORT = frozenset(["dataloss", "download_stopped"])
#: The request's key in the store, and the page that it asks about. An attribute of the request, so
#: that no copy of `meta` takes it along.
_ASKED = "_delta_asked"


class DeltaMiddleware:
    """Comes after the HTTP cache, so that every other middleware sees a whole page and no 304."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._delta = Delta.of(crawler)
        self._accounts = Accounts()
        words = ["authorization", *crawler.settings.getlist("REDIRECT_CREDENTIAL_HEADERS")]
        self._is_credential = lru_cache(256)(partial(carries_credentials, words=words))

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> DeltaMiddleware:
        return cls(crawler)

    def process_request(self, request: Request, spider: Any = None) -> Any:
        if (
            request.method != "GET"
            or request.url_parts.scheme not in ("http", "https")
            or any(map(request.meta.get, ("browser", "download_to", "dont_cache")))
            or any(map(request.headers.get, (b"Range", *_VALIDATORS)))
        ):
            return None
        key = self._key(request)
        return self._delta.ask(self._delta.store.page, key).addCallback(self._ask, request, key)

    def _key(self, request: Request) -> bytes:
        caches = account_of(request)
        self._accounts.identify(request, self._is_credential)
        account, vars(request)[CACHE_ACCOUNT] = account_of(request) or "", caches
        fingerprint = self._crawler.request_fingerprinter.fingerprint(request)
        return sha256(fingerprint + f"{account} {request.url}".encode()).digest()[:16]

    def _ask(self, page: Page | None, request: Request, key: bytes) -> None:
        if page is not None:
            headers = _headers(page)
            if page.variant == _variant(request, headers):
                request.headers.update(_conditions(headers))
        vars(request)[_ASKED] = key, page

    def process_response(self, request: Request, response: Response, spider: Any = None) -> Any:
        self._accounts.learn(request, response)
        status, delta = response.status, self._delta
        if request.callback is NO_CALLBACK or (300 <= status < 400 and status != 304):
            return self._revalidated(None, request, response)
        if status < 400 or status in _GONE:
            noted = delta.ask(delta.store.note_answer, _visit(request), status < 400)
        else:
            noted = self._note_refusal(request, f"HTTP {status}", only_if_known=False)
        return noted.addCallback(self._revalidated, request, response)

    def _note_refusal(self, request: Request, cause: str, only_if_known: bool) -> Any:
        why = f"{mask_url(request.url)} ({cause})"
        return self._delta.ask(self._delta.store.note_refusal, _visit(request), why, only_if_known)

    def _revalidated(self, _: None, request: Request, response: Response) -> Any:
        if _ASKED not in vars(request):
            return response
        key, page = vars(request).pop(_ASKED)
        was_conditional = _withdraw_conditions(request)
        ask, store = self._delta.ask, self._delta.store
        if response.status == 304 and was_conditional:
            self._crawler.stats.inc_value("delta/not_modified")
            response, saved = _revived(page, response), ask(store.keep_page, key)
        elif response.status != 200:
            return response
        elif _conditions(response.headers) and not _CUT_SHORT.intersection(response.flags):
            saved = ask(store.save_page, key, _page(request, response))
        elif page is not None:
            saved = ask(store.forget_page, key)
        else:
            return response
        return saved.addCallback(lambda _: response)

    def process_exception(self, request: Request, exception: Exception, spider: Any = None) -> Any:
        if vars(request).pop(_ASKED, None):
            _withdraw_conditions(request)
        cause = type(exception).__name__  # An errback may keep it from being a loss.
        if isinstance(exception, IgnoreRequest) and not isinstance(exception, RequestLost):
            if exception.reason != "robots.txt":  # It is the crawl's own choice.
                return None
            cause = "robots.txt"
        return self._note_refusal(request, cause, only_if_known=True)


def _visit(request: Request) -> bytes:
    """The same wherever the request is redirected to, such as a page that says it is banned."""
    url = request.meta.get("redirect_urls", [request.url])[0]
    return sha256(f"{url} ".encode() + request.body).digest()[:16]


def _conditions(headers: Headers) -> dict[bytes, bytes]:
    found = {name: value for name, by in _VALIDATORS.items() if (value := headers.get(by))}
    if headers.get(b"Last-Modified") == headers.get(b"Date"):
        found.pop(b"If-Modified-Since", None)  # It may have changed again within that second.
    return found


def _withdraw_conditions(request: Request) -> bool:
    """So that no redirect takes them to another URL."""
    return any([request.headers.pop(name, None) for name in _VALIDATORS])  # noqa: C419


def _variant(request: Request, headers: Headers) -> bytes:
    """Cookies are left to the account, since a session's change with every crawl."""
    names = {name.strip().title() for name in b",".join(headers.getlist(b"Vary")).split(b",")}
    sent = [(name, request.headers.getlist(name)) for name in sorted(names - {b"", b"Cookie"})]
    return sha256(repr(sent).encode()).digest()[:16]


def _page(request: Request, response: Response) -> Page:
    head = {
        name.decode("latin-1"): [value.decode("latin-1") for value in values]
        for name, values in response.headers.items()
        if name != b"Set-Cookie"
    }
    return Page(_variant(request, response.headers), json.dumps(head), response.body)


def _headers(page: Page) -> Headers:
    fields = json.loads(page.head).items()
    return Headers({name: [each.encode("latin-1") for each in values] for name, values in fields})


def _revived(page: Page, reply: Response) -> Response:
    headers = _headers(page)
    for name in reply.headers:
        if name not in _OF_THE_BODY:
            headers.setlist(name, reply.headers.getlist(name))
    cls = responsetypes.from_args(headers=headers, url=reply.url, body=page.body)
    about = {name: getattr(reply, name) for name in ("certificate", "ip_address", "protocol")}
    return cls(reply.url, headers=headers, body=page.body, flags=["unchanged"], **about)
