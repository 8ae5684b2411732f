"""Where a feed's bytes go."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol
from urllib.parse import unquote

from twisted.internet.defer import Deferred
from zope.interface import Interface

from crawlkit.exceptions import SetupError
from crawlkit.http.urls import mask_url
from crawlkit.utils.boto import s3_client
from crawlkit.utils.defer import in_thread
from crawlkit.utils.misc import require
from crawlkit.utils.reactor import installed_reactor

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.utils.filesystems import Location
    from crawlkit.utils.ftp import FTPAccount

logger = logging.getLogger(__name__)

Options = Mapping[str, Any] | None


class FeedStorageProtocol(Protocol):
    """A storage is built from `(uri, feed_options=...)`, anew for each batch."""

    def open(self, spider: Any) -> IO[bytes]:
        """The file that the exporter writes to."""

    def store(self, file: IO[bytes]) -> Any:
        """Put the finished file in its place. May return a Deferred or a coroutine."""


class IFeedStorage(Interface):
    """What older storages declare that they implement. See FeedStorageProtocol."""


def local_path(uri: str) -> str:
    """The path that a `file:` URI names. Anything else is a path already."""
    if not uri.lower().startswith("file:"):
        return uri
    from w3lib.url import file_uri_to_path

    return file_uri_to_path(uri)


class FileFeedStorage:
    """A local file, which is appended to unless the feed's `overwrite` is set."""

    def __init__(self, uri: str, *, feed_options: Options = None) -> None:
        self.path = local_path(os.fspath(uri))
        self.write_mode = "wb" if (feed_options or {}).get("overwrite") else "ab"

    def open(self, spider: Any) -> IO[bytes]:
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        return open(self.path, self.write_mode)

    def store(self, file: IO[bytes]) -> Any:
        file.close()


class StdoutFeedStorage:
    """The standard output."""

    def __init__(
        self, uri: str, _stdout: IO[bytes] | None = None, *, feed_options: Options = None
    ) -> None:
        # LOG_STDOUT and notebooks replace sys.stdout with something that takes only text.
        stream: Any = sys.stdout if hasattr(sys.stdout, "buffer") else sys.__stdout__
        self._stdout: IO[bytes] = _stdout or stream.buffer

    def open(self, spider: Any) -> IO[bytes]:
        return self._stdout

    def store(self, file: IO[bytes]) -> Any:
        file.flush()


class BlockingFeedStorage:
    """Collects the feed in a temporary file, and hands that to `_store_in_thread`."""

    reactor: Any = None
    #: Whether storing adds to what is there, so that a feed stored twice has its items twice.
    appends = False

    def open(self, spider: Any) -> IO[bytes]:
        from tempfile import NamedTemporaryFile

        folder = spider.crawler.settings["FEED_TEMPDIR"]
        if folder and not os.path.isdir(folder):
            raise NotADirectoryError(f"FEED_TEMPDIR is not a folder: {folder}")
        return NamedTemporaryFile(prefix="feed-", dir=folder or None)

    def store(self, file: IO[bytes]) -> Deferred[None]:
        return in_thread(self.reactor or installed_reactor(), self._store_or_keep, file)

    def _store_or_keep(self, file: IO[bytes]) -> None:
        try:
            self._store_in_thread(file)
        except Exception:
            # The temporary file may be the only copy of a long crawl's items.
            with suppress(OSError, AttributeError):
                os.link(file.name, kept := f"{file.name}.kept")
                logger.error("The feed that could not be stored is kept in %s", kept)
            raise
        finally:
            file.close()

    def _store_in_thread(self, file: IO[bytes]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _store_in_thread")


class S3FeedStorage(BlockingFeedStorage):
    """An object in S3: `s3://bucket/key`, or `s3://key_id:secret@bucket/key`."""

    _settings: Any = None

    def __init__(
        self,
        uri: str,
        access_key: str | None = None,
        secret_key: str | None = None,
        acl: str | None = None,
        endpoint_url: str | None = None,
        *,
        feed_options: Options = None,
        session_token: str | None = None,
        region_name: str | None = None,
        max_pool_connections: int | None = None,
    ) -> None:
        require("boto3", "An s3:// feed")
        authority, _, self.keyname = uri.partition("://")[2].partition("/")
        credentials, _, self.bucketname = authority.rpartition("@")
        if not self.keyname or ":" in self.bucketname:
            raise SetupError("An S3 feed is s3://bucket/key. In a secret, write / as %2F.")
        user, _, password = map(unquote, credentials.partition(":"))
        self.access_key = user or access_key
        self.secret_key = password or secret_key
        self.session_token = session_token
        self.acl = acl
        self.endpoint_url = endpoint_url
        self.region_name = region_name
        self.max_pool_connections = max_pool_connections
        if (feed_options or {}).get("overwrite") is False:
            logger.warning(
                "S3 cannot append, so %s is replaced in spite of overwrite", self.keyname
            )

    @classmethod
    def from_crawler(
        cls, crawler: Crawler, uri: str, *, feed_options: Options = None
    ) -> S3FeedStorage:
        settings = crawler.settings
        storage = cls(
            uri,
            access_key=settings["AWS_ACCESS_KEY_ID"],
            secret_key=settings["AWS_SECRET_ACCESS_KEY"],
            session_token=settings["AWS_SESSION_TOKEN"],
            acl=settings["FEED_STORAGE_S3_ACL"] or None,
            endpoint_url=settings["AWS_ENDPOINT_URL"] or None,
            region_name=settings["AWS_REGION_NAME"] or None,
            feed_options=feed_options,
        )
        storage._settings = settings
        return storage

    @cached_property
    def s3_client(self) -> Any:
        return s3_client(
            self._settings,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            aws_session_token=self.session_token,
            endpoint_url=self.endpoint_url,
            region_name=self.region_name,
            max_pool_connections=self.max_pool_connections,
        )

    def check(self) -> None:
        """Raise if the upload is sure to fail: no credentials, no service or no such bucket."""
        from botocore.exceptions import ClientError

        try:
            self.s3_client.head_bucket(Bucket=self.bucketname)
        except ClientError as error:
            # Credentials that may only upload are refused here too, so a refusal proves nothing.
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                raise FileNotFoundError(f"there is no bucket named {self.bucketname}") from None
        finally:
            self.s3_client.close()

    def _store_in_thread(self, file: IO[bytes]) -> None:
        file.seek(0)
        extras = {"ACL": self.acl} if self.acl else None
        try:
            self.s3_client.upload_fileobj(_LeftOpen(file), self.bucketname, self.keyname, extras)
        finally:
            self.s3_client.close()


class FTPFeedStorage(BlockingFeedStorage):
    """A file on a server: `ftp://user:password@host:port/path`, or `ftps://` for TLS."""

    def __init__(
        self, uri: str, use_active_mode: bool = False, *, feed_options: Options = None
    ) -> None:
        from crawlkit.utils.ftp import FTPAccount

        account, self.path = FTPAccount.from_uri(uri)
        if self.path.endswith("/") or not self.path.isprintable():
            raise SetupError("An FTP feed needs a file's name, as in ftp://host/folder/items.csv")
        self.host, self.port, self.tls = account.host, account.port, account.tls
        self.username, self.password = account.username, account.password
        self.use_active_mode = use_active_mode
        self.overwrite = (feed_options or {}).get("overwrite", True)
        self.appends = not self.overwrite

    @classmethod
    def from_crawler(
        cls, crawler: Crawler, uri: str, *, feed_options: Options = None
    ) -> FTPFeedStorage:
        settings = crawler.settings
        storage = cls(uri, settings.getbool("FEED_STORAGE_FTP_ACTIVE"), feed_options=feed_options)
        storage.username = storage.username or settings["FTP_USER"]
        storage.password = storage.password or settings["FTP_PASSWORD"]
        return storage

    def _account(self) -> FTPAccount:
        from crawlkit.utils.ftp import FTPAccount

        login = (self.username, self.password)
        return FTPAccount(self.host, self.port, *login, self.use_active_mode, self.tls)

    def check(self) -> None:
        with self._account().connect():
            pass

    def _store_in_thread(self, file: IO[bytes]) -> None:
        self._account().store(self.path, file, append=not self.overwrite)


class FsspecFeedStorage(BlockingFeedStorage):
    """A file on any file system of fsspec's, such as `az://container/items.csv`."""

    def __init__(self, uri: str, *, feed_options: Options = None) -> None:
        self.uri = uri
        self.appends = not (feed_options or {}).get("overwrite", True)
        #: The arguments of file systems, by scheme.
        self.options: Mapping[str, Any] = {}
        if uri.endswith("/"):
            raise SetupError(f"The feed {mask_url(uri)} names a folder, and needs a file's name")

    @classmethod
    def from_crawler(
        cls, crawler: Crawler, uri: str, *, feed_options: Options = None
    ) -> FsspecFeedStorage:
        storage = cls(uri, feed_options=feed_options)
        storage.options = crawler.settings.getdict("FSSPEC_OPTIONS")
        return storage

    def _location(self, **defaults: Any) -> Location:
        from crawlkit.utils.filesystems import Location

        return Location(self.uri, self.options, **defaults)

    def check(self) -> None:
        self._location().check()

    def _store_in_thread(self, file: IO[bytes]) -> None:
        self._location().store("", file, append=self.appends)


class GCSFeedStorage(FsspecFeedStorage):
    """An object in Google Cloud Storage: `gs://bucket/name`."""

    def __init__(
        self,
        uri: str,
        project_id: str | None = None,
        acl: str | None = None,
        *,
        feed_options: Options = None,
    ) -> None:
        super().__init__(uri, feed_options=feed_options)
        self.project_id = project_id
        self.acl = acl
        self.bucket_name, _, self.blob_name = uri.partition("://")[2].partition("/")
        if not self.blob_name:
            raise SetupError("A feed in Google Cloud Storage is gs://bucket/name")
        if self.appends:
            self.appends = False
            logger.warning("gs:// cannot append, so %s is replaced in spite of overwrite", uri)

    @classmethod
    def from_crawler(
        cls, crawler: Crawler, uri: str, *, feed_options: Options = None
    ) -> GCSFeedStorage:
        settings = crawler.settings
        acl = settings["FEED_STORAGE_GCS_ACL"] or None
        storage = cls(uri, settings["GCS_PROJECT_ID"], acl, feed_options=feed_options)
        storage.options = settings.getdict("FSSPEC_OPTIONS")
        return storage

    def _location(self, **defaults: Any) -> Location:
        return super()._location(project=self.project_id, **defaults)

    def _store_in_thread(self, file: IO[bytes]) -> None:
        self._location().store("", file, acl=self.acl)


class _LeftOpen:
    """boto3 closes what it uploads, even when it fails, and that deletes a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell

    def close(self) -> None:
        pass
