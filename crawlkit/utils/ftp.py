"""Store files on an FTP server. All of this blocks, and is meant for a thread."""

from __future__ import annotations

import ftplib
import logging
import posixpath
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from hashlib import md5
from typing import IO, Any
from urllib.parse import unquote, urlsplit
from uuid import uuid4

from crawlkit.exceptions import FTPLoginError, SetupError

logger = logging.getLogger(__name__)

#: Seconds for which a server may stay silent.
TIMEOUT = 180
_BLOCK = 1 << 16


def parse_time(stamp: str) -> float | None:
    """The Unix time for `YYYYMMDDHHMMSS`, as MDTM gives it, or None for anything else."""
    try:
        moment = datetime.strptime(stamp.strip()[:14], "%Y%m%d%H%M%S")
    except ValueError:
        return None
    return moment.replace(tzinfo=timezone.utc).timestamp()


class _FTP(ftplib.FTP):
    """Sends UTF-8. Built with Latin-1, it reads a greeting in any encoding."""

    def putcmd(self, line: str) -> None:
        super().putcmd(line.encode().decode(self.encoding))


class _FTPS(_FTP, ftplib.FTP_TLS):
    """Servers such as vsftpd take a data connection only if it resumes the TLS session."""

    def ntransfercmd(self, cmd: str, rest: Any = None) -> Any:
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        secured = self.context.wrap_socket(
            data, server_hostname=self.host, session=self.sock.session
        )
        return secured, size


@dataclass
class FTPAccount:
    """A server, and how to log in to it."""

    host: str
    port: int
    username: str
    password: str = field(repr=False)
    use_active_mode: bool = False
    tls: bool = False
    _renames: bool = field(default=True, init=False)

    @classmethod
    def from_uri(cls, uri: str) -> tuple[FTPAccount, str]:
        """The account and the path in `ftp://user:password@host:port/path`."""
        scheme, _, rest = uri.partition("://")
        authority, _, path = rest.partition("/")
        credentials, _, server = authority.rpartition("@")
        try:
            parts = urlsplit(f"//{server}")
            host, port = parts.hostname, parts.port or 21
        except ValueError:  # Its message could quote a password.
            host = None
        if not host:
            raise SetupError(
                "An FTP URI is ftp://user:password@host:port/path. In a password, write / as %2F."
            )
        user, _, password = map(unquote, credentials.partition(":"))
        return cls(host, port, user, password, tls=scheme.lower() == "ftps"), f"/{path}"

    @contextmanager
    def connect(self) -> Iterator[ftplib.FTP]:
        ftp = _FTP(encoding="latin-1")
        if self.tls:
            ftp = _FTPS(context=ssl.create_default_context(), encoding="latin-1")
        with closing(ftp):
            try:
                ftp.connect(self.host, self.port, TIMEOUT)
                self._log_in(ftp)
                ftp.set_pasv(not self.use_active_mode)
                yield ftp
            except EOFError:
                raise ConnectionError(f"The FTP server {self.host} hung up") from None
            with suppress(*ftplib.all_errors):
                ftp.quit()

    def _log_in(self, ftp: ftplib.FTP) -> None:
        if isinstance(ftp, _FTPS):
            ftp.auth()
        try:
            ftp.login(self.username, self.password)
        except ftplib.error_perm as refusal:
            raise FTPLoginError.of(self.host, self.username, self.password, str(refusal)) from None
        if isinstance(ftp, _FTPS):
            ftp.prot_p()

    def stat(self, path: str) -> dict[str, Any]:
        """A file's `checksum` and `last_modified`; empty if the server will not give them."""
        digest = md5(usedforsecurity=False)
        with self.connect() as ftp:
            try:
                modified = parse_time(ftp.voidcmd(f"MDTM {path}")[4:])
                ftp.retrbinary(f"RETR {path}", digest.update, _BLOCK)
            except ftplib.error_perm:
                return {}
        return {"checksum": digest.hexdigest(), "last_modified": modified}

    def store(self, path: str, file: IO[bytes], *, append: bool = False) -> None:
        folder, name = posixpath.split(path)
        with self.connect() as ftp:
            ftp_makedirs_cwd(ftp, folder)
            if append or not self._store_whole(ftp, name, file):
                file.seek(0)
                ftp.storbinary(f"{'APPE' if append else 'STOR'} {name}", file, _BLOCK)

    def _store_whole(self, ftp: ftplib.FTP, name: str, file: IO[bytes]) -> bool:
        """Upload under another name and rename, so that a cut leaves no half file at `name`.

        False if the server does not allow that.
        """
        if not self._renames:
            return False
        part = f"{uuid4().hex}.part"
        file.seek(0)
        try:
            ftp.storbinary(f"STOR {part}", file, _BLOCK)
        except ftplib.all_errors as error:
            if isinstance(error, ftplib.error_perm) and not file.tell():
                return False  # It is the name that was refused.
            with suppress(*ftplib.all_errors):
                ftp.delete(part)
            raise
        try:
            ftp.rename(part, name)
        except ftplib.error_perm:
            try:
                ftp.delete(part)
            except ftplib.error_perm:
                self._renames = False
                logger.warning(
                    "%s lets files be neither renamed nor deleted: %s stays", self.host, part
                )
            return False
        return True


def ftp_makedirs_cwd(ftp: ftplib.FTP, path: str, first_call: bool = True) -> None:
    """Change to the folder `path`, making it and those above it if need be."""
    with suppress(ftplib.error_perm):
        ftp.cwd(path or ".")
        return
    folder = "/" if path.startswith("/") else ""
    for name in filter(None, path.split("/")):
        folder = posixpath.join(folder, name)
        with suppress(ftplib.error_perm):  # It is there already, or `cwd` will say what is wrong.
            ftp.mkd(folder)
    ftp.cwd(path)


def ftp_store_file(
    *,
    path: str,
    file: IO[bytes],
    host: str,
    port: int,
    username: str,
    password: str,
    use_active_mode: bool = False,
    overwrite: bool = True,
    tls: bool = False,
) -> None:
    """Upload the whole of `file` to `path`, and close it."""
    account = FTPAccount(host, int(port), username, password, use_active_mode, tls)
    account.store(path, file, append=not overwrite)
    file.close()
