"""Feeds: the files, streams and objects that a crawl's items are written to."""

from crawlkit.extensions.feedexport.extension import FeedExporter
from crawlkit.extensions.feedexport.options import ItemFilter, apply_uri_params
from crawlkit.extensions.feedexport.slot import FeedSlot
from crawlkit.extensions.feedexport.storages import (
    BlockingFeedStorage,
    FeedStorageProtocol,
    FileFeedStorage,
    FsspecFeedStorage,
    FTPFeedStorage,
    GCSFeedStorage,
    IFeedStorage,
    S3FeedStorage,
    StdoutFeedStorage,
)

__all__ = [
    "BlockingFeedStorage",
    "FTPFeedStorage",
    "FeedExporter",
    "FeedSlot",
    "FeedStorageProtocol",
    "FileFeedStorage",
    "FsspecFeedStorage",
    "GCSFeedStorage",
    "IFeedStorage",
    "ItemFilter",
    "S3FeedStorage",
    "StdoutFeedStorage",
    "apply_uri_params",
]
