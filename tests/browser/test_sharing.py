"""What the browser shares with plain requests, and what it must keep to itself."""

import socket
import tempfile
from pathlib import Path

from crawlkit.exceptions import UnsupportedURLSchemeError
from crawlkit.net.errors import CertificateError, ResponseTooLargeError
from crawlkit.testing.site import MemoryHandler, Page
from tests.browser.support import BrowserTestCase, page, redirect, shown
from tests.support.servers import reply, serve_raw, tinyproxy, trust_authority


def echo(visit):
    return reply(visit.headers.get("cookie", "").encode(), b"Content-Type: text/plain")


def names(header):
    return sorted(filter(None, header.split("; ")))


class CookieTests(BrowserTestCase):
    async def test_cookies_go_both_ways_within_their_jar(self):
        cookies = (b"old=1", b"doomed=1", b"secret=1; HttpOnly", b"deep=1; Path=/api", b"\x01=1")
        changes = """
            show(document.cookie + "|" + localStorage.length);
            localStorage.mark = 1;
            document.cookie = "old=2";
            document.cookie = "fresh=2; max-age=600";
            document.cookie = "doomed=; max-age=0";
            fetch("/api/echo").then(r => r.text()).then(show);
        """
        site = serve_raw(
            self,
            {
                "/login": reply(b"", *(b"Set-Cookie: " + cookie for cookie in cookies)),
                "/": page(changes, b"Set-Cookie: fresh=1"),
                "/look": page("show(document.cookie + '|' + localStorage.length)"),
                "/echo": echo,
                "/api/echo": echo,
            },
        )
        await self.open()
        ann = {"cookiejar": "ann"}
        await self.get(site.url("/login"), None, ann)

        def plain(text):
            return [name for name in names(text) if name[0].isalpha()]

        seen, fetched = shown(await self.get(site.url(), meta=ann))
        self.assertEqual(plain(seen.removesuffix("|0")), ["doomed=1", "fresh=1", "old=1"])
        self.assertEqual(plain(fetched), ["deep=1", "fresh=2", "old=2", "secret=1"])
        after = await self.get(site.url("/echo"), None, ann)
        self.assertEqual(plain(after.text), ["fresh=2", "old=2", "secret=1"])

        for meta in ({}, {"cookiejar": "bob"}, {**ann, "dont_merge_cookies": True}):
            self.assertEqual(shown(await self.get(site.url("/look"), meta=meta)), ["|0"])
        response = await self.get(site.url("/look"), cookies={"a": 1}, headers={"Cookie": "b=2"})
        self.assertEqual(names(shown(response)[0].removesuffix("|0")), ["a=1", "b=2"])
        self.assertEqual((await self.get(site.url("/echo"), None)).text, "a=1")
        self.assertEqual(self.stat("browser/started"), 1)

    async def test_another_site_gets_its_cookies_only_when_the_tab_goes_there(self):
        site = serve_raw(
            self,
            {
                "/login": reply(b"", b"Set-Cookie: there=1"),
                "/": page(
                    """const there = `http://localhost:${location.port}`;
                    fetch(there + "/part", {mode: "no-cors", credentials: "include"})
                        .then(() => location = there + "/arrive")""",
                    b"Set-Cookie: here=1",
                ),
                "/part": echo,
                "/arrive": page("show(document.cookie)", b"Set-Cookie: arrived=1"),
                "/echo": echo,
            },
        )
        await self.open()
        await self.get(site.url("/login", "localhost"), None)
        response = await self.get(site.url(), {"wait_for": "output"})
        self.assertEqual(names(shown(response)[0]), ["arrived=1", "there=1"])
        sent = {visit.target: visit.headers.get("cookie") for visit in site.visits}
        self.assertEqual((sent["/part"], sent["/arrive"]), (None, "there=1"))
        self.assertEqual((await self.get(site.url("/echo"), None)).text, "here=1")
        there = await self.get(site.url("/echo", "localhost"), None)
        self.assertEqual(names(there.text), ["arrived=1", "there=1"])

    async def test_cookies_of_subdomains_on_a_site_in_memory(self):
        sent = {}

        def answer(request):
            sent[request.url] = names((request.headers.get("Cookie") or b"").decode())
            if request.url == "http://shop.example/login":
                return Page(headers={"Set-Cookie": ["wide=1; Domain=shop.example", "apex=1"]})
            if request.url == "http://www.shop.example/":
                return """<script>document.cookie = "wide=2; domain=shop.example";
                    document.cookie;  // Reading waits until the write has been stored.
                    new Image().src = "http://api.shop.example/part"</script>"""
            return Page(headers={"Set-Cookie": "api=1"})

        handlers = dict.fromkeys(["http", "https"], lambda: MemoryHandler(self.crawler, [answer]))
        await self.open(DOWNLOAD_HANDLERS=handlers)
        await self.get("http://shop.example/login", None)
        response = await self.get("http://www.shop.example/")
        self.assertEqual(response.url, "http://www.shop.example/")
        await self.get("http://api.shop.example/after", None)
        self.assertEqual(sent["http://api.shop.example/part"], ["wide=2"])
        self.assertEqual(sent["http://api.shop.example/after"], ["api=1", "wide=2"])


class NetworkTests(BrowserTestCase):
    async def test_the_user_agent_goes_everywhere_and_credentials_stay_at_home(self):
        other = serve_raw(self, page("show(navigator.userAgent)"))
        script = f"""
            Promise.all(["/api", "/bounce", "{other.url("/part")}"].map(
                url => fetch(url, {{mode: "no-cors"}})
            )).then(() => location = "{other.url("/next")}")
        """
        site = serve_raw(self, {"/": page(script), "/bounce": redirect(other.url("/bounced"))})
        await self.open(USER_AGENT="teabot/1")
        secrets = {"Authorization": "Bearer 1", "X-Shop": "2"}
        response = await self.get(site.url(), {"wait_for": "output"}, headers=secrets)
        self.assertEqual(shown(response), ["teabot/1"])

        def sent(server):
            wanted = ("user-agent", "authorization", "x-shop")
            return {v.target: [v.headers.get(name) for name in wanted] for v in server.visits}

        at_home, away = ["teabot/1", "Bearer 1", "2"], ["teabot/1", None, None]
        self.assertEqual(sent(site), dict.fromkeys(["/", "/api", "/bounce"], at_home))
        self.assertEqual(sent(other), dict.fromkeys(["/part", "/bounced", "/next"], away))

    async def test_everything_takes_the_proxy_and_nothing_goes_round_it(self):
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        self.addCleanup(datagrams.close)
        datagrams.bind(("127.0.0.1", 0))
        datagrams.setblocking(False)
        direct = serve_raw(self, reply())
        script = f"""
            const peer = new RTCPeerConnection(
                {{iceServers: [{{urls: "stun:127.0.0.1:{datagrams.getsockname()[1]}"}}]}});
            peer.createDataChannel("");
            peer.setLocalDescription();
            Promise.all([
                new Promise(done => new WebSocket("ws://127.0.0.1:{direct.port}").onclose = done),
                new Promise(done => new Worker("/worker.js").onmessage = done),
                new Promise(done => onmessage = done),
            ]).then(() => location = "/next");
            document.write(`<link rel=preconnect href="{direct.url()}">
                <iframe src="http://localhost:${{location.port}}/frame"></iframe>`);
        """
        site = serve_raw(
            self,
            {
                "/": page(script),
                "/worker.js": reply(
                    b"fetch('/work').then(() => postMessage(1))", b"Content-Type: text/javascript"
                ),
                "/frame": page("fetch('/framed').then(() => parent.postMessage(1, '*'))"),
                "/next": page("show('done')"),
                # After an empty reply, tinyproxy would pass the next request on unread.
                "/work": reply(),
                "/framed": reply(),
            },
        )
        proxy = tinyproxy(self, "ann", "tea").replace("//", "//ann:tea@")
        await self.open(["127.0.0.1", "localhost"])
        await self.get(site.url(), {"wait_for": "output"}, {"proxy": proxy})
        self.assertEqual(
            sorted(visit.target for visit in site.visits),
            ["/", "/frame", "/framed", "/next", "/work", "/worker.js"],
        )
        for visit in site.visits:
            self.assertIn("tinyproxy", visit.headers["via"])
            self.assertNotIn("proxy-authorization", visit.headers)
        self.assertEqual(direct.connections, 0)
        self.assertRaises(BlockingIOError, datagrams.recv, 1)

    async def test_a_closed_page_cannot_send_as_the_next_one(self):
        chatter = """
            const send = () => fetch("/first", {keepalive: true});
            setInterval(send, 1);
            onpagehide = send;
            show("up");
        """
        site = serve_raw(self, {"/": page(chatter), "/quiet": page()})
        await self.open()
        first = self.get(site.url(), {"wait_for": "output"})
        second = self.get(site.url("/quiet"), headers={"Authorization": "second"})
        await first
        await second
        signed = {visit.target for visit in site.visits if "authorization" in visit.headers}
        self.assertEqual(signed, {"/quiet"})

    async def test_certificates_are_judged_as_for_plain_requests(self):
        certificates = trust_authority(self)
        bad = serve_raw(self, page("show('unchecked')"), certificates.self_signed)
        fetches = f"""fetch("{bad.url()}", {{mode: "no-cors"}})
            .then(() => "taken", () => "refused").then(result => show(result + isSecureContext))"""
        pages = {"/": page(fetches), "/on": page(f"location = '{bad.url()}'")}
        good = serve_raw(self, pages, certificates.good)
        await self.open()
        with self.assertLogs("crawlkit.browser", "WARNING") as logs:
            self.assertEqual(shown(await self.get(good.url())), ["refusedtrue"])
        self.assertIn("self-signed", logs.output[0])
        await self.error(CertificateError, bad.url())
        await self.error(CertificateError, good.url("/on"))
        self.assertEqual(bad.visits, [])
        response = await self.get(good.url("/on"), meta={"download_verify_certificates": False})
        self.assertEqual(shown(response), ["unchecked"])

    async def test_only_http_and_https_are_opened(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        secret = Path(folder.name, "secret.html")
        secret.write_text("<output>secret</output>")
        local = secret.as_uri()
        site = serve_raw(
            self,
            {
                "/script": page(f"show('stayed'); location = '{local}'"),
                "/fetch": page(f"fetch('{local}').then(r => r.text(), () => 'refused').then(show)"),
                "/hop": page("location = '/redirect'"),
                "/redirect": redirect(local),
                "/blank": page("location = 'about:blank'"),
            },
        )
        await self.open()
        await self.error(UnsupportedURLSchemeError, local)
        self.assertEqual(shown(await self.get(site.url("/script"))), ["stayed"])
        self.assertEqual(shown(await self.get(site.url("/fetch"))), ["refused"])
        response = await self.get(site.url("/redirect"))
        self.assertEqual((response.status, response.body), (302, b""))
        for path in ("/hop", "/blank"):
            await self.error(UnsupportedURLSchemeError, site.url(path))

    async def test_the_size_limit_holds_for_the_page_its_parts_and_what_it_grows_to(self):
        site = serve_raw(
            self,
            {
                "/big": reply(b"x" * 3000),
                "/part": page("fetch('/big').then(() => 'taken', () => 'refused').then(show)"),
                "/grows": page("show('é'.repeat(1000))"),
            },
        )
        await self.open(DOWNLOAD_MAXSIZE=2000)
        for path in ("/big", "/grows"):
            message = await self.error(ResponseTooLargeError, site.url(path))
            self.assertIn("DOWNLOAD_MAXSIZE", message)
        self.assertEqual(shown(await self.get(site.url("/part"))), ["refused"])
