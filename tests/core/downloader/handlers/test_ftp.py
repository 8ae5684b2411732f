import os
import random
from itertools import pairwise

from twisted.internet.defer import CancelledError
from twisted.internet.error import ConnectionDone
from twisted.internet.testing import MemoryReactorClock, StringTransport
from twisted.python.failure import Failure
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import exceptions, signals
from crawlkit.core.downloader.handlers import ftp
from crawlkit.core.downloader.handlers.ftp import FTPDownloadHandler
from crawlkit.crawler import CrawlerRunner
from crawlkit.http import HtmlResponse, Request, Response
from crawlkit.http.reach import kind_of_page
from crawlkit.net.errors import InvalidRequestError, ResponseTooLargeError
from crawlkit.net.ftp import ReplyReader
from crawlkit.net.resolver import Resolver
from crawlkit.spiders import Spider
from crawlkit.utils.test import get_crawler
from tests.core.downloader.handlers.case import HandlerTestCase
from tests.pipelines.support import temporary_folder
from tests.support.crawls import spider_with
from tests.support.ftp import PASSWORD, FTPSite
from tests.support.servers import closed_port, microsocks

BIG = random.Random(0).randbytes(1_000_000)
ME = {"FTP_USER": "me", "FTP_PASSWORD": PASSWORD}


class ServerTests(HandlerTestCase):
    def setUp(self):
        self.site = FTPSite(self)
        (self.site.folder / "thé vert.html").write_text("<html>Tea</html>")
        (self.site.folder / "big").write_bytes(BIG)
        (self.site.folder / "empty").touch()

    def users(self):
        return [line[5:] for line in self.site.commands if line.startswith("USER")]

    async def test_a_page(self):
        response = await self.fetch(self.site.url("thé vert.html", login=""))
        self.assertIsInstance(response, HtmlResponse)
        self.assertEqual((response.status, response.text), (200, "<html>Tea</html>"))
        self.assertEqual(dict(response.headers), {b"Local Filename": [b""], b"Size": [b"16"]})
        self.assertEqual((response.protocol, str(response.ip_address)), (None, "127.0.0.1"))
        self.assertEqual(self.site.commands[:2], ["USER anonymous", "PASS guest"])

    async def test_both_modes(self):
        for passive, command in (True, "PASV"), (False, "PORT"):
            for name, body in ("big", BIG), ("empty", b""):
                self.site.commands.clear()
                response = await self.fetch(self.site.url(name), meta={"ftp_passive": passive})
                self.assertEqual((response.status, response.body), (200, body))
                self.assertIn(command, [line[:4] for line in self.site.commands])

    async def test_a_missing_file_is_a_404(self):
        for passive in True, False:
            response = await self.fetch(self.site.url("none"), {"FTP_PASSIVE_MODE": passive})
            self.assertEqual((response.status, response.body[:3]), (404, b"550"))

    async def test_meta_then_the_url_then_the_settings(self):
        wrong = {"FTP_USER": "no", "FTP_PASSWORD": "no"}
        meta = {"ftp_user": "me", "ftp_password": PASSWORD.encode()}
        await self.fetch(self.site.url("empty", login="no:no"), wrong, meta=meta)
        await self.fetch(self.site.url("empty"), wrong)
        await self.fetch(self.site.url("empty", login=""), ME)
        self.assertEqual(self.users(), ["me"] * 3)

    async def test_a_wrong_password_is_named_and_not_shown(self):
        error = await self.failure(exceptions.FTPLoginError, self.site.url("big", "me:hush"))
        self.assertIn("refused the login of 'me': '530", str(error))
        self.assertNotIn("hush", str(error))

    async def test_a_page_cannot_have_the_password_sent_to_a_server_of_its_choice(self):
        self.site = FTPSite(self, anonymous=False)
        url = self.site.url("none", login="")
        error = await self.failure(exceptions.FTPLoginError, url, ME, led_from="private")
        self.assertIn("allowed_domains", str(error))
        handlers, request = self.handlers(ME), Request(url)
        request.led_from = "public"
        self.crawler.reach.named_hosts.add("127.0.0.1")
        await handlers.download_request(request)
        self.assertEqual(self.users(), ["anonymous", "me"])

    async def test_a_line_break_sends_nothing(self):
        await self.failure(InvalidRequestError, self.site.url("big%0D%0ADELE big"))
        await self.failure(InvalidRequestError, self.site.url("big", login="me%0Ax:y"))
        self.assertEqual(self.site.commands, [])

    async def test_the_size_limit(self):
        await self.failure(ResponseTooLargeError, self.site.url("big"), {"DOWNLOAD_MAXSIZE": 999})

    async def test_a_signal_can_stop_the_download(self):
        def stop():
            raise exceptions.StopDownload(fail=False)

        handlers = self.handlers()
        self.crawler.signals.connect(stop, signals.bytes_received)
        response = await handlers.download_request(Request(self.site.url("big")))
        self.assertEqual(response.flags, ["download_stopped"])
        self.assertTrue(0 < len(response.body) < len(BIG))

    async def test_through_socks(self):
        proxy = microsocks(self, "u", "p")
        for scheme in "socks5", "socks5h":
            response = await self.fetch(
                self.site.url("big"), meta={"proxy": f"{scheme}://u:p@{proxy}"}
            )
            self.assertTrue(response.body == BIG)

    async def test_no_server(self):
        url = f"ftp://127.0.0.1:{closed_port(self)}/a"
        await self.failure(exceptions.DownloadConnectionRefusedError, url)


class FileTests(HandlerTestCase):
    def setUp(self):
        self.site, self.folder = FTPSite(self), temporary_folder(self)
        self.source, self.target = self.site.folder / "big", self.folder / "big"
        self.source.write_bytes(BIG * 3)

    async def crawl(self, name="big", **meta):
        responses, request = [], Request(self.site.url(name), meta=meta)
        spider = spider_with(
            start_requests=lambda _: [request], parse=lambda _, response: responses.append(response)
        )
        await CrawlerRunner().crawl(spider)
        return responses

    def cut_once(self, then=lambda: None):
        """Have the first transfer break off after two million bytes."""
        cuts = []

        class Cutting(self.site.handler.dtp_handler):
            def send(self, data):
                if self.tot_bytes_sent < 2_000_000 or cuts:
                    return super().send(data)
                cuts.append(then())
                self._resp = ("426 Aborted.", lambda _: None)
                self.close()
                return 0

        self.site.handler.dtp_handler, self.site.handler.use_sendfile = Cutting, False

    def offsets(self):
        return [int(line[5:]) for line in self.site.commands if line.startswith("REST")]

    async def test_a_cut_transfer_goes_on_where_it_was(self):
        self.cut_once()
        [response] = await self.crawl(download_to=self.target)
        self.assertEqual((response.status, response.path), (200, self.target))
        self.assertEqual(response.headers["Size"], b"3000000")
        self.assertTrue(self.target.read_bytes() == BIG * 3)
        [offset] = self.offsets()
        self.assertGreater(offset, 1_900_000)

    async def test_a_file_that_has_changed_starts_afresh(self):
        def change():
            self.source.write_bytes(BIG[::-1] * 3)
            os.utime(self.source, (10**9, 10**9))

        self.cut_once(change)
        await self.crawl(download_to=self.target)
        self.assertTrue(self.target.read_bytes() == BIG[::-1] * 3)
        self.assertEqual(self.offsets(), [])

    async def test_ftp_local_filename(self):
        self.cut_once()
        name = bytes(self.target)
        [response] = await self.crawl(ftp_local_filename=name)
        self.assertEqual(response.body, name)
        self.assertEqual(dict(response.headers), {b"Local Filename": [name], b"Size": [b"3000000"]})
        self.assertTrue(self.target.read_bytes() == BIG * 3)
        self.assertEqual(list(self.folder.iterdir()), [self.target])

    async def test_a_missing_file_leaves_the_local_one(self):
        self.target.write_bytes(b"old")
        meta = {"ftp_local_filename": self.target, "handle_httpstatus_all": True}
        [response] = await self.crawl("none", **meta)
        self.assertEqual((response.status, self.target.read_bytes()), (404, b"old"))


class ScriptedTests(SynchronousTestCase):
    """The server is played by hand, on a reactor that has no sockets."""

    def start(self, address="93.184.216.34", led_from=None, **meta):
        self.reactor = MemoryReactorClock()
        crawler = get_crawler(Spider, reactor=self.reactor)
        crawler.spider = Spider("test")
        resolver = Resolver(self.reactor, 9, 0, lambda host: [address])
        self.patch(ftp, "build_resolver", lambda _: resolver)
        self.handler = FTPDownloadHandler.from_crawler(crawler)
        request = Request("ftp://files.test/a", meta=meta)
        request.led_from = led_from
        self.result = self.handler.download_request(request)
        self.addCleanup(self.result.cancel)
        self.addCleanup(self.result.addErrback, lambda failure: failure.trap(CancelledError))

    def accept(self):
        protocol = self.reactor.tcpClients[-1][2].buildProtocol(None)
        protocol.makeConnection(StringTransport())
        return protocol

    def say(self, *replies):
        for reply in replies:
            self.control.dataReceived(reply.encode() + b"\r\n")

    def log_in(self, **options):
        self.start(**options)
        self.control = self.accept()
        self.say("220-Hello\r\n230 is no end\r\n220 Ready", "331 Password", "230 In", "200 Binary")

    def transfer(self, size, data=b"tea", **options):
        self.log_in(**options)
        self.say("227 Passive (10,0,0,1,4,1)")
        self.data = self.accept()
        self.say(size, "150 Here")
        self.data.dataReceived(data)

    def end(self, protocol):
        protocol.connectionLost(Failure(ConnectionDone()))

    def test_a_public_page_leads_to_no_private_server(self):
        for proxy in None, "socks5://proxy.test":
            self.start("10.0.0.1", "public", proxy=proxy)
            self.failureResultOf(self.result, exceptions.UnsafeRequestError)
            self.assertEqual(self.reactor.tcpClients, [])

    def test_an_ftp_page_is_remote(self):
        response = Response("ftp://files.test/a", request=Request("ftp://files.test/a"))
        self.assertEqual(kind_of_page(response), "public")

    def test_the_address_in_a_pasv_reply_is_ignored(self):
        self.transfer("213 3")
        dialled = [client[:2] for client in self.reactor.tcpClients]
        self.assertEqual(dialled, [("93.184.216.34", 21), ("93.184.216.34", 1025)])

    def test_epsv_where_there_is_no_pasv(self):
        self.log_in()
        self.say("502 No", "229 Extended (|||6446|)")
        self.assertEqual(self.reactor.tcpClients[-1][1], 6446)

    def test_a_transfer_cut_short_is_data_loss(self):
        for size, verdict in ("213 9", "226 Done"), ("502 No", "426 Aborted"), ("502 No", None):
            self.transfer(size)
            self.end(self.data)
            self.assertNoResult(self.result)
            self.say(verdict) if verdict else self.end(self.control)
            error = self.failureResultOf(self.result, exceptions.ResponseDataLossError)
            self.assertIn("after 3 ", str(error.value))

    def test_a_part_can_be_asked_for(self):
        self.transfer("213 9", download_fail_on_dataloss=False)
        self.say("426 Aborted")
        self.data.dataReceived(b"pot")
        self.end(self.data)
        response = self.successResultOf(self.result)
        self.assertEqual((response.body, response.flags), (b"teapot", ["dataloss"]))

    def test_the_last_reply_may_overtake_the_data(self):
        self.transfer("502 No")
        self.say("226 Done")
        self.data.dataReceived(b"pot")
        self.end(self.data)
        self.assertEqual(self.successResultOf(self.result).body, b"teapot")

    def test_a_whole_file_needs_no_last_reply(self):
        self.transfer("213 3")
        self.end(self.data)
        self.assertEqual(self.successResultOf(self.result).body, b"tea")

    def test_a_file_of_unknown_size_is_held_to_the_limit(self):
        self.transfer("502 No", download_maxsize=2)
        self.failureResultOf(self.result, ResponseTooLargeError)
        self.assertTrue(self.data.transport.disconnecting)

    def test_a_busy_server_is_a_503(self):
        self.start()
        self.control = self.accept()
        self.say("421 Too many users")
        self.assertEqual(self.successResultOf(self.result).status, 503)

    def test_another_protocol_is_named(self):
        self.start()
        self.accept().dataReceived(b"SSH-2.0\r\n")
        error = self.failureResultOf(self.result, exceptions.DownloadFailedError)
        self.assertIn("not FTP", str(error.value))

    def test_a_timeout_a_cancel_and_a_close_leave_no_socket(self):
        for stop, kind in (
            (lambda: self.reactor.advance(5), exceptions.DownloadTimeoutError),
            (lambda: self.result.cancel(), CancelledError),
            (lambda: self.handler.close(), exceptions.DownloadCancelledError),
        ):
            self.transfer("213 9", download_timeout=5)
            stop()
            self.failureResultOf(self.result, kind)
            self.assertTrue(self.control.transport.disconnecting)
            self.assertTrue(self.data.transport.disconnecting)

    def test_a_proxy_carries_both_connections(self):
        self.start(proxy="http://proxy.test:3128")
        self.control = self.accept()
        self.say("HTTP/1.1 200 OK\r\n\r\n220 Ready", "230 In", "200 Binary")
        self.say("227 Passive (10,0,0,1,4,1)")
        self.assertEqual([client[1] for client in self.reactor.tcpClients], [3128, 3128])
        self.assertIn(b"CONNECT files.test:21 ", self.control.transport.value())
        self.assertIn(b"CONNECT files.test:1025 ", self.accept().transport.value())


class ReplyReaderTests(SynchronousTestCase):
    def test_any_split_gives_the_same_replies(self):
        text, rng = b"220-a\r\n 220 b\r\n221 c\n220 d\r\n\r\n331\r\n550 \xff\r\n", random.Random(0)
        for _ in range(200):
            cuts = [0, *sorted(rng.sample(range(len(text)), 5)), len(text)]
            reader = ReplyReader(99)
            replies = [each for a, b in pairwise(cuts) for each in reader.feed(text[a:b])]
            self.assertEqual([reply.code for reply in replies], [220, 331, 550])

    def test_an_endless_reply_is_refused(self):
        self.assertRaises(ResponseTooLargeError, ReplyReader(99).feed, b"220-" + b"a" * 99)
