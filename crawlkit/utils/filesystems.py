"""Store files on any file system of fsspec's. Its calls block, and are meant for a thread."""

from __future__ import annotations

import os
import posixpath
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import md5
from shutil import copyfileobj
from typing import IO, Any
from urllib.parse import unquote
from uuid import uuid4

from crawlkit.exceptions import SetupError
from crawlkit.utils.misc import MissingDependency, require

_BLOCK = 1 << 20
_PACKAGES = {
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs"), "adlfs"),
    **dict.fromkeys(("sftp", "ssh"), "paramiko"),
}


def has_file_system(scheme: str) -> bool:
    """Whether fsspec can write to `scheme`. Raises if that takes a package that is missing."""
    if scheme in ("http", "https"):
        return False
    try:
        import fsspec

        fsspec.get_filesystem_class(scheme)
    except ValueError:
        return False
    except ImportError as error:
        if scheme in _PACKAGES:
            packages = f"fsspec {_PACKAGES[scheme]}"
            message = f"{scheme}:// needs fsspec and {_PACKAGES[scheme]}: pip install {packages}"
        elif error.name == "fsspec":
            message = f"{scheme}:// is not built in. If fsspec serves it: pip install fsspec"
        else:
            message = f"{scheme}:// needs another package. {error}"
        raise MissingDependency(message) from error
    return True


class Location:
    """The file or folder at `uri`. `options` holds the arguments of file systems, by scheme."""

    def __init__(self, uri: str, options: Mapping[str, Any] | None = None, **defaults: Any) -> None:
        scheme, _, rest = uri.partition("://")
        self.scheme = scheme.lower()
        if not rest or not has_file_system(self.scheme):
            raise SetupError("A store of fsspec's is written scheme://place/path")
        self._options = {name: value for name, value in defaults.items() if value}
        if self.scheme in ("sftp", "ssh"):
            self._options["host_key_policy"] = _known_hosts_only()
        self._options.update((options or {}).get(self.scheme, {}))
        authority, slash, path = rest.partition("/")
        credentials, _, server = authority.rpartition("@")
        if ":" in credentials:  # fsspec would not decode them, and its errors may quote the URI.
            user, _, password = map(unquote, credentials.partition(":"))
            self._options.update(username=user, password=password)
            rest = server + slash + path
        elif "@" in path and not server.partition(":")[2].isdigit() and ":" in server:
            raise SetupError(f"In the password of a {self.scheme}:// URI, write / as %2F.")
        self._uri = f"{self.scheme}://{rest}"

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[Any, str]]:
        """The file system, and the path on it of `name` below this place."""
        import fsspec

        # Those built on asyncio serve many threads. The others hold one connection each.
        shared = fsspec.get_filesystem_class(self.scheme).async_impl
        fs, root = fsspec.core.url_to_fs(self._uri, skip_instance_cache=not shared, **self._options)
        try:
            yield fs, posixpath.join(root, name) if name else root
        finally:
            if self.scheme in ("sftp", "ssh"):
                fs.client.close()  # Its thread would keep it open.

    def check(self) -> None:
        """Raise if the service cannot be reached, or refuses the login."""
        with self._open(""):
            pass

    def stat(self, name: str) -> dict[str, Any]:
        """A file's `checksum` and `last_modified`; empty if there is no such file."""
        with self._open(name) as (fs, path):
            if not fs.isfile(path):
                return {}
            info = fs.info(path)
            try:
                modified = fs.modified(path).timestamp()
            except NotImplementedError:
                from crawlkit.utils.ftp import parse_time

                modified = parse_time(info.get("modify", ""))
            if info.get("md5Hash"):  # Google's, which spares a download.
                return {"checksum": b64decode(info["md5Hash"]).hex(), "last_modified": modified}
            digest = md5(usedforsecurity=False)
            with fs.open(path, "rb") as file:
                while block := file.read(_BLOCK):
                    digest.update(block)
        return {"checksum": digest.hexdigest(), "last_modified": modified}

    def store(self, name: str, file: IO[bytes], *, append: bool = False, **details: Any) -> None:
        """Write the file whole or not at all. `details` are arguments of the system's `open`."""
        details = {key: value for key, value in details.items() if value}

        def write(target: str) -> None:
            copy = fs.open(target, "wb", **details)
            try:
                if append and fs.exists(path):  # Few systems can append, and none in one step.
                    with fs.open(path, "rb") as old:
                        copyfileobj(old, copy, _BLOCK)
                file.seek(0)
                copyfileobj(file, copy, _BLOCK)
            except BaseException:
                with suppress(Exception):
                    copy.discard()
                    copy.closed = True  # Or the collector would close it, which commits it.
                raise
            copy.close()

        with self._open(name) as (fs, path):
            if fs.async_impl:  # An object store has no folders, and shows only finished uploads.
                write(path)
                return
            folder = posixpath.dirname(path)
            with suppress(Exception):  # Another upload may be making it. If not, `write` fails.
                fs.makedirs(folder, exist_ok=True)
            part = posixpath.join(folder, f"{uuid4().hex}.part")
            try:
                write(part)
                fs.mv(part, path)
            except BaseException:
                with suppress(Exception):
                    fs.rm_file(part)
                raise


def _known_hosts_only() -> Any:
    """A policy for paramiko. fsspec's own would give the password to whoever answers."""
    paramiko = require("paramiko", "sftp://")

    def missing_host_key(self: Any, client: Any, hostname: str, key: Any) -> None:
        known = paramiko.HostKeys()
        with suppress(FileNotFoundError):
            known.load(os.path.expanduser("~/.ssh/known_hosts"))
        if not known.check(hostname, key):
            client.close()
            raise paramiko.SSHException(
                f"The {key.get_name()} key of {hostname} is not in ~/.ssh/known_hosts. "
                "Check it, and add it with ssh-keyscan."
            )

    bases = (paramiko.MissingHostKeyPolicy,)
    return type("KnownHostsOnly", bases, {"missing_host_key": missing_host_key})()
