"""The values of the TLS settings, and the options that a context factory gives for one host."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from OpenSSL import SSL
from twisted.internet.ssl import AcceptableCiphers, TLSVersion

from crawlkit.exceptions import SetupError
from crawlkit.net.tls import ClientOptions

ScrapyClientTLSOptions = ClientOptions

METHOD_TLS = "TLS"
METHOD_TLSv10 = "TLSv1.0"
METHOD_TLSv11 = "TLSv1.1"
METHOD_TLSv12 = "TLSv1.2"

#: The values of DOWNLOADER_CLIENT_TLS_METHOD.
openssl_methods = {
    METHOD_TLS: SSL.SSLv23_METHOD,
    METHOD_TLSv10: SSL.TLSv1_METHOD,
    METHOD_TLSv11: SSL.TLSv1_1_METHOD,
    METHOD_TLSv12: SSL.TLSv1_2_METHOD,
}
#: The values of DOWNLOAD_TLS_MIN_VERSION and DOWNLOAD_TLS_MAX_VERSION.
VERSIONS = {
    "TLSv1.0": TLSVersion.TLSv1_0,
    "TLSv1.1": TLSVersion.TLSv1_1,
    "TLSv1.2": TLSVersion.TLSv1_2,
    "TLSv1.3": TLSVersion.TLSv1_3,
}


def read_ciphers(names: str) -> Any:
    """The ciphers that an OpenSSL cipher string selects."""
    try:
        SSL.Context(SSL.TLS_METHOD).set_cipher_list(names.encode())
    except SSL.Error:
        raise SetupError(f"DOWNLOADER_CLIENT_TLS_CIPHERS: {names!r} selects no cipher") from None
    return AcceptableCiphers.fromOpenSSLCipherString(names)


DEFAULT_CIPHERS = read_ciphers("DEFAULT")


def read_choice(settings: Any, name: str, choices: Mapping[str, Any]) -> Any:
    """What the value of the setting `name` stands for, or None if it has no value."""
    value = settings.get(name)
    if value and value not in choices:
        raise SetupError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return choices[value] if value else None
