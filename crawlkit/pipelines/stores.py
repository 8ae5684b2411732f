"""Where the files and images pipelines put what they download."""

from __future__ import annotations

import errno
import inspect
import os
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any, Protocol, TypedDict

from twisted.internet.defer import Deferred, DeferredSemaphore, execute, maybeDeferred
from twisted.python.failure import Failure

from crawlkit.exceptions import SetupError
from crawlkit.pipelines.media import FileException
from crawlkit.settings import BaseSettings
from crawlkit.utils.boto import s3_client
from crawlkit.utils.defer import as_deferred, gather, in_thread
from crawlkit.utils.files import FileBuffer, replacing
from crawlkit.utils.misc import md5sum
from crawlkit.utils.overrides import users_classes
from crawlkit.utils.reactor import global_reactor

StorePath = str | os.PathLike[str]

_THREADS = 4
#: S3 takes no more in one request. The ETag of a file sent in parts is not its MD5.
_LARGEST_PUT = 5 * 10**9

# These say that a name is unusable, not that the store is.
_BAD_NAME_ERRORS = (errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.EINVAL)


class StatInfo(TypedDict, total=False):
    """What a store knows of a file; empty if it has no such file."""

    checksum: str
    last_modified: float


class FilesStoreProtocol(Protocol):
    """A store is built from its URI. Either method may return a Deferred or a coroutine."""

    def persist_file(
        self, path: str, buf: BytesIO, info: Any, meta: Any = None, headers: Any = None
    ) -> Any: ...

    def stat_file(self, path: str, info: Any) -> Any: ...


def _bad_name(message: str) -> FileException:
    return FileException(message, reason="bad file name", lost=True)


def name_in_store(path: StorePath) -> str:
    """`path` as a name below a store's root, where a leading slash means that root."""
    name = os.fspath(path).lstrip("/")
    climbs = ".." in PureWindowsPath(name).parts  # Either kind of slash, on every system.
    if climbs or Path(name).anchor or "\0" in name or not PurePosixPath(name).name:
        raise _bad_name(f"{os.fspath(path)!r} is not the name of a file inside the store")
    return name


class FSFilesStore:
    """A folder on this machine."""

    def __init__(self, basedir: StorePath) -> None:
        self.basedir = os.fspath(basedir).removeprefix("file://")
        self._mkdir(Path(self.basedir))

    def persist_file(
        self, path: StorePath, buf: Any, info: Any, meta: Any = None, headers: Any = None
    ) -> None:
        """Write the file whole or not at all, since a later crawl trusts whatever it finds."""
        target = Path(self._get_filesystem_path(path))
        try:
            self._mkdir(target.parent, info)
            with replacing(target) as draft:
                if isinstance(buf, FileBuffer):
                    buf.copy_to(draft)
                else:
                    draft.write_bytes(buf.getvalue())
        except OSError as error:
            if error.errno in _BAD_NAME_ERRORS:
                raise _bad_name(f"{path!r} cannot name a file: {error.strerror}") from error
            raise

    def stat_file(self, path: StorePath, info: Any) -> StatInfo:
        target = self._get_filesystem_path(path)
        if not os.path.isfile(target):
            return {}
        with open(target, "rb") as file:
            return {"checksum": md5sum(file), "last_modified": os.path.getmtime(target)}

    def _get_filesystem_path(self, path: StorePath) -> Path:
        return Path(self.basedir, name_in_store(path))

    def _mkdir(self, dirname: Path, domain: Any = None) -> None:
        os.makedirs(dirname, exist_ok=True)


class RemoteFilesStore:
    """A store whose client blocks, so that its calls run in threads, a few at a time."""

    @cached_property
    def _calls(self) -> DeferredSemaphore:
        return DeferredSemaphore(_THREADS)

    @classmethod
    def configured(cls, settings: BaseSettings, prefix: str) -> type:
        """A subclass that carries one crawl's settings, so that crawls share no keys.

        `prefix` is FILES or IMAGES.
        """
        values = cls._from_settings(settings, prefix)
        return type(cls.__name__, (cls,), {n: v for n, v in values.items() if v is not None})

    @classmethod
    def _from_settings(cls, settings: BaseSettings, prefix: str) -> dict[str, Any]:
        """The class attributes that the settings give."""
        return {}

    def drain(self) -> Deferred[Any]:
        """Wait for every call made so far, and close the connections."""

        def close(tokens: list[DeferredSemaphore]) -> None:
            self._close()
            for token in tokens:
                token.release()

        return gather(self._calls.acquire() for _ in range(self._calls.limit)).addCallback(close)

    def _check(self) -> None:
        """Raise if the server cannot be reached, or refuses the login. This blocks."""

    def _close(self) -> None:
        pass

    def _in_thread(
        self, info: Any, function: Callable[..., Any], /, *args: Any, **options: Any
    ) -> Deferred[Any]:
        crawler = getattr(getattr(info, "spider", None), "crawler", None)
        reactor = crawler.reactor if crawler else global_reactor()
        return self._calls.run(in_thread, reactor, partial(function, *args, **options))

    def _upload(
        self, info: Any, store: Callable[..., Any], name: str, buf: Any, /, **options: Any
    ) -> Deferred[Any]:
        """Call `store` with a file of its own, since the caller may go on reading `buf`."""
        path = getattr(buf, "path", None)
        file = open(path, "rb") if path else BytesIO(buf.getvalue())  # noqa: SIM115

        def close(outcome: Any) -> Any:
            file.close()
            return outcome

        return self._in_thread(info, store, name, file, **options).addBoth(close)


class S3FilesStore(RemoteFilesStore):
    """A bucket, or a folder in one: `s3://bucket/folder/`."""

    AWS_ACCESS_KEY_ID: str | None = None
    AWS_SECRET_ACCESS_KEY: str | None = None
    AWS_SESSION_TOKEN: str | None = None
    AWS_ENDPOINT_URL: str | None = None
    AWS_REGION_NAME: str | None = None
    AWS_USE_SSL: bool | None = None
    AWS_VERIFY: bool | str | None = None
    AWS_MAX_POOL_CONNECTIONS: int | None = None

    POLICY = "private"
    HEADERS = {"Cache-Control": "max-age=172800"}

    _never_called = ("_get_boto_key", "_onsuccess")

    def __init__(self, uri: str) -> None:
        self.bucket, _, folder = uri.partition("://")[2].partition("/")
        if not self.bucket or "@" in self.bucket:
            raise SetupError(
                "An S3 store is written s3://bucket/folder/, with its keys in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        self.prefix = f"{folder.removesuffix('/')}/" if folder else ""
        options: Any = {name: getattr(self, name) for name in dir(self) if name.startswith("AWS_")}
        self.s3_client = s3_client(options)
        self._calls = DeferredSemaphore(self.s3_client.meta.config.max_pool_connections)

    @classmethod
    def _from_settings(cls, settings: BaseSettings, prefix: str) -> dict[str, Any]:
        values = {name: settings[name] for name in dir(cls) if name.startswith("AWS_")}
        return {**values, "POLICY": settings[f"{prefix}_STORE_S3_ACL"]}

    def persist_file(
        self,
        path: StorePath,
        buf: BytesIO,
        info: Any,
        meta: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
    ) -> Deferred[Any]:
        options = self._headers_to_botocore_kwargs({**self.HEADERS, **(headers or {})})
        options["Metadata"] = {name: str(value) for name, value in (meta or {}).items()}
        if self.POLICY:
            options.setdefault("ACL", self.POLICY)

        def put(key: str, file: IO[bytes]) -> Any:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            if size > _LARGEST_PUT:
                return self.s3_client.upload_fileobj(file, self.bucket, key, options)
            return self.s3_client.put_object(Bucket=self.bucket, Key=key, Body=file, **options)

        return self._upload(info, put, self.prefix + name_in_store(path), buf)

    def stat_file(self, path: StorePath, info: Any) -> Deferred[StatInfo]:
        def look_up(key: str) -> StatInfo:
            try:
                found = self.s3_client.head_object(Bucket=self.bucket, Key=key)
            except self.s3_client.exceptions.ClientError as error:
                # Without the right to list a bucket, a missing object is a 403.
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in (403, 404):
                    return {}
                raise
            modified = found["LastModified"].timestamp()
            return {"checksum": found["ETag"].strip('"'), "last_modified": modified}

        return self._in_thread(info, look_up, self.prefix + name_in_store(path))

    def _close(self) -> None:
        self.s3_client.close()

    def _headers_to_botocore_kwargs(self, headers: Mapping[str, Any]) -> dict[str, Any]:
        upload = self.s3_client.meta.service_model.operation_model("PutObject").input_shape
        arguments = {
            member.serialization["name"].lower(): argument
            for argument, member in upload.members.items()
            if member.serialization.get("location") == "header"
        }
        if unknown := [name for name in headers if name.lower() not in arguments]:
            raise TypeError(f"An S3 upload cannot take the headers {unknown}")
        return {arguments[name.lower()]: value for name, value in headers.items()}


class FTPFilesStore(RemoteFilesStore):
    """A folder on a server: `ftp://user:password@host:port/folder/`, or `ftps://` for TLS."""

    FTP_USERNAME: str | None = None
    FTP_PASSWORD: str | None = None
    USE_ACTIVE_MODE: bool | None = None

    def __init__(self, uri: str) -> None:
        from crawlkit.utils.ftp import FTPAccount

        account, folder = FTPAccount.from_uri(uri)
        account.username = account.username or self.FTP_USERNAME or ""
        account.password = account.password or self.FTP_PASSWORD or ""
        account.use_active_mode = bool(self.USE_ACTIVE_MODE)
        self._account = account
        self.host, self.port = account.host, account.port
        self.username, self.password = account.username, account.password
        self.basedir = folder.rstrip("/")

    @classmethod
    def _from_settings(cls, settings: BaseSettings, prefix: str) -> dict[str, Any]:
        return {
            "FTP_USERNAME": settings["FTP_USER"],
            "FTP_PASSWORD": settings["FTP_PASSWORD"],
            "USE_ACTIVE_MODE": settings.getbool("FEED_STORAGE_FTP_ACTIVE"),
        }

    def persist_file(
        self, path: StorePath, buf: BytesIO, info: Any, meta: Any = None, headers: Any = None
    ) -> Deferred[Any]:
        return self._upload(info, self._account.store, self._path(path), buf)

    def stat_file(self, path: StorePath, info: Any) -> Deferred[StatInfo]:
        return self._in_thread(info, self._account.stat, self._path(path))

    def _check(self) -> None:
        with self._account.connect():
            pass

    def _path(self, path: StorePath) -> str:
        name = name_in_store(path)
        if "\r" in name or "\n" in name:
            raise _bad_name(f"{name!r} cannot name a file over FTP")
        return f"{self.basedir}/{name}"


class FsspecFilesStore(RemoteFilesStore):
    """A folder on any file system of fsspec's, such as `az://container/folder/`."""

    #: The arguments of file systems, by scheme.
    OPTIONS: Mapping[str, Any] = {}

    def __init__(self, uri: str, **defaults: Any) -> None:
        from crawlkit.utils.filesystems import Location

        self._location = Location(uri, self.OPTIONS, **defaults)

    @classmethod
    def _from_settings(cls, settings: BaseSettings, prefix: str) -> dict[str, Any]:
        return {"OPTIONS": {**cls.OPTIONS, **settings.getdict("FSSPEC_OPTIONS")}}

    def persist_file(
        self, path: StorePath, buf: BytesIO, info: Any, meta: Any = None, headers: Any = None
    ) -> Deferred[Any]:
        details = self._details(meta, headers)
        return self._upload(info, self._location.store, name_in_store(path), buf, **details)

    def stat_file(self, path: StorePath, info: Any) -> Deferred[StatInfo]:
        return self._in_thread(info, self._location.stat, name_in_store(path))

    def _check(self) -> None:
        self._location.check()

    def _details(self, meta: Any, headers: Any) -> dict[str, Any]:
        """What the file system's `open` is told about a file."""
        return {}


class GCSFilesStore(FsspecFilesStore):
    """A bucket in Google Cloud Storage, or a folder in one: `gs://bucket/folder/`."""

    GCS_PROJECT_ID: str | None = None
    CACHE_CONTROL = "max-age=172800"
    POLICY: str | None = None

    _never_called = ("_get_blob_path", "_onsuccess")

    def __init__(self, uri: str) -> None:
        super().__init__(uri, project=self.GCS_PROJECT_ID)

    @classmethod
    def _from_settings(cls, settings: BaseSettings, prefix: str) -> dict[str, Any]:
        return {
            **super()._from_settings(settings, prefix),
            "GCS_PROJECT_ID": settings["GCS_PROJECT_ID"],
            "POLICY": settings[f"{prefix}_STORE_GCS_ACL"] or None,
        }

    def _details(self, meta: Any, headers: Any) -> dict[str, Any]:
        return {
            "acl": self.POLICY,
            "content_type": self._get_content_type(headers),
            "metadata": {name: str(value) for name, value in (meta or {}).items()},
            "fixed_key_metadata": {"cache_control": self.CACHE_CONTROL},
        }

    def _get_content_type(self, headers: Mapping[str, str] | None) -> str:
        return (headers or {}).get("Content-Type", "application/octet-stream")


# Older subclasses expect plain values from these, and newer ones await them.
_TWO_STYLE_HOOKS = ("media_downloaded", "file_downloaded", "image_downloaded")


def overrides(component: object, name: str) -> list[Any]:
    """The definitions of a method that come from outside crawlkit."""
    return [vars(cls)[name] for cls in users_classes(component) if name in vars(cls)]


class StoreAccess:
    """Every call gives a Deferred. For a subclass of the older style it has fired already."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        styles = [
            (name, inspect.iscoroutinefunction(method))
            for name in _TWO_STYLE_HOOKS
            for method in overrides(pipeline, name)
        ]
        self._at_once = not all(is_async for _, is_async in styles)
        self._awaited = {name for name, is_async in styles if is_async}
        self._threads = DeferredSemaphore(_THREADS)
        self._uploads: list[Deferred[Any]] = []

    def compute(self, function: Callable[..., Any], *args: Any) -> Deferred[Any]:
        """Call a function that is slow and safe in a thread."""
        return execute(function, *args) if self._at_once else self.in_thread(function, *args)

    def stat(self, path: str, info: Any) -> Deferred[Any]:
        store = self._pipeline.store
        if type(store) is FSFilesStore:
            return self.in_thread(store.stat_file, path, info)
        return maybeDeferred(lambda: as_deferred(store.stat_file(path, info), self._reactor))

    def persist(self, path: str, buf: IO[bytes], info: Any, **details: Any) -> Deferred[Any]:
        store = self._pipeline.store

        def write() -> Any:
            name_in_store(path)  # A user's store gets the same protection as ours.
            buf.seek(0)
            if type(store) is FSFilesStore:
                return self.compute(store.persist_file, path, buf, info)
            written = as_deferred(store.persist_file(path, buf, info, **details), self._reactor)
            if self._at_once and isinstance(written, Deferred):
                self._uploads.append(written)
                return None
            return written

        return maybeDeferred(write)

    def after_uploads(self, result: Any) -> Deferred[Any]:
        """`result`, once the uploads that `persist` could not wait for have succeeded."""
        uploads, self._uploads = self._uploads, []
        return gather(uploads).addCallback(lambda _: result)

    def answer(self, hook: str, outcome: Deferred[Any]) -> Any:
        """`outcome` in the form that the overrides of `hook` expect from `super()`."""
        if not self._at_once or hook in self._awaited:
            return outcome
        ready: list[Any] = []
        outcome.addBoth(ready.append)
        if not ready:
            return outcome.addCallback(lambda _: ready[0])
        if isinstance(ready[0], Failure):
            ready[0].raiseException()
        return ready[0]

    @property
    def _reactor(self) -> Any:
        return getattr(self._pipeline.crawler, "reactor", None)

    def in_thread(self, function: Callable[..., Any], *args: Any) -> Deferred[Any]:
        return self._threads.run(in_thread, self._reactor, function, *args)
