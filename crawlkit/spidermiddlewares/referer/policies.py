"""The policies of https://www.w3.org/TR/referrer-policy/, which decide what Referer reveals."""

from __future__ import annotations

from typing import Literal

from crawlkit.http.urls import split_url
from crawlkit.utils.url import strip_url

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
    """`no-referrer-when-downgrade`, which also never names a local file or an S3 object."""

    name = POLICY_SCRAPY_DEFAULT
    NOREFERRER_SCHEMES = (*LOCAL_SCHEMES, "file", "s3")


BUILT_IN: frozenset[type[ReferrerPolicy]] = frozenset(
    (*StandardPolicy.__subclasses__(), DefaultReferrerPolicy)
)
