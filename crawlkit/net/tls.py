"""TLS for the client: contexts, the check of a certificate, and the handshake."""

from __future__ import annotations

import logging
from typing import Any

from OpenSSL import SSL, crypto
from service_identity import VerificationError
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator
from twisted.internet.protocol import Factory
from twisted.internet.ssl import Certificate
from twisted.protocols.tls import TLSMemoryBIOFactory, TLSMemoryBIOProtocol
from zope.interface import implementer

from crawlkit.http.hosts import fixed_addresses
from crawlkit.net import errors
from crawlkit.net.certificates import is_issued_for, trust_platform
from crawlkit.net.connection import Connection
from crawlkit.net.route import Server
from crawlkit.utils.eras import takes_keyword

logger = logging.getLogger(__name__)

#: By OpenSSL's X509_V_ERR numbers, which older pyOpenSSL has no names for.
_PROBLEMS = {
    9: "it is not valid yet",
    10: "it has expired",
    18: "it is self-signed",
    19: "its authority is not trusted",
    20: "its authority is not trusted, or the server left out an intermediate certificate",
}
# Given no clock, newer Twisted installs the global reactor. Older Twisted takes none.
_TAKES_CLOCK = takes_keyword(TLSMemoryBIOFactory, "clock")


def refuses_certificate(reason: BaseException) -> bool:
    """Whether `reason` is how OpenSSL or Twisted reports a certificate that failed its check."""
    return isinstance(reason, VerificationError) or "certificate verify failed" in str(reason)


def _subject(certificate: crypto.X509) -> str:
    try:
        return certificate.to_cryptography().subject.rfc4514_string()
    except Exception as error:  # OpenSSL reads more certificates than `cryptography` does.
        return f"with an unreadable subject ({error})"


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
        clock = {"clock": reactor} if _TAKES_CLOCK else {}
        # Not the factory's own protocol, which holds every write back for a turn of the reactor.
        factory = TLSMemoryBIOFactory(options, True, Factory(), **clock)
        layer = TLSMemoryBIOProtocol(factory, connection)
        lower = connection.transport
        layer.makeConnection(lower)
        lower.wrappedProtocol = layer

    def _succeed(self) -> None:
        if self._connection.tcp.aborted:
            return  # Older Twisted's options refuse a name this way, and let the handshake end.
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
                certificate and _subject(certificate),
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
