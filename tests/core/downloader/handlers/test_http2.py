import contextlib
import gzip
import socket
import time
import zlib
from pathlib import Path
from random import Random
from threading import Thread

from OpenSSL import SSL
from twisted.internet.defer import gatherResults

from crawlkit import Request, exceptions, signals
from crawlkit.crawler import CrawlerRunner
from crawlkit.net.errors import CertificateError
from tests.core.downloader.handlers.case import HandlerTestCase
from tests.support import http2 as h2
from tests.support import run_python
from tests.support.crawls import spider_with
from tests.support.http2 import body, head, nginx, page, serve_h2
from tests.support.servers import reply, serve_raw, tinyproxy, trust_authority

HTTP2 = {"DOWNLOAD_HTTP2": True}
H2_HANDLER = {
    "DOWNLOAD_HANDLERS": {"https": "scrapy.core.downloader.handlers.http2.H2DownloadHandler"}
}


class NginxTests(HandlerTestCase):
    def fetch_many(self, url, count, settings, **options):
        handlers = self.handlers(settings)
        requests = [Request(url, **options) for _ in range(count)]
        return gatherResults([handlers.download_request(request) for request in requests])

    async def test_http2_is_spoken_when_it_is_preferred(self):
        url, _ = nginx(self, "http2_max_concurrent_streams 3;")
        for settings in (HTTP2, H2_HANDLER):
            responses = await self.fetch_many(f"{url}/about", 20, settings)
            self.assertEqual({response.protocol for response in responses}, {"h2"})
            self.assertEqual(len({response.body for response in responses}), 1, "one connection")
            self.assertEqual(str(responses[0].ip_address), "127.0.0.1")
            self.assertIsNotNone(responses[0].certificate)
        response = await self.fetch(f"{url}/about")
        self.assertEqual((response.protocol, response.body.split()[2]), ("HTTP/1.1", b"http/1.1"))

    async def test_it_falls_back_to_http11(self):
        no_alpn = serve_raw(self, reply(), trust_authority(self).good).url()
        for url in (nginx(self, listen="ssl")[0], no_alpn, serve_raw(self, reply()).url()):
            responses = await self.fetch_many(url, 4, HTTP2)
            self.assertEqual({response.protocol for response in responses}, {"HTTP/1.1"})

    async def test_a_server_that_speaks_only_http2_works_by_default(self):
        only = 'if ($server_protocol != "HTTP/2.0") {{ return {}; }}'
        for directives, listen, method in [
            ("", "http2", "POST"),
            (only.format(505), "ssl http2", "POST"),
            (only.format(444), "ssl http2", "GET"),
        ]:
            url, _ = nginx(self, directives, listen)
            responses = await self.fetch_many(f"{url}/about", 5, None, method=method)
            self.assertEqual({(each.status, each.protocol) for each in responses}, {(200, "h2")})

    async def test_goaway_loses_nothing(self):
        url, _ = nginx(self, "keepalive_requests 7;")
        responses = await self.fetch_many(f"{url}/about", 60, HTTP2, method="POST")
        self.assertEqual(len({response.body.split()[0] for response in responses}), 9)

    async def test_bodies_larger_than_the_windows_both_ways(self):
        url, folder = nginx(self, "dav_methods PUT; client_max_body_size 0;")
        data = Random(0).randbytes(10_000_000)
        await self.fetch(f"{url}/file", HTTP2, method="PUT", body=data)
        self.assertTrue((folder / "file").read_bytes() == data)
        self.assertTrue((await self.fetch(f"{url}/file", HTTP2)).body == data)

    async def test_through_a_proxys_tunnel(self):
        proxy = tinyproxy(self, "me", "secret").replace("//", "//me:secret@")
        responses = await self.fetch_many(
            nginx(self)[0] + "/about", 5, HTTP2, meta={"proxy": proxy}
        )
        self.assertEqual(len({(each.protocol, each.body) for each in responses}), 1)
        self.assertEqual(responses[0].protocol, "h2")

    async def test_tls_sessions_are_resumed_but_never_in_place_of_a_check(self):
        url = nginx(self, "keepalive_requests 1;")[0] + "/about"
        unchecked = {"download_verify_certificates": False}
        for settings in ({}, HTTP2, {"DOWNLOAD_TLS_MAX_VERSION": "TLSv1.2"}):
            handlers, resumed = self.handlers(settings), []
            for meta in (unchecked, {}, {}, {}):
                response = await handlers.download_request(Request(url, meta=meta))
                resumed.append(response.body.split()[1])
                self.assertIsNotNone(response.certificate)
            self.assertEqual(resumed, [b".", b".", b"r", b"r"])

    def test_an_http11_crawl_does_not_import_the_library(self):
        code = """
            import sys, crawlkit
            from crawlkit.crawler import CrawlerProcess
            class Site(crawlkit.Spider):
                name, start_urls = "site", [sys.argv[1]]
                def parse(self, response):
                    print(response.protocol, "jh2" in sys.modules)
            process = CrawlerProcess()
            process.crawl(Site)
            process.start()
        """
        self.assertEqual(run_python(code, nginx(self)[0] + "/about").stdout, "HTTP/1.1 False\n")


class ScriptedTests(HandlerTestCase):
    async def test_a_server_that_hangs_up_on_http11_works_by_default(self):
        server = serve_h2(self, lambda visit: page(visit.stream))
        self.assertEqual((await self.fetch(server.url())).protocol, "h2")

    async def test_so_does_one_that_refuses_it_in_the_handshake(self):
        def only_h2(connection, offered):
            offers.append(offered)
            if b"h2" not in offered:
                raise ConnectionError  # OpenSSL sends the alert no_application_protocol.
            return b"h2"

        def serve():
            for _ in range(2):
                with listener.accept()[0] as peer, contextlib.suppress(ConnectionError, SSL.Error):
                    tls = SSL.Connection(context, peer)
                    tls.set_accept_state()
                    tls.recv(10_000)
                    tls.sendall(h2.settings() + page(1) + h2.go_away(1))
                    while tls.recv(10_000):
                        pass

        offers, context = [], SSL.Context(SSL.TLS_METHOD)
        context.use_certificate_file(trust_authority(self).good)
        context.use_privatekey_file(trust_authority(self).good)
        context.set_alpn_select_callback(only_h2)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            Thread(target=serve, daemon=True).start()
            url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
            self.assertEqual((await self.fetch(url, method="POST")).body, b"ok")
        self.assertEqual(offers, [[b"http/1.1"], [b"h2", b"http/1.1"]])

    async def test_a_file_that_is_cut_continues_by_range(self):
        def answer(visit):
            if "range" in visit.headers:
                start = int(visit.headers["range"][6:-1])
                rest = b"content-range: bytes %d-399999/400000" % start
                return page(visit.stream, data[start:], tag, rest, status=206)
            first = head(visit.stream, tag, b"content-length: 400000")
            return first + body(visit.stream, data[:300_000], False) + h2.reset(visit.stream, 2)

        data, tag, path = Random(0).randbytes(400_000), b'etag: "1"', Path(self.mktemp()).absolute()
        request = Request(serve_h2(self, answer).url(), meta={"download_to": str(path)})
        await CrawlerRunner(HTTP2).crawl(spider_with(start_requests=lambda spider: [request]))
        self.assertTrue(path.read_bytes() == data)

    async def test_a_505_from_a_server_with_no_http2_is_delivered(self):
        server = serve_raw(self, reply(status=505), trust_authority(self).good)
        handlers = self.handlers()
        for visits in (2, 3):
            self.assertEqual((await handlers.download_request(Request(server.url()))).status, 505)
            self.assertEqual(len(server.visits), visits)

    async def test_certificates_are_checked(self):
        for kind in ("expired", "wrong_name", "self_signed"):
            await self.failure(CertificateError, serve_h2(self, None, kind).url(), HTTP2)

    async def test_a_stopped_download_leaves_the_connection_in_use(self):
        def stop(request):
            if request.url.endswith("/stop"):
                raise exceptions.StopDownload(fail=False)

        server = serve_h2(self, lambda visit: page(visit.stream))
        handlers = self.handlers(HTTP2)
        self.crawler.signals.connect(stop, signals.headers_received)
        stopped = await handlers.download_request(Request(server.url("/stop")))
        whole = await handlers.download_request(Request(server.url()))
        self.assertEqual((stopped.flags, whole.body), (["download_stopped"], b"ok"))
        self.assertEqual(server.connections, 1)


TEXT = "<html><body>rough, but readable</body></html>"
BODY = TEXT.encode()
HTML, LENGTH = b"content-type: text/html", b"content-length: %d" % len(BODY)
GZIPPED = gzip.compress(BODY)


def html(*lines, data=BODY, status=200):
    return lambda visit: page(visit.stream, data, HTML, *lines, status=status)


def coded(coding, data):
    return html(b"content-encoding: " + coding, data=data)


def moved(location, *lines, status=302):
    return html(b"location: " + location, *lines, data=b"", status=status)


def then(start, ending):
    def answer(visit):
        visit.send(start(visit.stream))
        ending(visit)

    return answer


def half(stream):
    return head(stream, b"content-length: 1000") + body(stream, BODY, end=False)


def byte_by_byte(visit):
    for byte in html()(visit):
        visit.send(bytes([byte]))


def drip(visit):
    for _ in range(40):
        visit.send(body(visit.stream, b".", end=False))
        time.sleep(0.02)


class RoughTests(HandlerTestCase):
    """Careless and broken sites, through the whole downloader chain."""

    async def crawl(self, cases, options=None, elsewhere=None):
        """What each case's callback or errback gets. Each case has a connection of its own."""
        results = {}

        def answer(visit):
            name = visit.target[1:]
            return (cases.get(name) or elsewhere or html(status=404))(visit)

        def start_requests(spider):
            for name in cases:
                if "/" not in name:
                    yield Request(
                        serve_h2(self, answer).url(f"/{name}"),
                        lambda response, name=name: results.update({name: response}),
                        errback=lambda failure, name=name: results.update({name: failure.value}),
                        **(options or {}).get(name, {}),
                    )

        trust_authority(self)
        settings = {"DOWNLOAD_MAXSIZE": 200_000, "RETRY_TIMES": 0, **HTTP2}
        await CrawlerRunner(settings).crawl(spider_with(start_requests=start_requests))
        return results

    async def test_untidy_replies_are_read(self):
        def gate(visit):
            if "pass=yes" in visit.headers.get("cookie", ""):
                return html()(visit)
            return moved(b"/cookies", b"set-cookie: =", b"set-cookie: pass=yes")(visit)

        cases = {
            "plain": html(LENGTH),
            "header-100kb": html(b"x-note: " + b"n" * 100_000),
            "non-ascii-value": html(b"x-note: caf\xe9"),
            "odd-names": html("\u2018X-Note\u2019: a".encode(), b"X-Note : b ", b":odd: c", b": d"),
            "hop-by-hop": html(b"connection: close", b"transfer-encoding: chunked"),
            "length-twice": html(LENGTH, LENGTH),
            "length-nonsense": html(b"content-length: many"),
            "interim": lambda v: (
                head(v.stream, status=100) + head(v.stream, status=103) + html()(v)
            ),
            "trailers": lambda v: (
                head(v.stream, HTML)
                + body(v.stream, BODY, end=False)
                + head(v.stream, b"x-sum: 1", status=None, end=True)
            ),
            "padded": lambda v: (
                head(v.stream, HTML, LENGTH)
                + h2.frame(h2.DATA, v.stream, b"\2" + BODY + b"\0\0", 9)
            ),
            "unknown-frame": lambda v: h2.frame(0x42, v.stream, b"?") + html()(v),
            "byte-by-byte": byte_by_byte,
            "reset-when-whole": lambda v: (
                head(v.stream, HTML, LENGTH) + body(v.stream, BODY, False) + h2.reset(v.stream, 0)
            ),
            "raw-deflate": coded(b"deflate", zlib.compress(BODY)[2:-4]),
            "gzip-members": coded(b"gzip", gzip.compress(BODY[:20]) + gzip.compress(BODY[20:])),
            "gzip-junk": coded(b"x-gzip", GZIPPED + b"<!-- 0.02 s -->"),
            "stacked": coded(b"deflate, gzip", gzip.compress(zlib.compress(BODY))),
            "utf-16": html(data=TEXT.encode("utf-16")),
            "location": moved(b"x/../location/caf\xe9 noir"),
            "location/caf%E9%20noir": html(),
            "cookies": gate,
            "429": lambda v: html(b"retry-after: 0", status=200 if v.earlier else 429)(v),
            "closed-on-reuse": moved(b"/closed-on-reuse/end"),
            "closed-on-reuse/end": lambda visit: visit.close() if visit.earlier else html()(visit),
        }
        empty = {
            "204": html(LENGTH, data=b"", status=204),
            "304": html(LENGTH, data=b"", status=304),
            "head": html(LENGTH, data=b""),
        }
        options = {
            "429": {"meta": {"max_retry_times": 1}},
            "head": {"method": "HEAD"},
            "304": {"meta": {"handle_httpstatus_all": True}},
        }
        results = await self.crawl(cases | empty, options)
        self.assertEqual(
            {name: getattr(result, "text", result) for name, result in results.items()},
            {name: TEXT for name in cases if "/" not in name} | dict.fromkeys(empty, ""),
        )
        notes = [results[name].headers["X-Note"] for name in list(cases)[1:4]]
        self.assertEqual(notes, [b"n" * 100_000, b"caf\xe9", b"b"])

    async def test_broken_replies_fail_by_name(self):
        lost, failed = exceptions.ResponseDataLossError, exceptions.DownloadFailedError
        too_large, late = exceptions.DownloadCancelledError, exceptions.DownloadTimeoutError
        unsized = lambda stream: head(stream) + body(stream, BODY, end=False)  # noqa: E731
        more = lambda stream: h2.frame(h2.CONTINUATION, stream, bytes(16_000))  # noqa: E731
        cases = {
            "truncated-body": (then(half, h2.Visit.close), lost),
            "truncated-unsized": (then(unsized, h2.Visit.close), lost),
            "truncated-head": (then(lambda stream: half(stream)[:15], h2.Visit.close), failed),
            "reset-mid-body": (then(half, lambda v: v.send(h2.reset(v.stream, 2))), lost),
            "lengths-disagree": (html(LENGTH, b"content-length: 7"), failed),
            "endless-body": (
                lambda v: head(v.stream) + body(v.stream, bytes(16_000), False) * 50,
                too_large,
            ),
            "huge-head": (html(*[b"x-more: " + b"m" * 4000] * 100), too_large),
            "endless-head": (
                lambda v: h2.frame(h2.HEADERS, v.stream) + more(v.stream) * 99,
                failed,
            ),
            "gzip-bomb": (coded(b"gzip", gzip.compress(bytes(5_000_000))), exceptions.RequestLost),
            "truncated-gzip": (coded(b"gzip", GZIPPED[:30]), lost),
            "slow-drip": (then(head, drip), late),
            "silence": (lambda visit: None, late),
            "not-http2": (lambda visit: b"\xfe nothing like HTTP\r\n\r\n", failed),
            "redirect-loop": (moved(b"/redirect-loop"), exceptions.IgnoreRequest),
            "redirect-to-file": (moved(Path(__file__).as_uri().encode()), exceptions.IgnoreRequest),
            "redirect-to-data": (moved(b"data:text/html,planted"), exceptions.IgnoreRequest),
        }
        brief = {name: {"meta": {"download_timeout": 0.5}} for name in ("slow-drip", "silence")}
        results = await self.crawl({name: answer for name, (answer, _) in cases.items()}, brief)
        wrong = {
            n: results[n] for n, (_, kind) in cases.items() if not isinstance(results[n], kind)
        }
        self.assertEqual(wrong, {})

    async def test_credentials_follow_a_redirect_only_within_their_origin(self):
        def tell(visit):
            return html(data=b"%d" % ("sesame" in repr((visit.headers, visit.body))))(visit)

        away = moved(serve_h2(self, tell, host="127.0.0.2").url().encode(), status=301)
        token = {"headers": {"Authorization": "Bearer sesame"}}
        options = {
            "home": token,
            "token": token | {"dont_filter": True},
            "cookie": {"cookies": {"id": "sesame"}, "dont_filter": True},
            "post": {"method": "POST", "body": "sesame", "dont_filter": True},
        }
        cases = dict.fromkeys(options, away) | {"home": moved(b"/home/end")}
        results = await self.crawl(cases, options, elsewhere=tell)
        self.assertEqual(
            {name: response.text for name, response in results.items()},
            {"home": "1", "token": "0", "cookie": "0", "post": "0"},
        )
