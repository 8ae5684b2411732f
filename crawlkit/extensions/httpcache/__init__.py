"""Policies and storage for the HTTP cache middleware."""

from crawlkit.extensions.httpcache.policies import DummyPolicy, RFC2616Policy, parse_cachecontrol
from crawlkit.extensions.httpcache.storage import DbmCacheStorage, FilesystemCacheStorage
from crawlkit.http.dates import rfc1123_to_epoch

__all__ = [
    "DbmCacheStorage",
    "DummyPolicy",
    "FilesystemCacheStorage",
    "RFC2616Policy",
    "parse_cachecontrol",
    "rfc1123_to_epoch",
]
