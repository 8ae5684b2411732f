"""TLS over real sockets: verification, the settings, and projects' own context factories."""

import os
import select
import socket
import ssl
import tempfile
import warnings
from pathlib import Path

import certifi
from cryptography import x509
from OpenSSL import SSL
from twisted.internet import reactor
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.ssl import (
    Certificate,
    CertificateOptions,
    ClientContextFactory,
    PrivateCertificate,
    optionsForClientTLS,
)

from crawlkit.core.downloader.contextfactory import (
    ScrapyClientContextFactory,
    ScrapyClientTLSOptions,
    load_context_factory_from_settings,
)
from crawlkit.core.downloader.handlers.http11 import HTTP11DownloadHandler
from crawlkit.exceptions import DownloadFailedError, SetupError
from crawlkit.http import Request
from crawlkit.net.certificates import is_issued_for
from crawlkit.net.errors import CertificateError
from crawlkit.settings import Settings
from crawlkit.utils.misc import load_object
from tests.core.downloader.handlers.case import HandlerTestCase
from tests.support.certificates import Certificates
from tests.support.servers import reply, serve_raw, trust_authority

FACTORY = "DOWNLOADER_CLIENTCONTEXTFACTORY"


class TLSTestCase(HandlerTestCase):
    def setUp(self):
        self.certificates = trust_authority(self)

    def serve(self, kind="good"):
        def describe(visit):
            return reply(f"{visit.socket.version()} {visit.socket.cipher()[0]}".encode())

        return serve_raw(self, describe, getattr(self.certificates, kind))


class VerificationTests(TLSTestCase):
    async def test_a_good_certificate_under_each_of_its_names(self):
        server = self.serve()
        for host in ("127.0.0.1", "localhost.", "a_b.test.localhost"):
            response = await self.fetch(server.url(host=host))
            self.assertIsInstance(response.certificate, Certificate)
            self.assertEqual(response.certificate.getSubject().commonName, b"good")
        names = list(dict.fromkeys(server.server_names))  # A server may ask for a second hello.
        self.assertEqual(names, [None, "localhost", "a_b.test.localhost"])

    def test_names_match_as_in_a_browser(self):
        names = [
            "*.a.example",
            "Plain.Example",
            "*.example",
            "x*.b.example",
            "*",
            "192.0.2.1",
            "::1",
        ]
        pem = Path(self.certificates.issue("names", names)).read_text()
        certificate = Certificate.loadPEM(pem).original
        good = ["plain.example", "www.a.example", "xn--caf-dma.a.example", "192.0.2.1", "::1"]
        bad = [
            "a.example",
            "x.y.a.example",
            "xy.b.example",
            "example",
            "plain.example.org",
            "192.0.2.2",
        ]
        self.assertEqual([host for host in good + bad if is_issued_for(certificate, host)], good)

    async def test_a_request_s_opting_out_does_not_cover_its_proxy(self):
        meta = {"proxy": self.serve("expired").url(""), "download_verify_certificates": False}
        await self.failure(CertificateError, self.serve().url(), meta=meta)

    async def test_a_bad_certificate_gets_no_request_and_no_retry(self):
        retried = tuple(map(load_object, Settings().getlist("RETRY_EXCEPTIONS")))
        for kind, host, why in [
            ("expired", "localhost", "has expired"),
            ("self_signed", "localhost", "self-signed"),
            ("wrong_name", "localhost", "not for the name localhost"),
            ("wrong_name", "127.0.0.1", "not for the name 127.0.0.1"),
            ("good", "a.b.test.localhost", "not for the name"),
        ]:
            server = self.serve(kind)
            problem = await self.failure(CertificateError, server.url(host=host))
            self.assertIn(why, str(problem))
            self.assertIn("DOWNLOAD_VERIFY_CERTIFICATES", str(problem))
            self.assertNotIsInstance(problem, retried)
            self.assertEqual(server.visits, [])

    async def test_an_unknown_authority(self):
        del os.environ["SSL_CERT_FILE"]
        problem = await self.failure(CertificateError, self.serve().url())
        self.assertIn("authority is not trusted", str(problem))

    async def test_certifi_stands_in_for_an_empty_store(self):
        del os.environ["SSL_CERT_FILE"]
        os.environ.pop("SSL_CERT_DIR", None)
        self.patch(SSL.Context, "set_default_verify_paths", lambda context: None)
        self.patch(certifi, "where", lambda: self.certificates.authority)
        self.assertEqual((await self.fetch(self.serve().url())).status, 200)
        await self.failure(CertificateError, self.serve("self_signed").url())

    async def test_certifi_adds_nothing_to_a_store_that_is_in_use(self):
        del os.environ["SSL_CERT_FILE"]
        shared = Certificates(self.new_folder()).authority
        bundle = Path(self.new_folder(), "bundle.pem")
        bundle.write_text(Path(self.certificates.authority).read_text() + Path(shared).read_text())
        self.patch(
            SSL.Context, "set_default_verify_paths", lambda c: c.load_verify_locations(shared)
        )
        self.patch(certifi, "where", lambda: str(bundle))
        await self.failure(CertificateError, self.serve().url())

    def new_folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return folder.name

    async def test_an_extension_that_is_not_strict_der(self):
        # Basic constraints that spell out their default, "not an authority".
        loose = x509.UnrecognizedExtension(x509.OID_BASIC_CONSTRAINTS, bytes.fromhex("3003010100"))
        server = serve_raw(
            self, reply(), self.certificates.issue("loose", ["127.0.0.1"], extra=loose)
        )
        response = await self.fetch(server.url(), {"DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING": True})
        self.assertEqual(response.status, 200)
        await self.failure(CertificateError, server.url(host="localhost"))

    def test_only_the_certificate_s_own_names_count(self):
        issuer = x509.IssuerAlternativeName([x509.DNSName("b.example")])
        pem = Path(self.certificates.issue("own", ["a.example"], extra=issuer)).read_text()
        certificate = Certificate.loadPEM(pem).original
        self.assertTrue(is_issued_for(certificate, "a.example"))
        self.assertFalse(is_issued_for(certificate, "b.example"))

    async def test_an_unreadable_file_of_authorities(self):
        os.environ["SSL_CERT_FILE"] = self.mktemp()
        self.assertIn("SSL_CERT_FILE", str(await self.failure(SetupError, self.serve().url())))

    async def test_opting_out(self):
        url = self.serve("expired").url()
        response = await self.fetch(url, {"DOWNLOAD_VERIFY_CERTIFICATES": False})
        self.assertEqual(response.certificate.getSubject().commonName, b"expired")

    async def test_one_request_s_opting_out_does_not_serve_the_next(self):
        url, handlers = self.serve("expired").url(), self.handlers()
        await handlers.download_request(Request(url, meta={"download_verify_certificates": False}))
        await self.assertFailure(handlers.download_request(Request(url)), CertificateError)

    async def test_a_server_that_speaks_no_tls(self):
        class Plain(Protocol):
            def dataReceived(self, data):
                self.transport.write(reply(status=400))
                self.transport.loseConnection()

        port = reactor.listenTCP(0, Factory.forProtocol(Plain), interface="127.0.0.1")
        self.addCleanup(port.stopListening)
        problem = await self.failure(
            DownloadFailedError, f"https://127.0.0.1:{port.getHost().port}"
        )
        self.assertIn("TLS handshake", str(problem))

    async def test_tls_inside_a_tunnel_through_a_tls_proxy(self):
        site = self.serve()

        def relay(visit):
            with socket.create_connection((site.host, site.port)) as far:
                visit.send(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: visit.socket, visit.socket: far}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

        proxy = serve_raw(self, relay, self.certificates.issue("proxy", ["127.0.0.1"]))
        response = await self.fetch(site.url(), meta={"proxy": proxy.url("")})
        self.assertEqual(response.certificate.getSubject().commonName, b"good")
        self.assertEqual(proxy.visits[0].method, "CONNECT")


class SettingsTests(TLSTestCase):
    async def test_versions_and_ciphers(self):
        cipher = "ECDHE-ECDSA-AES128-GCM-SHA256"
        for settings in [
            {"DOWNLOAD_TLS_MAX_VERSION": "TLSv1.2", "DOWNLOADER_CLIENT_TLS_CIPHERS": cipher},
            {
                "DOWNLOADER_CLIENT_TLS_METHOD": "TLSv1.2",
                "DOWNLOADER_CLIENT_TLS_CIPHERS": f"{cipher}:@SECLEVEL=1",
            },
        ]:
            response = await self.fetch(self.serve().url(), settings)
            self.assertEqual(response.text, f"TLSv1.2 {cipher}")

    async def test_a_minimum_version(self):
        server = self.serve()
        server.tls.maximum_version = ssl.TLSVersion.TLSv1_2
        self.assertIn("TLSv1.2", (await self.fetch(server.url())).text)
        await self.failure(
            DownloadFailedError, server.url(), {"DOWNLOAD_TLS_MIN_VERSION": "TLSv1.3"}
        )

    async def test_verbose_logging(self):
        with self.assertLogs("crawlkit.net.tls", "DEBUG") as logs:
            await self.fetch(self.serve().url(), {"DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING": True})
        self.assertIn("SSL connection to 127.0.0.1 using protocol TLSv1.3", logs.output[0])

    def test_a_mistake_stops_the_start(self):
        for name in (
            FACTORY,
            "DOWNLOADER_CLIENT_TLS_CIPHERS",
            "DOWNLOADER_CLIENT_TLS_METHOD",
            "DOWNLOAD_TLS_MIN_VERSION",
        ):
            self.assertIn(name, str(self.assertRaises(SetupError, self.handlers, {name: "oops"})))

    def test_making_a_context_warns_of_nothing(self):
        for ciphers in (None, "DEFAULT:@SECLEVEL=1"):
            factory = ScrapyClientContextFactory(SSL.TLSv1_2_METHOD, False, ciphers)
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                factory.getContext().set_timeout(5)
                connection = factory.creatorForNetloc(b"a", 443).clientConnectionForTLS(None)
            self.assertEqual(connection.get_verify_mode(), SSL.VERIFY_PEER)

    def test_all_hosts_share_one_context(self):
        factory = load_context_factory_from_settings(Settings(), None)
        one, other = (
            factory.creatorForNetloc(host, 443).clientConnectionForTLS(None)
            for host in (b"a", b"b")
        )
        self.assertIs(one.get_context(), other.get_context())


class OwnFactoryTests(TLSTestCase):
    async def test_older_factories_work_and_still_verify(self):
        class TunesTheContext(ScrapyClientContextFactory):
            def __init__(self):
                pass

            def getContext(self, hostname=None, port=None):
                context = super().getContext(hostname, port)
                context.set_timeout(5)
                return context

        class MakesItsOptions(ScrapyClientContextFactory):
            def creatorForNetloc(self, hostname, port):
                return ScrapyClientTLSOptions(hostname.decode(), CertificateOptions().getContext())

        class TwistedsOwn:
            def creatorForNetloc(self, hostname, port):
                return optionsForClientTLS(hostname.decode())

        for factory in (TunesTheContext, MakesItsOptions, TwistedsOwn, ClientContextFactory):
            handlers = self.handlers({FACTORY: factory})
            for _ in range(2):
                response = await handlers.download_request(Request(self.serve().url()))
                self.assertEqual(response.status, 200)
            for kind in ("expired", "wrong_name"):
                server = self.serve(kind)
                result = handlers.download_request(Request(server.url()))
                await self.assertFailure(result, CertificateError)
                self.assertEqual(server.visits, [])

    async def test_a_handler_may_swap_its_factory(self):
        class Varies(HTTP11DownloadHandler):
            def download_request(self, request, spider):
                cipher = request.meta["cipher"]
                self._contextFactory = ScrapyClientContextFactory(SSL.TLSv1_2_METHOD, False, cipher)
                return super().download_request(request, spider)

        handlers = self.handlers({"DOWNLOAD_HANDLERS": {"https": Varies}})
        for cipher in ("ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES256-GCM-SHA384"):
            request = Request(self.serve().url(), meta={"cipher": cipher})
            self.assertEqual((await handlers.download_request(request)).text, f"TLSv1.2 {cipher}")

    async def test_the_browser_like_factory_always_verifies(self):
        settings = {
            FACTORY: "scrapy.core.downloader.contextfactory.BrowserLikeContextFactory",
            "DOWNLOAD_VERIFY_CERTIFICATES": False,
        }
        await self.failure(CertificateError, self.serve("expired").url(), settings)

    async def test_a_client_certificate(self):
        mine = PrivateCertificate.loadPEM(Path(self.certificates.wrong_name).read_text())

        class Identifies(ScrapyClientContextFactory):
            def getCertificateOptions(self):
                return mine.options()

        server = self.serve()
        server.tls.verify_mode = ssl.CERT_REQUIRED
        server.tls.load_verify_locations(self.certificates.authority)
        self.assertEqual((await self.fetch(server.url(), {FACTORY: Identifies})).status, 200)
        await self.failure(DownloadFailedError, server.url())
