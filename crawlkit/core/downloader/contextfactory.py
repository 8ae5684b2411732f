"""Context factories: the classes that DOWNLOADER_CLIENTCONTEXTFACTORY names or extends."""

from __future__ import annotations

from typing import Any

from OpenSSL import SSL
from twisted.internet.ssl import CertificateOptions, TLSVersion

from crawlkit.core.downloader.tls import (
    DEFAULT_CIPHERS,
    VERSIONS,
    ScrapyClientTLSOptions,
    openssl_methods,
    read_choice,
    read_ciphers,
)
from crawlkit.exceptions import SetupError
from crawlkit.net.certificates import changeable
from crawlkit.net.route import Server
from crawlkit.utils.datatypes import LocalCache
from crawlkit.utils.eras import parameters, takes_keyword
from crawlkit.utils.misc import create_instance, load_setting

#: TLS sessions kept for resuming. Each holds its site's chain of certificates.
MAX_SESSIONS = 512
_OP_LEGACY_SERVER_CONNECT = 0x4  # Older pyOpenSSL has no name for it.
_VERSION_OF_METHOD = {method: VERSIONS.get(name) for name, method in openssl_methods.items()}
_VERSION_NUMBERS = {
    TLSVersion.TLSv1_0: SSL.TLS1_VERSION,
    TLSVersion.TLSv1_1: SSL.TLS1_1_VERSION,
    TLSVersion.TLSv1_2: SSL.TLS1_2_VERSION,
    TLSVersion.TLSv1_3: SSL.TLS1_3_VERSION,
}


class ScrapyClientContextFactory:
    """TLS as the settings describe it, on one context that all connections share.

    A subclass may override `getCertificateOptions`, `getContext` or `creatorForNetloc`. It gets a
    fresh context for each connection, so it is free to vary them.
    """

    # Defaults for a subclass whose constructor does not call this one.
    _ssl_method = SSL.SSLv23_METHOD
    _lowest_version = _highest_version = None
    _cipher_names = "DEFAULT"
    _shared_context: SSL.Context | None = None
    _sessions: LocalCache[Any, Any] | None = None
    tls_verbose_logging = False
    tls_ciphers = DEFAULT_CIPHERS

    def __init__(
        self,
        method: int = SSL.SSLv23_METHOD,
        tls_verbose_logging: bool = False,
        tls_ciphers: str | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self._ssl_method = method
        self.tls_verbose_logging = tls_verbose_logging
        if tls_ciphers:
            self._cipher_names = tls_ciphers
            self.tls_ciphers = read_ciphers(tls_ciphers)

    @classmethod
    def from_crawler(cls, crawler: Any, *args: Any, **kwargs: Any) -> Any:
        return cls.from_settings(crawler.settings, *args, **kwargs)

    @classmethod
    def from_settings(cls, settings: Any, method: int | None = None, **kwargs: Any) -> Any:
        method = method or read_choice(settings, "DOWNLOADER_CLIENT_TLS_METHOD", openssl_methods)
        offered = {
            "method": method or SSL.SSLv23_METHOD,
            "tls_verbose_logging": settings.getbool("DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING"),
            "tls_ciphers": settings.get("DOWNLOADER_CLIENT_TLS_CIPHERS"),
        }
        # Older subclasses take fewer of these, or none.
        taken = {name: value for name, value in offered.items() if takes_keyword(cls, name)}
        factory = cls(**taken | kwargs)
        lowest = read_choice(settings, "DOWNLOAD_TLS_MIN_VERSION", VERSIONS)
        highest = read_choice(settings, "DOWNLOAD_TLS_MAX_VERSION", VERSIONS)
        if lowest and highest and lowest > highest:
            raise SetupError("DOWNLOAD_TLS_MIN_VERSION is above DOWNLOAD_TLS_MAX_VERSION")
        factory._lowest_version, factory._highest_version = lowest, highest
        return factory

    def getCertificateOptions(self) -> CertificateOptions:
        only = _VERSION_OF_METHOD.get(self._ssl_method)
        usual = min(self._highest_version or TLSVersion.TLSv1_2, TLSVersion.TLSv1_2)
        return CertificateOptions(
            fixBrokenPeers=True,
            enableSessionTickets=True,
            acceptableCiphers=self.tls_ciphers,
            insecurelyLowerMinimumTo=self._lowest_version or only or usual,
        )

    def getContext(self, hostname: Any = None, port: int | None = None) -> SSL.Context:
        context = changeable(self.getCertificateOptions().getContext())
        # Not through the options: older Twisted rules out the highest version itself.
        if highest := self._highest_version or _VERSION_OF_METHOD.get(self._ssl_method):
            context.set_max_proto_version(_VERSION_NUMBERS[highest])
        # Browsers talk to servers that predate secure renegotiation; OpenSSL 3 must be told to.
        context.set_options(_OP_LEGACY_SERVER_CONNECT)
        if "@SECLEVEL" in self._cipher_names:  # Twisted's list of ciphers has no place for it.
            context.set_cipher_list(self._cipher_names.encode())
        return changeable(context)

    def creatorForNetloc(self, hostname: bytes, port: int) -> Any:
        is_built_in = type(self) in (ScrapyClientContextFactory, BrowserLikeContextFactory)
        if is_built_in and self._shared_context is None:
            self._shared_context, self._sessions = self.getContext(), LocalCache(MAX_SESSIONS)
        context = self._shared_context or self.getContext()
        options = ScrapyClientTLSOptions(hostname.decode(), context, self.tls_verbose_logging)
        options.sessions = self._sessions
        return options


class BrowserLikeContextFactory(ScrapyClientContextFactory):
    """Verifies every certificate, whatever a setting or a request says."""


def load_context_factory_from_settings(settings: Any, crawler: Any) -> Any:
    """Build the factory that DOWNLOADER_CLIENTCONTEXTFACTORY names, or the default one."""
    name = "DOWNLOADER_CLIENTCONTEXTFACTORY"
    cls = load_setting(settings.get(name) or ScrapyClientContextFactory, name)
    return create_instance(cls, settings, crawler)


def options_for(factory: Any, server: Server, verify: bool) -> Any:
    """Ask a context factory, in either of Twisted's styles, how to connect to `server`."""
    if hasattr(factory, "creatorForNetloc"):
        options = factory.creatorForNetloc(server.host.encode(), server.port)
    else:
        count = len(parameters(factory.getContext))
        context = factory.getContext(*(server.host, server.port)[:count])
        options = ScrapyClientTLSOptions(server.host, context)
    if isinstance(options, ScrapyClientTLSOptions):  # Other options have their own rules.
        options.verify = verify or isinstance(factory, BrowserLikeContextFactory)
    return options
