"""Cookie jars that work on crawlkit's requests and responses."""

from crawlkit.http.cookies.jar import CookieJar, WrappedRequest, WrappedResponse
from crawlkit.http.cookies.parsing import make_cookie
from crawlkit.http.cookies.scope import potential_domain_matches

__all__ = [
    "CookieJar",
    "WrappedRequest",
    "WrappedResponse",
    "make_cookie",
    "potential_domain_matches",
]
