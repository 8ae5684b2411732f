"""TLS for the client: contexts, the check of a certificate, and the handshake."""

from __future__ import annotations

import logging
import os
from ipaddress import ip_address
from typing import Any

from cryptography import x509
from OpenSSL import SSL, crypto
from service_identity import VerificationError
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator
from twisted.internet.protocol import Factory
from twisted.internet.ssl import Certificate
from twisted.protocols.tls import TLSMemoryBIOFactory, TLSMemoryBIOProtocol
from zope.interface import implementer

from crawlkit.exceptions import SetupError
from crawlkit.http.hosts import fixed_addresses
from crawlkit.net import errors
from crawlkit.net.connection import Connection
from crawlkit.net.route import Server

logger = logging.getLogger(__name__)

_CODES = SSL.X509VerificationCodes
_PROBLEMS = {
    _CODES.ERR_CERT_HAS_EXPIRED: "it has expired",
    _CODES.ERR_CERT_NOT_YET_VALID: "it is not valid yet",
    _CODES.ERR_DEPTH_ZERO_SELF_SIGNED_CERT: "it is self-signed",
    _CODES.ERR_SELF_SIGNED_CERT_IN_CHAIN: "its authority is not trusted",
    _CODES.ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY: (
        "its authority is not trusted, or the server left out an intermediate certificate"
    ),
}


def trust_platform(context: SSL.Context) -> None:
    """Make `context` verify against the system's authorities, or those in SSL_CERT_FILE."""
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            context.load_verify_locations(path, os.environ.get("SSL_CERT_DIR") or None)
        except SSL.Error:
            raise SetupError(f"SSL_CERT_FILE: no certificates can be read from {path}") from None
    else:
        context.set_default_verify_paths()
    context.set_verify(SSL.VERIFY_PEER)


def is_issued_for(certificate: crypto.X509, host: str) -> bool:
    """Whether `certificate` names `host`, a name or an address, by the rules of RFC 9525.

    service_identity is stricter than browsers: its wildcards match no international label, and
    one odd name spoils a whole certificate.
    """
    try:
        extensions = certificate.to_cryptography().extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return False
    if len(fixed_addresses(host)) == 1:
        return ip_address(host) in names.get_values_for_type(x509.IPAddress)
    parent = host.partition(".")[2]
    accepted = {host, f"*.{parent}"} if "." in parent else {host}
    return any(name.lower() in accepted for name in names.get_values_for_type(x509.DNSName))


def refuses_certificate(reason: BaseException) -> bool:
    """Whether `reason` is how OpenSSL or Twisted reports a certificate that failed its check."""
    return isinstance(reason, VerificationError) or "certificate verify failed" in str(reason)


@implementer(IOpenSSLClientConnectionCreator)
class ClientOptions:
    """Make a TLS connection to `hostname` from a context that many hosts may share."""

    def __init__(self, hostname: str, ctx: SSL.Context, verbose_logging: bool = False) -> None:
        self._name = hostname.lower().removesuffix(".")
        self._address = None
        if len(fixed := fixed_addresses(hostname)) == 1:
            self._address = fixed[0].partition("%")[0]
        self._context = ctx
        self.verbose_logging = verbose_logging
        self.verify = True
        #: What was wrong with the certificate, if it was refused.
        self.problem: str | None = None

    def clientConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        # A context that verifies already has the authorities that its maker chose.
        if self._context.get_verify_mode() == SSL.VERIFY_NONE:
            trust_platform(self._context)
        connection = SSL.Connection(self._context, None)
        if self._address is None:  # RFC 6066, section 3: an address is never sent as the name.
            connection.set_tlsext_host_name(self._name.encode("ascii"))
        if self.verify:
            connection.set_verify(SSL.VERIFY_PEER, self._verify_certificate)
        else:
            connection.set_verify(SSL.VERIFY_NONE)
        return connection

    def _verify_certificate(
        self, _: object, certificate: crypto.X509, code: int, depth: int, ok: int
    ) -> bool:
        if not ok:
            self.problem = _PROBLEMS.get(code, f"OpenSSL's verification error {code}")
        elif depth == 0 and not is_issued_for(certificate, self._address or self._name):
            self.problem = f"it is not for the name {self._name}"
        return self.problem is None


class Handshake:
    """Put a TLS layer on top of `connection`. `done` fires once `server` has been verified."""

    def __init__(self, connection: Connection, server: Server, options: Any) -> None:
        self._connection = connection
        self._server = server
        self._options = options
        self.done: Deferred[Certificate | None] = Deferred()
        connection.consumer = self
        connection.on_handshake = self._succeed

    def begin(self, reactor: Any) -> None:
        try:
            if self._connection.is_open:
                self._add_layer(reactor)
        except Exception:
            self.done.errback()

    def _add_layer(self, reactor: Any) -> None:
        connection, options = self._connection, self._options
        # Not the factory's own protocol, which holds every write back for a turn of the reactor.
        factory = TLSMemoryBIOFactory(options, True, Factory(), clock=reactor)
        layer = TLSMemoryBIOProtocol(factory, connection)
        lower = connection.transport
        layer.makeConnection(lower)
        lower.wrappedProtocol = layer

    def _succeed(self) -> None:
        self._connection.consumer = self._connection.tcp.budget = None
        session = self._connection.transport.getHandle()
        certificate = session.get_peer_certificate()
        if certificate is None and getattr(self._options, "verify", False):  # An anonymous cipher.
            self.done.errback(errors.CertificateError(f"{self._server} showed no certificate"))
            return
        if getattr(self._options, "verbose_logging", False):
            logger.debug(
                "SSL connection to %s using protocol %s, cipher %s, certificate %s",
                self._server.host,
                session.get_protocol_version_name(),
                session.get_cipher_name(),
                certificate and certificate.to_cryptography().subject.rfc4514_string(),
            )
        self.done.callback(Certificate(certificate) if certificate else None)

    def data_received(self, data: bytes) -> None:
        """Nothing is decrypted before the handshake ends."""

    def connection_lost(self, reason: BaseException) -> None:
        problem = getattr(self._options, "problem", None)
        if refuses_certificate(reason):
            problem = problem or str(reason)
        if problem:
            error: Exception = errors.CertificateError(
                f"The certificate of {self._server} was refused: {problem}. To trust another "
                "authority, set SSL_CERT_FILE; to skip the check, set DOWNLOAD_VERIFY_CERTIFICATES "
                "or meta['download_verify_certificates'] to False."
            )
        else:
            error = errors.no_reply(
                f"The TLS handshake with {self._server} failed: {reason}", reason
            )
        self.done.errback(error)
