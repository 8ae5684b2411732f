"""The client's side of a SOCKS5 handshake (RFC 1928 and RFC 1929). There is no IO here."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Generator
from ipaddress import ip_address

from crawlkit.net.errors import InvalidRequestError, TunnelError

_VERSION, _CONNECT = 5, 1
_NO_LOGIN, _PASSWORD = 0, 2
_IPV4, _NAME, _IPV6 = 1, 3, 4
_REFUSALS = {
    1: "it reported a general failure",
    2: "its rules do not allow the connection",
    3: "it cannot reach the network",
    4: "it cannot reach the host",
    5: "the host refused the connection",
    6: "the host did not answer it in time",
    7: "it does not make connections",
    8: "it does not take that kind of address",
}


class SocksHandshake:
    """Ask a proxy for a connection to `host`, with the credentials of a Basic `authorization`."""

    def __init__(self, host: str, port: int, authorization: bytes | None) -> None:
        self._steps = self._converse(
            _address(host) + port.to_bytes(2, "big"), authorization and _login(authorization)
        )
        self.greeting, self._wanted = next(self._steps)
        #: What has come and is not read yet. Once `done`, it is from the site.
        self.unread = b""
        self.done = False

    def feed(self, data: bytes) -> bytes:
        """Return what to send in answer to `data`, however it is split. Raises `TunnelError`."""
        self.unread += data
        output = b""
        while not self.done and len(self.unread) >= self._wanted:
            part, self.unread = self.unread[: self._wanted], self.unread[self._wanted :]
            try:
                message, self._wanted = self._steps.send(part)
                output += message
            except StopIteration:
                self.done = True
        return output

    def _converse(
        self, destination: bytes, login: bytes | None
    ) -> Generator[tuple[bytes, int], bytes, None]:
        """Yields what to send and how many bytes to wait for, and is sent those bytes."""
        methods = bytes([_NO_LOGIN, _PASSWORD] if login else [_NO_LOGIN])
        version, method = yield bytes([_VERSION]) + _counted(methods), 2
        if version != _VERSION:
            raise TunnelError("it does not speak SOCKS5")
        if login and method == _PASSWORD:
            _, refused = yield login, 2
            if refused:
                raise TunnelError("it refused the user name or password")
        elif method != _NO_LOGIN:
            raise TunnelError("it takes no password" if login else "it wants credentials")

        version, refusal = yield bytes([_VERSION, _CONNECT, 0]) + destination, 2
        if version != _VERSION:
            raise TunnelError("its reply is not SOCKS5")
        if refusal:
            raise TunnelError(_REFUSALS.get(refusal, f"it answered with code {refusal}"))
        _, kind = yield b"", 2
        if kind == _NAME:
            (size,) = yield b"", 1
        elif kind in (_IPV4, _IPV6):
            size = 4 if kind == _IPV4 else 16
        else:
            raise TunnelError("its reply has an unknown kind of address")
        yield b"", size + 2  # The proxy's own address and port.


def _address(host: str) -> bytes:
    try:
        address = ip_address(host)
    except ValueError:
        return bytes([_NAME]) + _counted(host.encode())
    return bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed


def _login(authorization: bytes) -> bytes:
    scheme, _, encoded = authorization.strip().partition(b" ")
    if scheme.lower() != b"basic":
        raise InvalidRequestError("A SOCKS5 proxy takes only a Basic Proxy-Authorization")
    user, _, password = b64decode(encoded).partition(b":")
    return b"\x01" + _counted(user) + _counted(password)


def _counted(data: bytes) -> bytes:
    if len(data) > 255:
        raise InvalidRequestError("SOCKS5 takes no host, user name or password over 255 bytes")
    return bytes([len(data)]) + data
