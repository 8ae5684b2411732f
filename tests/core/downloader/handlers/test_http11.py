"""The HTTP handler over real sockets."""

import errno
import ipaddress
import socket
import threading
from unittest import SkipTest

from twisted.internet import defer, error, reactor
from twisted.web.client import ResponseFailed, ResponseNeverReceived
from twisted.web.iweb import UNKNOWN_LENGTH

from crawlkit import exceptions, signals
from crawlkit.http import HtmlResponse, Request
from crawlkit.net.errors import InvalidRequestError, TunnelError
from crawlkit.utils.defer import in_thread
from tests.core.downloader.handlers.case import HandlerTestCase, then
from tests.support.servers import (
    Visit,
    closed_port,
    reply,
    serve_raw,
    tinyproxy,
    trust_authority,
)

UNSIZED = b"HTTP/1.1 200 OK\r\n\r\nsome"


class ResponseTests(HandlerTestCase):
    async def test_a_page(self):
        server = serve_raw(self, reply(b"<p>hi", b"x-note: a", status=404))
        request = Request(server.url("/a?b=c#part"), headers={"Accept": "x"})
        response = await self.handlers().download_request(request)
        self.assertIsInstance(response, HtmlResponse)
        self.assertEqual((response.url, response.status), (server.url("/a?b=c"), 404))
        self.assertEqual((response.body, response.headers["X-Note"]), (b"<p>hi", b"a"))
        self.assertEqual((response.protocol, response.flags), ("HTTP/1.1", []))
        self.assertEqual(response.ip_address, ipaddress.ip_address("127.0.0.1"))
        self.assertIsNone(response.certificate)
        self.assertGreater(request.meta["download_latency"], 0)
        self.assertEqual(
            server.visits[0].head,
            b"GET /a?b=c HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nAccept: x\r\n" % server.port,
        )

    async def test_one_connection_carries_many_requests(self):
        server, handlers = serve_raw(self, reply()), self.handlers()
        for method in ("GET", "POST", "GET"):
            await handlers.download_request(Request(server.url(), method=method))
        self.assertEqual([visit.earlier for visit in server.visits], [0, 1, 2])

    async def test_a_post_avoids_a_connection_that_was_hung_up_unannounced(self):
        hung_up = threading.Event()
        server = serve_raw(self, then(reply(), lambda visit: (visit.close(), hung_up.set())))
        handlers = self.handlers()
        await handlers.download_request(Request(server.url()))
        hung_up.wait()  # The reactor gets no chance to notice.
        response = await handlers.download_request(Request(server.url(), method="POST"))
        self.assertEqual(response.body, b"ok")

    async def test_a_body_larger_than_the_socket_s_buffer(self):
        body = bytes(range(256)) * 40_000
        for tls in (None, trust_authority(self).good):
            server = serve_raw(self, lambda visit: reply(visit.body), tls)
            response = await self.fetch(server.url(), method="PUT", body=body)
            self.assertTrue(response.body == body)

    async def test_a_reply_that_comes_before_the_upload_ends(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(listener.close)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        result = self.fetch(url, method="PUT", body=bytes(20_000_000))
        peer, _ = await in_thread(reactor, listener.accept)
        self.addCleanup(peer.close)
        peer.sendall(reply(status=413))
        self.assertEqual((await result).status, 413)

    async def test_the_host_header_can_be_chosen_and_never_shows_a_password(self):
        server = serve_raw(self, reply())
        await self.fetch(server.url(), headers={"Host": "chosen"})
        await self.fetch(server.url(host="me:secret@a_b.localhost."))
        hosts = [visit.headers["host"] for visit in server.visits]
        self.assertEqual(hosts, ["chosen", f"a_b.localhost.:{server.port}"])

    async def test_ipv6(self):
        try:
            server = serve_raw(self, reply(), trust_authority(self).good, host="::1")
        except OSError:
            raise SkipTest("this machine has no IPv6 loopback") from None
        for host in ("[::1]", "localhost"):
            response = await self.fetch(server.url(host=host))
            self.assertEqual(response.ip_address, ipaddress.ip_address("::1"))
            self.assertEqual(server.visits[-1].headers["host"], f"{host}:{server.port}")

    async def test_the_local_address_can_be_chosen(self):
        server = serve_raw(self, lambda visit: reply(visit.socket.getpeername()[0].encode()))
        for settings, meta in [
            ({"DOWNLOAD_BIND_ADDRESS": "127.0.0.2"}, {}),
            ({"DOWNLOAD_BIND_ADDRESS": "127.0.0.3"}, {"bindaddress": ["127.0.0.2", 0]}),
        ]:
            response = await self.fetch(server.url(), settings, meta=meta)
            self.assertEqual(response.body, b"127.0.0.2")


class FailureTests(HandlerTestCase):
    async def test_errors_belong_to_both_eras(self):
        for answer, old, new in [
            (Visit.close, ResponseNeverReceived, exceptions.DownloadFailedError),
            (b"220 mail ready\r\n", ResponseFailed, exceptions.DownloadFailedError),
            (then(reply()[:-1], Visit.close), ResponseFailed, exceptions.ResponseDataLossError),
        ]:
            problem = await self.failure(new, serve_raw(self, answer).url())
            self.assertIsInstance(problem, old)
            self.assertTrue(problem.reasons[0].getErrorMessage())
        url = f"http://localhost:{closed_port(self)}/"
        problem = await self.failure(exceptions.DownloadConnectionRefusedError, url)
        self.assertIsInstance(problem, error.ConnectionRefusedError)
        self.assertEqual(problem.osError, errno.ECONNREFUSED)

    async def test_a_timeout_names_its_setting_and_hides_the_password(self):
        url = serve_raw(self, UNSIZED).url(host="me:secret@127.0.0.1")
        for options in [
            {"settings": {"DOWNLOAD_TIMEOUT": 0.05}},
            {"meta": {"download_timeout": 0.05}},
        ]:
            problem = await self.failure(exceptions.DownloadTimeoutError, url, **options)
            self.assertIsInstance(problem, error.TimeoutError)
            self.assertIn("0.05 seconds (DOWNLOAD_TIMEOUT", str(problem))
            self.assertNotIn("secret", str(problem))

    async def test_an_unsized_body_ends_with_a_close_but_not_a_reset(self):
        for tls in (None, trust_authority(self).good):
            response = await self.fetch(serve_raw(self, then(UNSIZED, Visit.close), tls).url())
            self.assertEqual((response.body, response.flags), (b"some", ["partial"]))
            url = serve_raw(self, then(UNSIZED, Visit.reset), tls).url()
            problem = await self.failure(exceptions.ResponseDataLossError, url)
            self.assertIn("DOWNLOAD_FAIL_ON_DATALOSS", str(problem))

    async def test_a_cut_body_can_be_kept(self):
        url = serve_raw(self, then(reply(b"whole")[:-2], Visit.close)).url()
        for options in [
            {"settings": {"DOWNLOAD_FAIL_ON_DATALOSS": False}},
            {"meta": {"download_fail_on_dataloss": False}},
        ]:
            response = await self.fetch(url, **options)
            self.assertEqual((response.body, response.flags), (b"who", ["dataloss"]))

    async def test_size_limits_name_their_settings(self):
        for answer, setting in [
            (reply(b"1234")[:-4], "DOWNLOAD_MAXSIZE"),
            (UNSIZED, "DOWNLOAD_MAXSIZE"),
            (reply(), "DOWNLOAD_MAX_HEADER_SIZE"),
        ]:
            url = serve_raw(self, answer).url()
            problem = await self.failure(exceptions.DownloadCancelledError, url, {setting: 3})
            self.assertIsInstance(problem, defer.CancelledError)
            self.assertIn(setting, str(problem))

    async def test_the_request_s_limit_beats_the_spider_s_which_beats_the_setting(self):
        url = serve_raw(self, reply(b"1234")).url()
        handlers = self.handlers({"DOWNLOAD_MAXSIZE": 1})
        self.crawler.spider.download_maxsize = 4
        self.assertEqual((await handlers.download_request(Request(url))).body, b"1234")
        result = handlers.download_request(Request(url, meta={"download_maxsize": 3}))
        await self.assertFailure(result, exceptions.DownloadCancelledError)

    async def test_a_large_body_is_warned_of_once(self):
        url = serve_raw(self, reply(bytes(300_000))).url()
        with self.assertLogs("crawlkit.core.downloader.handlers") as logs:
            await self.fetch(url, {"DOWNLOAD_WARNSIZE": 10})
        self.assertEqual(["DOWNLOAD_WARNSIZE" in line for line in logs.output], [True])

    async def test_a_request_that_cannot_be_sent_says_why(self):
        url = f"http://127.0.0.1:{closed_port(self)}/"
        for options, why in [
            ({"headers": {"A\r\nB": "c"}}, "header name"),
            ({"method": "GET / HTTP/1.1\r\n"}, "method"),
            ({"meta": {"proxy": "http://me:secret/x@127.0.0.1:1"}}, "proxy"),
        ]:
            problem = await self.failure(InvalidRequestError, url, **options)
            self.assertIn(why, str(problem))
            self.assertNotIn("secret", str(problem))
        meta = {"proxy": "socks4://127.0.0.1:1"}
        await self.failure(exceptions.UnsupportedURLSchemeError, url, meta=meta)


class SignalTests(HandlerTestCase):
    async def test_headers_then_bytes(self):
        chunked = (
            b"HTTP/1.1 200 OK\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
        )
        handlers, heard = self.handlers(), []
        connect = self.crawler.signals.connect
        connect(
            lambda headers, body_length: heard.append((headers["A"], body_length)),
            signals.headers_received,
        )
        connect(lambda data, request, spider: heard.append(data), signals.bytes_received)
        for answer in (reply(b"ok", b"A: b"), chunked):
            await handlers.download_request(Request(serve_raw(self, answer).url()))
        self.assertEqual(heard, [(b"b", 2), b"ok", (b"b", UNKNOWN_LENGTH), b"ok"])

    def stopped(self, signal, fail):
        def stop():
            raise exceptions.StopDownload(fail=fail)

        handlers = self.handlers(
            {"DOWNLOAD_MAXSIZE": 5 if signal is signals.headers_received else 0}
        )
        self.crawler.signals.connect(stop, signal)
        return handlers.download_request(Request(serve_raw(self, reply(b"endless")[:-4]).url()))

    async def test_a_stopped_download_gives_what_came(self):
        for signal, body in [(signals.headers_received, b""), (signals.bytes_received, b"end")]:
            response = await self.stopped(signal, fail=False)
            self.assertEqual((response.body, response.flags), (body, ["download_stopped"]))
            stop = await self.assertFailure(self.stopped(signal, True), exceptions.StopDownload)
            self.assertEqual(stop.response.body, body)


class ProxyTests(HandlerTestCase):
    async def test_credentials_reach_the_proxy_and_not_the_site(self):
        proxy = tinyproxy(self, "me", "secret")
        for tls in (None, trust_authority(self).good):
            site = serve_raw(self, reply(), tls)
            for options in [
                {"meta": {"proxy": proxy.replace("//", "//me:s%65cret@")}},
                {
                    "meta": {"proxy": proxy.removeprefix("http://")},
                    "headers": {"Proxy-Authorization": "Basic bWU6c2VjcmV0"},
                },
            ]:
                response = await self.fetch(site.url(), **options)
                self.assertEqual((response.body, bool(response.certificate)), (b"ok", bool(tls)))
                self.assertNotIn("proxy-authorization", site.visits[-1].headers)
                self.assertEqual("via" in site.visits[-1].headers, not tls)

    async def test_a_proxy_that_relays_blindly_misleads_and_leaks_nothing(self):
        for proxy in (
            tinyproxy(self),
            tinyproxy(self, "me", "secret").replace("//", "//me:secret@"),
        ):
            handlers = self.handlers()
            one, other = (serve_raw(self, reply(b"")) for _ in range(2))
            for site in (one, other, one, one):
                await handlers.download_request(Request(site.url(), meta={"proxy": proxy}))
            self.assertEqual((len(one.visits), len(other.visits)), (3, 1))
            self.assertEqual([v for v in one.visits if "proxy-authorization" in v.headers], [])

    async def test_a_tunnel_serves_only_the_credentials_that_opened_it(self):
        proxy, handlers = tinyproxy(self, "me", "secret"), self.handlers()
        site = serve_raw(self, reply(), trust_authority(self).good)
        for _ in range(2):
            meta = {"proxy": proxy.replace("//", "//me:secret@")}
            await handlers.download_request(Request(site.url(), meta=meta))
        self.assertEqual(site.connections, 1)
        result = handlers.download_request(Request(site.url(), meta={"proxy": proxy}))
        self.assertIn("407", str(await self.assertFailure(result, TunnelError)))

    async def test_credentials_for_another_proxy_or_for_none_are_withheld(self):
        server = serve_raw(self, reply())
        for meta in ({}, {"proxy": server.url(""), "_auth_proxy": "http://earlier.invalid"}):
            await self.fetch(server.url(), meta=meta, headers={"Proxy-Authorization": "secret"})
            self.assertNotIn(b"secret", server.visits[-1].head)

    async def test_a_proxy_over_tls_is_asked_for_the_whole_url(self):
        proxy = serve_raw(self, reply(), trust_authority(self).good)
        await self.fetch("http://me:pw@site.invalid:80/a?b#c", meta={"proxy": proxy.url("")})
        visit = proxy.visits[0]
        self.assertEqual(
            (visit.target, visit.headers), ("http://site.invalid/a?b", {"host": "site.invalid"})
        )

    async def test_the_site_s_certificate_is_checked_inside_a_tunnel(self):
        site = serve_raw(self, reply(), trust_authority(self).wrong_name)
        problem = await self.failure(Exception, site.url(), meta={"proxy": tinyproxy(self)})
        self.assertIn("not for the name", str(problem))
