"""Where the files and images pipelines put what they download."""

from __future__ import annotations

import errno
import hashlib
import inspect
import os
from collections.abc import Callable, Mapping
from io import BytesIO
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Protocol, TypedDict
from uuid import uuid4

from twisted.internet.defer import Deferred, DeferredSemaphore, execute, maybeDeferred
from twisted.python.failure import Failure

from crawlkit.exceptions import SetupError
from crawlkit.pipelines.media import FileException
from crawlkit.settings import BaseSettings
from crawlkit.utils.boto import s3_client
from crawlkit.utils.defer import as_deferred, gather, in_thread
from crawlkit.utils.overrides import users_classes
from crawlkit.utils.reactor import global_reactor

StorePath = str | os.PathLike[str]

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
        self, path: StorePath, buf: BytesIO, info: Any, meta: Any = None, headers: Any = None
    ) -> None:
        """Write the file whole or not at all, since a later crawl trusts whatever it finds."""
        target = Path(self._get_filesystem_path(path))
        draft = target.with_name(f".{uuid4().hex}.part")
        try:
            self._mkdir(target.parent, info)
            try:
                draft.write_bytes(buf.getvalue())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            if error.errno in _BAD_NAME_ERRORS:
                raise _bad_name(f"{path!r} cannot name a file: {error.strerror}") from error
            raise

    def stat_file(self, path: StorePath, info: Any) -> StatInfo:
        target = self._get_filesystem_path(path)
        if not os.path.isfile(target):
            return {}
        digest = hashlib.md5(usedforsecurity=False)
        with open(target, "rb") as file:
            while block := file.read(1024 * 1024):
                digest.update(block)
        return {"checksum": digest.hexdigest(), "last_modified": os.path.getmtime(target)}

    def _get_filesystem_path(self, path: StorePath) -> Path:
        return Path(self.basedir, name_in_store(path))

    def _mkdir(self, dirname: Path, domain: Any = None) -> None:
        os.makedirs(dirname, exist_ok=True)


class S3FilesStore:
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
    def configured(cls, settings: BaseSettings, acl_setting: str) -> type:
        """A subclass that carries one crawl's settings, so that crawls share no keys."""
        values = {name: settings[name] for name in dir(cls) if name.startswith("AWS_")}
        values["POLICY"] = settings[acl_setting]
        return type(cls.__name__, (cls,), {n: v for n, v in values.items() if v is not None})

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
        return self._call(self.s3_client.put_object, path, info, Body=buf.getvalue(), **options)

    def stat_file(self, path: StorePath, info: Any) -> Deferred[StatInfo]:
        def look_up(**key: str) -> StatInfo:
            try:
                found = self.s3_client.head_object(**key)
            except self.s3_client.exceptions.ClientError as error:
                # Without the right to list a bucket, a missing object is a 403.
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in (403, 404):
                    return {}
                raise
            modified = found["LastModified"].timestamp()
            return {"checksum": found["ETag"].strip('"'), "last_modified": modified}

        return self._call(look_up, path, info)

    def drain(self) -> Deferred[Any]:
        """Wait for every call made so far, and close the connections."""

        def close(tokens: list[DeferredSemaphore]) -> None:
            self.s3_client.close()
            for token in tokens:
                token.release()

        return gather(self._calls.acquire() for _ in range(self._calls.limit)).addCallback(close)

    def _call(
        self, operation: Callable[..., Any], path: StorePath, info: Any, **options: Any
    ) -> Deferred[Any]:
        key = self.prefix + name_in_store(path)
        crawler = getattr(getattr(info, "spider", None), "crawler", None)
        return self._calls.run(
            in_thread,
            crawler.reactor if crawler else global_reactor(),
            lambda: operation(Bucket=self.bucket, Key=key, **options),
        )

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


# Older subclasses expect plain values from these, and newer ones await them.
_TWO_STYLE_HOOKS = ("media_downloaded", "file_downloaded", "image_downloaded")
_THREADS = 4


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
        return execute(function, *args) if self._at_once else self._in_thread(function, *args)

    def stat(self, path: str, info: Any) -> Deferred[Any]:
        store = self._pipeline.store
        if type(store) is FSFilesStore:
            return self._in_thread(store.stat_file, path, info)
        return maybeDeferred(lambda: as_deferred(store.stat_file(path, info), self._reactor))

    def persist(self, path: str, buf: BytesIO, info: Any, **details: Any) -> Deferred[Any]:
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

    def _in_thread(self, function: Callable[..., Any], *args: Any) -> Deferred[Any]:
        return self._threads.run(in_thread, self._reactor, function, *args)
