"""A throwaway certificate authority, and server certificates good and bad."""

import atexit
import functools
import ipaddress
import os
import shutil
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path
from unittest import mock

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LOOPBACK_NAMES = ("localhost", "*.test.localhost", "127.0.0.1", "127.0.0.2", "::1")
PEM = serialization.Encoding.PEM


def _subject_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _certify(common_name, extension, issuer=None, days=30, extra=None):
    """A new key and its certificate, signed by the pair `issuer` or else by itself."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    now = datetime.now(timezone.utc)
    certificate = x509.CertificateBuilder(
        issuer_name=issuer[1].subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=60),
        not_valid_after=now + timedelta(days=days),
    )
    signer = issuer[0] if issuer else key
    is_authority = isinstance(extension, x509.BasicConstraints)
    # Python 3.13 verifies strictly, and wants all of these.
    for part, critical in (
        (extension, is_authority),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
        (x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False), True),
    ):
        certificate = certificate.add_extension(part, critical)
    if extra:
        certificate = certificate.add_extension(extra, False)
    return key, certificate.sign(signer, hashes.SHA256())


class Certificates:
    """Paths of PEM files. Each but `authority` holds a server's key and its certificate."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._issuer = _certify("crawlkit tests", x509.BasicConstraints(True, None))
        self.authority = self._save("authority", self._issuer[1].public_bytes(PEM))
        self.good = self.issue("good", LOOPBACK_NAMES)
        self.expired = self.issue("expired", LOOPBACK_NAMES, days=-1)
        self.wrong_name = self.issue("wrong-name", ["elsewhere.example"])
        self.self_signed = self.issue("self-signed", LOOPBACK_NAMES, self_signed=True)

    def issue(self, label, names, days=30, self_signed=False, extra=None):
        extension = x509.SubjectAlternativeName(map(_subject_name, names))
        issuer = None if self_signed else self._issuer
        key, certificate = _certify(label, extension, issuer, days, extra)
        secret = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return self._save(label, secret + certificate.public_bytes(PEM))

    def _save(self, label, content):
        path = self._folder / f"{label}.pem"
        path.write_bytes(content)
        return str(path)


@functools.cache
def certificates():
    folder = tempfile.mkdtemp(prefix="crawlkit-certificates-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Certificates(folder)


def trust_authority(test):
    """Have this process and its children trust the authority until `test` ends."""
    patch = mock.patch.dict(os.environ, SSL_CERT_FILE=certificates().authority)
    patch.start()
    test.addCleanup(patch.stop)
    return certificates()
