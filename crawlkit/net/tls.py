"""TLS for the client: contexts, the check of a certificate, and the handshake."""

from __future__ import annotations

import logging
from collections.abc import MutableMapping, Sequence
from functools import partial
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
from crawlkit.net.route import Route, Server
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
        #: Where to keep TLS sessions for resuming. They are good only for the same context.
        self.sessions: MutableMapping[tuple[Route, Server], SSL.Session] | None = None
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


@implementer(IOpenSSLClientConnectionCreator)
class _Offer:
    """Adds ALPN, and any session to resume, to the connection that `options` make."""

    def __init__(self, options: Any, protocols: Sequence[bytes], session: Any) -> None:
        self._options = options
        self._protocols = list(protocols)
        self._session = session

    def clientConnectionForTLS(self, tlsProtocol: Any) -> SSL.Connection:
        tls: SSL.Connection
        if hasattr(self._options, "clientConnectionForTLS"):
            tls = self._options.clientConnectionForTLS(tlsProtocol)
        else:
            tls = SSL.Connection(self._options.getContext(), None)
        tls.set_alpn_protos(self._protocols)
        if self._session is not None:
            tls.set_session(self._session)
        return tls


class Handshake:
    """Put a TLS layer on top of `connection`. `done` fires once `server` has been verified."""

    def __init__(
        self, connection: Connection, server: Server, options: Any, protocols: Sequence[bytes]
    ) -> None:
        self._connection = connection
        self._server = server
        self._options = options
        self._protocols = protocols
        self._sessions = options.sessions if isinstance(options, ClientOptions) else None
        # By route, so that a session neither skips a check nor links visits through two proxies.
        self._key = (connection.route, server)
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
        connection = self._connection
        session = self._sessions.get(self._key) if self._sessions else None
        offer = _Offer(self._options, self._protocols, session)
        clock = {"clock": reactor} if _TAKES_CLOCK else {}
        # Not the factory's own protocol, which holds every write back for a turn of the reactor.
        factory = TLSMemoryBIOFactory(offer, True, Factory(), **clock)
        layer = TLSMemoryBIOProtocol(factory, connection)
        lower = connection.transport
        layer.makeConnection(lower)
        lower.wrappedProtocol = layer

    def _succeed(self) -> None:
        if self._connection.tcp.aborted:
            return  # Older Twisted's options refuse a name this way, and let the handshake end.
        self._connection.consumer = self._connection.tcp.budget = None
        tls = self._connection.transport.getHandle()
        certificate = tls.get_peer_certificate()
        if certificate is None and getattr(self._options, "verify", False):  # An anonymous cipher.
            self.done.errback(errors.CertificateError(f"{self._server} showed no certificate"))
            return
        if getattr(self._options, "verbose_logging", False):
            logger.debug(
                "SSL connection to %s using protocol %s, cipher %s, certificate %s",
                self._server.host,
                tls.get_protocol_version_name(),
                tls.get_cipher_name(),
                certificate and _subject(certificate),
            )
        self._connection.protocol = tls.get_alpn_proto_negotiated()
        if self._sessions is not None:  # In TLS 1.3, the ticket comes after the handshake.
            self._connection.on_data = partial(self._keep_session, tls)
        self.done.callback(Certificate(certificate) if certificate else None)

    def _keep_session(self, tls: SSL.Connection) -> None:
        if self._sessions is not None and (session := tls.get_session()):
            self._sessions[self._key] = session

    def data_received(self, data: bytes) -> None:
        """Nothing is decrypted before the handshake ends."""

    def connection_lost(self, reason: BaseException) -> None:
        if self._sessions:
            self._sessions.pop(self._key, None)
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
