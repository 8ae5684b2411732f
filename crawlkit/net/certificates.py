"""Which authorities are trusted, and which hosts a certificate is for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import certifi
from OpenSSL import SSL, __version__, crypto

from crawlkit.exceptions import SetupError
from crawlkit.http.hosts import fixed_addresses

_PEM_START = b"-----BEGIN CERTIFICATE-----"
# Tags and the identifier of subjectAltName, from RFC 5280.
_SEQUENCE, _EXTENSIONS, _DNS_NAME, _IP_ADDRESS = 0x30, 0xA3, 0x82, 0x87
_ALT_NAMES = (0x06, b"\x55\x1d\x11")


def changeable(context: SSL.Context) -> SSL.Context:
    """pyOpenSSL 25.1 takes setting the ciphers for a use, and then warns of every change."""
    if __version__.startswith("25.1."):
        vars(context)["_used"] = False
    return context


def trust_platform(context: SSL.Context) -> None:
    """Make `context` verify against SSL_CERT_FILE, the system's authorities, or else certifi's."""
    changeable(context)
    folder = os.environ.get("SSL_CERT_DIR") or None
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            context.load_verify_locations(path, folder)
        except SSL.Error:
            raise SetupError(f"SSL_CERT_FILE: no certificates can be read from {path}") from None
    else:
        context.set_default_verify_paths()
        if not (folder or _knows_a_public_authority(context)):
            context.load_verify_locations(certifi.where())
    context.set_verify(SSL.VERIFY_PEER)


def _knows_a_public_authority(context: SSL.Context) -> bool:
    """OpenSSL cannot list its store, which is empty on Windows and macOS, so put roots to it."""
    store = context.get_cert_store()
    assert store is not None
    for pem in Path(certifi.where()).read_bytes().split(_PEM_START)[1:]:
        root = crypto.load_certificate(crypto.FILETYPE_PEM, _PEM_START + pem)
        with suppress(crypto.X509StoreContextError):
            crypto.X509StoreContext(store, root).verify_certificate()
            return True
    return False


def is_issued_for(certificate: crypto.X509, host: str) -> bool:
    """Whether `certificate` names `host`, a name or an address, by the rules of RFC 9525.

    service_identity is stricter than browsers: its wildcards match no international label, and
    one odd name spoils a whole certificate.
    """
    try:
        names = _alt_names(crypto.dump_certificate(crypto.FILETYPE_ASN1, certificate))
    except ValueError:
        return False
    if len(fixed_addresses(host)) == 1:
        return (_IP_ADDRESS, ip_address(host).packed) in names
    parent = host.partition(".")[2]
    accepted = {host, f"*.{parent}"} if "." in parent else {host}
    return any(tag == _DNS_NAME and raw.lower().decode("latin-1") in accepted for tag, raw in names)


def _alt_names(der: bytes) -> list[tuple[int, bytes]]:
    """`cryptography` gives no names if any part of the certificate is not strict DER."""
    signed = _first(_SEQUENCE, _first(_SEQUENCE, der))
    for _, extension in _elements(_first(_SEQUENCE, _first(_EXTENSIONS, signed))):
        identifier, *_critical, (_, value) = _elements(extension)
        if identifier == _ALT_NAMES:
            return list(_elements(_first(_SEQUENCE, value)))
    return []


def _first(wanted: int, data: bytes) -> bytes:
    return next((content for tag, content in _elements(data) if tag == wanted), b"")


def _elements(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The tag and content of each ASN.1 element in `data`."""
    end = 0
    while end < len(data):
        tag, length = data[end : end + 2]
        start = end + 2
        if tag & 0x1F == 0x1F or length == 0x80:
            raise ValueError("A certificate has no long tags and no open lengths")
        if length > 0x80:
            start += length - 0x80
            length = int.from_bytes(data[end + 2 : start], "big")
        end = start + length
        if end > len(data):
            raise ValueError("An element runs past the end")
        yield tag, data[start:end]
