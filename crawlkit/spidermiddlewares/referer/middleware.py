"""Name the page that a request came from in its Referer header."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.http.meta import REFERRER_POLICY
from crawlkit.http.urls import split_url
from crawlkit.spidermiddlewares.base import LinkMiddleware, RequestStep
from crawlkit.spidermiddlewares.referer import policies
from crawlkit.spidermiddlewares.referer.policies import ReferrerPolicy
from crawlkit.utils.misc import load_object, load_setting
from crawlkit.utils.python import to_bytes

if TYPE_CHECKING:
    from typing_extensions import Self

    from crawlkit.core.spider import Spider
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request, Response
    from crawlkit.settings import BaseSettings


class UnknownPolicyError(SetupError, RuntimeError):
    """REFERRER_POLICY names no policy."""


class RefererMiddleware(LinkMiddleware):
    """Set Referer on each request that has none, as far as the referrer policy allows."""

    _never_called = ("_set_referer", "_load_policy_class")

    def __init__(self, settings: BaseSettings | None = None) -> None:
        self.policies = {policy.name: policy for policy in policies.BUILT_IN}
        self.policies[""] = policies.NoReferrerWhenDowngradePolicy
        self.default_policy: type[ReferrerPolicy] = policies.DefaultReferrerPolicy
        if settings is not None:
            self._configure(settings)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        if not crawler.settings.getbool("REFERER_ENABLED"):
            raise NotConfigured("REFERER_ENABLED is off")
        middleware = cls(crawler.settings)
        middleware.crawler = crawler
        return middleware

    def policy(self, response: Response | str, request: Request) -> ReferrerPolicy:
        """The policy in the request's meta, else in the response's header, else the default."""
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

    def _prepare(self, response: Response | None) -> RequestStep:
        if response is None:
            return lambda request: request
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
                if ordinary and type(policy) in policies.BUILT_IN:
                    answers[origin] = headers
            if headers:
                request.share_headers(headers)
            return request

        return refer


def _declared_policy(response: Response) -> str | None:
    values = dict.get(response.headers, b"Referrer-Policy")
    return None if values is None else b",".join(values).decode("latin-1")
