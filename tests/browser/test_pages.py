"""What comes back from the browser."""

import gzip
import tempfile
import threading
import time

from twisted.internet.defer import Deferred, gatherResults

from crawlkit import Request
from crawlkit.browser import BrowserResponse, BrowserScriptError
from crawlkit.browser import page as page_module
from crawlkit.exceptions import IgnoreRequest
from crawlkit.http import HtmlResponse
from tests.browser.support import BrowserTestCase, page, redirect, shown
from tests.support.servers import reply, serve_raw


class RenderingTests(BrowserTestCase):
    async def test_scripts_run_and_the_reply_stays_real(self):
        source = "<p>café</p><script src=/app.js></script>"
        script = b"fetch('/data').then(r => r.text()).then(t => document.body.append(t, '\\ud800'))"
        packed = b"Content-Encoding: gzip"
        site = serve_raw(
            self,
            {
                "/old": redirect("/new"),
                "/new": reply(gzip.compress(source.encode()), packed, b"X-Tea: assam", status=201),
                "/app.js": reply(gzip.compress(script), packed, b"Content-Type: text/javascript"),
                "/data": reply(b"fetched"),
                "/latin": reply(
                    b"<meta charset=latin1><p>caf\xe9<script>document.write(1)</script>"
                ),
                "/gone": page("show('no ' + 'tea')", status=404),
                "/json": reply(b'{"a": 1}', b"Content-Type: application/json"),
                "/post": lambda visit: page(f"show('{visit.method} {visit.body.decode()}')"),
                "/asks": page("setInterval(alert, 10); show(confirm('Tea?'))"),
                "/dated": page("Array.prototype.toJSON = () => 1; show('dated')"),
                "/reopened": page(
                    "onload = () => setTimeout(() => document.write('<output>anew</output>'))"
                ),
                "/later": reply(b"<meta http-equiv=refresh content='60;url=/json'>"),
                "/app": page("show(location.hash); history.pushState(null, '', '/route')"),
            },
        )
        await self.open()

        response = await self.get(site.url("/old"))
        self.assertIsInstance(response, HtmlResponse)
        self.assertEqual((response.url, response.status), (site.url("/new"), 201))
        self.assertEqual(response.css("body ::text").getall(), ["café", "fetched\ufffd"])
        self.assertEqual(response.headers["X-Tea"], b"assam")
        self.assertNotIn("Content-Encoding", response.headers)
        self.assertEqual((response.flags, str(response.ip_address)), (["browser"], "127.0.0.1"))
        self.assertEqual(response.meta["redirect_urls"], [site.url("/old")])
        self.assertEqual([v.target for v in site.visits], ["/old", "/new", "/app.js", "/data"])

        response = await self.get(site.url("/latin"))
        self.assertEqual(response.xpath("//p/text()").getall(), ["café", "1"])

        response = await self.get(site.url("/gone"), {"wait_for": "#never", "script": "throw 1"})
        self.assertEqual((response.status, shown(response)), (404, ["no tea"]))

        response = await self.get(site.url("/json"))
        self.assertEqual((response.json(), response.flags), ({"a": 1}, []))

        response = await self.get(site.url("/post"), method="POST", body="q=1")
        self.assertEqual(shown(response), ["POST q=1"])

        for path, text in [("/asks", "true"), ("/dated", "dated"), ("/reopened", "anew")]:
            self.assertEqual(shown(await self.get(site.url(path))), [text])
        self.assertEqual((await self.get(site.url("/later"))).url, site.url("/later"))

        response = await self.get(site.url("/app#/teas"))
        self.assertEqual((response.url, shown(response)), (site.url("/route"), ["#/teas"]))
        self.assertEqual(self.stat("browser/started"), 1)

    async def test_options(self):
        late = "setTimeout(() => { show('late'); document.body.title = `a'\"b` }, 800)"
        site = serve_raw(
            self,
            {
                "/late": page(late),
                "/": page("", b"Content-Security-Policy: script-src 'none'"),
                "/next": page("show('next')"),
            },
        )
        await self.open()

        response = await self.get(site.url("/late"), {"wait_for": '[title="a\'\\"b"]'})
        self.assertEqual((shown(response), response.screenshot), (["late"], None))

        script = "document.body.append(await Promise.resolve('100%')); return {n: [1]} // done"
        response = await self.get(site.url(), {"script": script, "screenshot": True})
        self.assertEqual(response.xpath("//body/text()").get(), "100%")
        self.assertEqual(response.script_result, {"n": [1]})
        self.assertEqual(response.screenshot[:4], b"\x89PNG")

        response = await self.get(site.url(), {"script": "location = '/next'"})
        self.assertEqual((response.url, shown(response)), (site.url("/next"), ["next"]))

        for options, words in [
            ({"wait_for": "p'); alert('"}, "not a CSS selector"),
            ({"script": "throw new Error('no tea')"}, "no tea"),
            ({"script": "return ("}, "SyntaxError"),
            ({"script": "return window"}, "script failed"),
        ]:
            self.assertIn(words, await self.error(BrowserScriptError, site.url(), options))
        self.assertEqual(self.stat("browser/started"), 1)

    async def test_a_page_that_moves_on(self):
        form = b"<form method=post action=/post><input name=q value=1></form>"
        site = serve_raw(
            self,
            {
                "/script": page("location = '/hop'", b"X-Page: first"),
                "/hop": redirect("/end"),
                "/end": page("show('end')", b"X-Page: last", status=403),
                "/refresh": reply(b"<meta http-equiv=refresh content='0;url=/end'>"),
                "/form": reply(form + b"<script>document.forms[0].submit()</script>"),
                "/post": lambda visit: reply(visit.body, b"Content-Type: text/plain"),
                "/stays": page("show('stayed'); location = '/nothing'"),
                "/nothing": reply(b"", status=204),
                "/loop": page("location.reload()"),
                "/away": page("location = `http://localhost:${location.port}/end`"),
                "/sly": page("location = '/private'"),
                "/robots.txt": reply(b"User-agent: *\nDisallow: /private"),
            },
        )
        await self.open(
            ["127.0.0.1"], REDIRECT_MAX_TIMES=3, ROBOTSTXT_OBEY=True, CONCURRENT_REQUESTS=1
        )

        for path in ("/script", "/refresh"):
            response = await self.get(site.url(path))
            self.assertEqual((response.url, response.status), (site.url("/end"), 403))
            self.assertEqual((shown(response), response.headers["X-Page"]), (["end"], b"last"))

        response = await self.get(site.url("/form"))
        self.assertEqual((response.url, response.body), (site.url("/post"), b"q=1"))
        self.assertEqual(shown(await self.get(site.url("/stays"))), ["stayed"])

        response = await self.get(site.url("/script"), meta={"dont_redirect": True})
        self.assertEqual(response.url, site.url("/script"))

        del site.visits[:]
        self.assertIn("REDIRECT_MAX_TIMES", await self.error(IgnoreRequest, site.url("/loop")))
        self.assertIn("offsite", await self.error(IgnoreRequest, site.url("/away")))
        self.assertIn("robots.txt", await self.error(IgnoreRequest, site.url("/sly")))
        self.assertEqual([v.target for v in site.visits], [*["/loop"] * 4, "/away", "/sly"])

    async def test_a_page_that_never_settles_is_taken_as_it_is(self):
        site = serve_raw(self, {"/": page("show('here'); fetch('/poll')"), "/poll": lambda _: None})
        self.patch(page_module, "MAX_SETTLING", 0.5)
        await self.open()
        self.assertEqual(shown(await self.get(site.url())), ["here"])
        self.assertEqual(self.stat("browser/unsettled"), 1)

    async def test_the_cache_keeps_rendered_and_plain_pages_apart(self):
        site = serve_raw(self, page("show('rendered')"))
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        await self.open(HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=folder.name)
        options = {"script": "return 7", "screenshot": True}
        for _ in range(2):
            self.assertEqual(shown(await self.get(site.url(), None)), [])
            response = await self.get(site.url(), options)
            self.assertIsInstance(response, BrowserResponse)
            self.assertEqual((shown(response), response.script_result), (["rendered"], 7))
            self.assertEqual(response.screenshot[:4], b"\x89PNG")
        self.assertEqual((len(site.visits), self.stat("browser/pages")), (2, 1))


class FlowTests(BrowserTestCase):
    async def test_plain_requests_flow_while_pages_render_side_by_side(self):
        both_open, plain_done = threading.Barrier(3, timeout=60), threading.Event()

        def gate(visit):
            both_open.wait()
            plain_done.wait(60)
            return reply(b"open")

        def plain(visit):
            both_open.wait()
            return reply(b"plain")

        waits = page("fetch('/gate').then(r => r.text()).then(show)")
        site = serve_raw(self, {"/": waits, "/gate": gate, "/plain": plain})
        await self.open(BROWSER_POOL_SIZE=2)
        pages = [self.get(site.url(), {"wait_for": "output"}) for _ in range(2)]
        self.assertEqual((await self.get(site.url("/plain"), None)).text, "plain")
        self.assertEqual(self.stat("browser/pages"), None)
        plain_done.set()
        self.assertEqual([shown(page) for page in await gatherResults(pages)], [["open"]] * 2)

    async def test_plain_requests_pass_a_long_queue_of_pages(self):
        plain_done, rendered = threading.Event(), []

        def answer(visit):
            if visit.target == "/gate":
                plain_done.wait(60)
            return page("fetch('/gate').then(() => show('open'))")

        site = serve_raw(self, answer)
        await self.open(CONCURRENT_REQUESTS=2)
        ends = [Deferred() for _ in range(8)]
        for number, end in enumerate(ends):
            meta = {"browser": {"wait_for": "output"}}
            self.crawler.engine.crawl(Request(site.url(f"/{number}"), end.callback, meta=meta))
            end.addCallback(rendered.append)
        plain = Deferred()
        self.crawler.engine.crawl(Request(site.url("/plain"), plain.callback, priority=-1))
        await plain
        self.assertEqual(rendered, [])
        plain_done.set()
        await gatherResults(ends)
        self.assertEqual([shown(response) for response in rendered], [["open"]] * 8)

    async def test_the_delay_holds_for_where_a_page_goes_next(self):
        times = []

        def answer(visit):
            times.append(time.monotonic())
            return page("location = '/next'" if visit.target == "/" else "")

        site = serve_raw(self, answer)
        await self.open(DOWNLOAD_DELAY=1, RANDOMIZE_DOWNLOAD_DELAY=False)
        await self.get(site.url("/warm"))
        began = time.monotonic()
        await gatherResults([self.get(site.url()), self.get(site.url("/other"))])
        self.assertEqual(len(times), 4)
        self.assertGreater(times[-1] - began, 1.99)
