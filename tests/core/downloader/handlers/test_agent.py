import gzip

from treq.client import HTTPClient
from twisted.internet import reactor
from twisted.internet.defer import inlineCallbacks
from twisted.internet.task import deferLater
from twisted.internet.tcp import Client
from twisted.web.client import Agent

from crawlkit import exceptions, signals
from crawlkit.http import HtmlResponse, Request
from crawlkit.net.errors import CertificateError
from tests.core.downloader.handlers.case import HandlerTestCase, then
from tests.net.memory import Network
from tests.support.servers import Visit, closed_port, reply, serve_raw, trust_authority

PACKED = reply(gzip.compress(b"text", mtime=0), b"Content-Encoding: gzip", b"Set-Cookie: a=b")


@inlineCallbacks
def sockets_closed():
    """Twisted's agent closes its sockets in its own time."""
    while any(isinstance(each, Client) for each in reactor.getReaders() + reactor.getWriters()):
        yield deferLater(reactor, 0.001)


class AgentTests(HandlerTestCase):
    agent = "twisted.web.client.Agent"

    def handlers(self, settings=None):
        self.addCleanup(sockets_closed)
        return super().handlers({"DOWNLOAD_AGENT": self.agent, **(settings or {})})

    async def test_a_request_and_its_response(self):
        server = serve_raw(self, reply(b"<p>", b"Location: /next", b"ETag: 1", status=302))
        headers = {"X-Mine": "1", "Content-Length": "9", "Proxy-Authorization": "secret"}
        response = await self.fetch(server.url("/a?b"), method="POST", body="c", headers=headers)
        self.assertEqual(
            (type(response), response.status, response.body), (HtmlResponse, 302, b"<p>")
        )
        self.assertEqual((response.headers["etag"], response.protocol), (b"1", "HTTP/1.1"))
        (visit,) = server.visits
        self.assertEqual((visit.method, visit.target, visit.body), ("POST", "/a?b", b"c"))
        self.assertEqual(visit.headers["x-mine"], "1")
        self.assertNotIn(b"secret", visit.head)

    async def test_header_names_are_sent_as_written_as_by_the_own_client(self):
        headers = {
            "storeId": "1",
            "SOAPAction": "2",
            "content-length": "9",
            "proxy-authorization": "s",
        }
        for settings in (None, {"DOWNLOAD_AGENT": None}):
            server = serve_raw(self, reply())
            await self.fetch(server.url(), settings, headers=headers)
            head = server.visits[0].head
            self.assertIn(b"\r\nstoreId: 1\r\nSOAPAction: 2", head)
            self.assertNotRegex(head.lower(), b"proxy-auth|length: 9")

    async def test_a_body_that_ends_with_the_connection(self):
        response = await self.fetch(
            serve_raw(self, then(b"HTTP/1.1 200 OK\r\n\r\nx", Visit.close)).url()
        )
        self.assertEqual((response.body, response.flags), (b"x", ["partial"]))

    async def test_failures_are_those_of_the_own_client(self):
        for answer, settings, kind in [
            (Visit.close, {}, exceptions.DownloadFailedError),
            (b"220 mail ready\r\n", {}, exceptions.DownloadFailedError),
            (then(reply()[:-1], Visit.close), {}, exceptions.ResponseDataLossError),
            (b"", {"DOWNLOAD_TIMEOUT": 0.05}, exceptions.DownloadTimeoutError),
            (reply()[:-1], {"DOWNLOAD_TIMEOUT": 0.05}, exceptions.DownloadTimeoutError),
            (reply()[:-1], {"DOWNLOAD_MAXSIZE": 1}, exceptions.DownloadCancelledError),
        ]:
            await self.failure(kind, serve_raw(self, answer).url(), settings)
        url = f"http://127.0.0.1:{closed_port(self)}/"
        await self.failure(exceptions.DownloadConnectionRefusedError, url)
        await self.failure(
            CertificateError, serve_raw(self, b"", trust_authority(self).expired).url()
        )

    async def test_a_signal_can_stop_the_download(self):
        def stop():
            raise exceptions.StopDownload(fail=False)

        handlers = self.handlers()
        self.crawler.signals.connect(stop, signals.bytes_received)
        response = await handlers.download_request(Request(serve_raw(self, reply()[:-1]).url()))
        self.assertEqual((response.body, response.flags), (b"o", ["download_stopped"]))

    async def test_a_proxy_is_not_silently_bypassed(self):
        server = serve_raw(self, reply())
        await self.failure(exceptions.NotSupported, server.url(), meta={"proxy": server.url()})
        self.assertEqual(server.visits, [])

    async def test_gzip_and_cookies(self):
        server, handlers = serve_raw(self, PACKED), self.handlers()
        for _ in range(2):
            response = await handlers.download_request(Request(server.url()))
        self.assert_gzip_and_cookies(response, server.visits[1].headers.get("cookie"))

    def assert_gzip_and_cookies(self, response, cookie):
        self.assertEqual((gzip.decompress(response.body), cookie), (b"text", None))


class TreqTests(AgentTests):
    def setUp(self):
        self.agent = HTTPClient(Agent(reactor))

    def assert_gzip_and_cookies(self, response, cookie):
        self.assertEqual((response.body, cookie), (b"text", "a=b"))
        self.assertNotIn("Content-Encoding", response.headers)

    async def test_the_clients_jar_serves_only_the_default_jar(self):
        server = serve_raw(self, PACKED)
        apart = [{"cookiejar": "ann"}, {"cookiejar": 0}, {"dont_merge_cookies": True}]
        for meta in (*apart, {}, *apart, {}):
            await self.fetch(server.url(), meta=meta)
        await self.fetch(server.url(), {"COOKIES_ENABLED": False})
        sent = [visit.headers.get("cookie") for visit in server.visits]
        self.assertEqual(sent, [*[None] * 7, "a=b", None])


class SetupTests(HandlerTestCase):
    def test_something_that_is_no_agent(self):
        problem = self.assertRaises(exceptions.SetupError, self.handlers, {"DOWNLOAD_AGENT": 5})
        self.assertIn("DOWNLOAD_AGENT", str(problem))

    def test_a_public_page_leads_to_no_private_address(self):
        class Unused:
            request = self.fail

        self.reactor = Network()
        result = self.fetch("http://10.0.0.1/", {"DOWNLOAD_AGENT": Unused()}, "public")
        self.failureResultOf(result, exceptions.UnsafeRequestError)
