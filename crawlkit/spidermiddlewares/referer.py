"""Set the Referer of requests, by the policies of https://www.w3.org/TR/referrer-policy/."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any, Literal

from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.http.meta import REFERRER_POLICY
from crawlkit.http.urls import split_url
from crawlkit.spidermiddlewares.base import LinkMiddleware, RequestStep
from crawlkit.utils.misc import load_object, load_setting
from crawlkit.utils.python import to_bytes
from crawlkit.utils.url import strip_url

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.basespider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings

LOCAL_SCHEMES: tuple[str, ...] = ("about", "blob", "data", "filesystem")

POLICY_NO_REFERRER = "no-referrer"
POLICY_NO_REFERRER_WHEN_DOWNGRADE = "no-referrer-when-downgrade"
POLICY_ORIGIN = "origin"
POLICY_ORIGIN_WHEN_CROSS_ORIGIN = "origin-when-cross-origin"
POLICY_SAME_ORIGIN = "same-origin"
POLICY_SCRAPY_DEFAULT = "scrapy-default"
POLICY_STRICT_ORIGIN = "strict-origin"
POLICY_STRICT_ORIGIN_WHEN_CROSS_ORIGIN = "strict-origin-when-cross-origin"
POLICY_UNSAFE_URL = "unsafe-url"

# The standard's limit. Servers refuse requests with much longer headers.
_LONGEST_REFERRER = 4096


class ReferrerPolicy:
    """The base of a custom policy: define `referrer`, with the other methods as helpers."""

    #: Pages with these schemes are never named as a referrer.
    NOREFERRER_SCHEMES = LOCAL_SCHEMES
    name: str

    def referrer(self, response_url: str, request_url: str) -> str | None:
        """The Referer for a link from `response_url` to `request_url`, or None for no header."""
        raise NotImplementedError(f"{type(self).__name__} must define referrer()")

    def stripped_referrer(self, url: str) -> str | None:
        return self.strip_url(url) if self._may_be_named(url) else None

    def origin_referrer(self, url: str) -> str | None:
        return self.origin(url) if self._may_be_named(url) else None

    def strip_url(self, url: str, origin_only: bool = False) -> str | None:
        """`url` without credentials, default port and fragment."""
        if not url:
            return None
        parts = split_url(url)
        stripped = url if url == parts.origin + parts.target else strip_url(url)
        return f"{parts.origin}/" if origin_only or len(stripped) > _LONGEST_REFERRER else stripped

    def origin(self, url: str) -> str | None:
        return self.strip_url(url, origin_only=True)

    def tls_protected(self, url: str) -> bool:
        return split_url(url).scheme in ("https", "ftps")

    def potentially_trustworthy(self, url: str) -> bool:
        return self.tls_protected(url)

    def _may_be_named(self, url: str) -> bool:
        return split_url(url).scheme not in self.NOREFERRER_SCHEMES


_Reveal = Literal["url", "origin", None]


class StandardPolicy(ReferrerPolicy):
    """A policy that asks only where a link goes, and sends the URL, its origin or nothing."""

    #: What a link reveals within its origin, to another origin, and on leaving TLS.
    reveals: tuple[_Reveal, _Reveal, _Reveal]

    def referrer(self, response_url: str, request_url: str) -> str | None:
        within, across, downgraded = self.reveals
        if split_url(response_url).origin == split_url(request_url).origin:
            part = within
        elif self.tls_protected(response_url) and not self.potentially_trustworthy(request_url):
            part = downgraded
        else:
            part = across
        if part == "url":
            return self.stripped_referrer(response_url)
        return self.origin_referrer(response_url) if part == "origin" else None


class NoReferrerPolicy(StandardPolicy):
    name = POLICY_NO_REFERRER
    reveals = (None, None, None)


class SameOriginPolicy(StandardPolicy):
    name = POLICY_SAME_ORIGIN
    reveals = ("url", None, None)


class StrictOriginPolicy(StandardPolicy):
    name = POLICY_STRICT_ORIGIN
    reveals = ("origin", "origin", None)


class OriginPolicy(StandardPolicy):
    name = POLICY_ORIGIN
    reveals = ("origin", "origin", "origin")


class StrictOriginWhenCrossOriginPolicy(StandardPolicy):
    name = POLICY_STRICT_ORIGIN_WHEN_CROSS_ORIGIN
    reveals = ("url", "origin", None)


class OriginWhenCrossOriginPolicy(StandardPolicy):
    name = POLICY_ORIGIN_WHEN_CROSS_ORIGIN
    reveals = ("url", "origin", "origin")


class NoReferrerWhenDowngradePolicy(StandardPolicy):
    name = POLICY_NO_REFERRER_WHEN_DOWNGRADE
    reveals = ("url", "url", None)


class UnsafeUrlPolicy(StandardPolicy):
    name = POLICY_UNSAFE_URL
    reveals = ("url", "url", "url")


class DefaultReferrerPolicy(NoReferrerWhenDowngradePolicy):
    """`no-referrer-when-downgrade`, but a query stays within its origin, as it may hold a key.

    It also never names a local file or an S3 object.
    """

    name = POLICY_SCRAPY_DEFAULT
    NOREFERRER_SCHEMES = (*LOCAL_SCHEMES, "file", "s3")

    def referrer(self, response_url: str, request_url: str) -> str | None:
        if "?" in response_url and split_url(response_url).origin != split_url(request_url).origin:
            response_url = response_url.partition("?")[0]
        return super().referrer(response_url, request_url)


BUILT_IN: frozenset[type[ReferrerPolicy]] = frozenset(
    (*StandardPolicy.__subclasses__(), DefaultReferrerPolicy)
)


class UnknownPolicyError(SetupError, RuntimeError):
    """REFERRER_POLICY names no policy."""


class RefererMiddleware(LinkMiddleware):
    """Set Referer on each request that has none, as far as the referrer policy allows."""

    _never_called = ("_set_referer", "_load_policy_class")

    def __init__(self, settings: BaseSettings | None = None) -> None:
        self.policies = {policy.name: policy for policy in BUILT_IN}
        self.policies[""] = DefaultReferrerPolicy
        self.default_policy: type[ReferrerPolicy] = DefaultReferrerPolicy
        if settings is not None:
            self._configure(settings)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool("REFERER_ENABLED"):
            raise NotConfigured("REFERER_ENABLED is off")
        middleware = cls(crawler.settings)
        middleware.crawler = crawler
        return middleware

    def policy(
        self,
        response: Response | str | None = None,
        request: Request | None = None,
        resp_or_url: Response | str | None = None,
    ) -> ReferrerPolicy:
        """The policy in the request's meta, else in the response's header, else the default.

        `resp_or_url` is the older name of `response`.
        """
        response = resp_or_url if response is None else response
        if response is None or request is None:
            missing = "response" if response is None else "request"
            raise TypeError(f"Missing required argument: {missing!r}")
        choice = request.meta.get("referrer_policy")
        if choice is not None:
            found = self._by_name_or_path(choice)
        else:
            choice = None if isinstance(response, str) else _declared_policy(response)
            if choice is None:
                choice = request.meta.get(REFERRER_POLICY)
            found = self.default_policy if choice is None else self._by_name(choice)
        if found is None:
            warnings.warn(
                f"Could not load referrer policy {choice!r:.100}; using REFERRER_POLICY",
                RuntimeWarning,
                stacklevel=2,
            )
        return (found or self.default_policy)()

    def follow_redirect(self, request: Request, response: Response | None = None) -> None:
        """Cut down the Referer of `request`, which a redirect made, to suit its new URL."""
        page = (request.headers.get(b"Referer") or b"").decode("utf-8", "replace")
        try:
            if not split_url(page).scheme:
                return
        except ValueError:
            return  # A header set by hand need not be a URL, and then no policy applies.
        if allowed := self.policy(response or page, request).referrer(page, request.url):
            request.headers[b"Referer"] = allowed
        else:
            del request.headers[b"Referer"]

    def request_scheduled(self, request: Request, spider: Spider | None = None) -> None:
        """`follow_redirect`, in the form of a receiver of the `request_scheduled` signal."""
        if request.meta.get("redirect_urls"):
            self.follow_redirect(request)

    def _configure(self, settings: BaseSettings) -> None:
        for name, path in settings.getdict("REFERRER_POLICIES").items():
            if path is None:
                self.policies.pop(name.lower(), None)
            else:
                self.policies[name.lower()] = load_setting(path, "REFERRER_POLICIES")
        choice = settings.get("REFERRER_POLICY", self.default_policy)
        if (default := self._by_name_or_path(choice)) is None:
            raise UnknownPolicyError(
                f"Could not load referrer policy {choice!r}. REFERRER_POLICY takes a class, "
                f"its path or one of: {', '.join(sorted(filter(None, self.policies)))}"
            )
        self.default_policy = default

    def _by_name(self, names: str) -> type[ReferrerPolicy] | None:
        """The last known policy of a list. Safe for a header, since it imports nothing."""
        listed = names.lower().replace(",", " ").split() or [""]
        return next((self.policies[n] for n in reversed(listed) if n in self.policies), None)

    def _by_name_or_path(self, choice: Any) -> type[ReferrerPolicy] | None:
        named = self._by_name(choice) if isinstance(choice, str) else None
        try:
            return named or load_object(choice)
        except (ImportError, NameError, ValueError):
            return None

    def _links_alike_up_to(self) -> float:
        return (
            math.inf if BUILT_IN.issuperset((self.default_policy, *self.policies.values())) else 0
        )

    def _prepare(self, response: Response) -> RequestStep:
        page_url, declared = response.url, _declared_policy(response)
        # A built-in policy gives one answer for all the links to an origin.
        answers: dict[str, dict[bytes, list[bytes]]] = {}
        may_share = type(self).policy is RefererMiddleware.policy

        def refer(request: Request) -> Request:
            meta, origin = request.meta, request.url_parts.origin
            if declared is not None:
                meta[REFERRER_POLICY] = declared
            elif REFERRER_POLICY in meta:  # It came with a copy of an earlier page's meta.
                del meta[REFERRER_POLICY]
            ordinary = may_share and "referrer_policy" not in meta
            headers = answers.get(origin) if ordinary else None
            if headers is None:
                policy = self.policy(response, request)
                referrer = policy.referrer(page_url, request.url)
                headers = {b"Referer": [to_bytes(referrer)]} if referrer else {}
                if ordinary and type(policy) in BUILT_IN:
                    answers[origin] = headers
            if headers:
                request.share_headers(headers)
            return request

        return refer


def _declared_policy(response: Response) -> str | None:
    values = dict.get(response.headers, b"Referrer-Policy")
    return None if values is None else b",".join(values).decode("latin-1")
