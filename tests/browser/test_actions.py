"""Actions, captured replies, full screenshots, and data that fails."""

import pickle
import struct
import tempfile
import time
from urllib.parse import parse_qsl

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.browser import BrowserActionError
from crawlkit.browser import page as page_module
from crawlkit.browser.options import read_options
from crawlkit.core.outcomes import LOST
from crawlkit.exceptions import DownloadFailedError
from crawlkit.frontier import tagged
from crawlkit.utils.request import fingerprint
from tests.browser.support import BrowserTestCase, page, shown
from tests.support.servers import reply, serve_raw

JSON = b"Content-Type: application/json"
TRICKY = 'a\'); alert("x") </script> \\ \ue007 `${1}` 茶'
FORM = """<form action=/found>
    <input id=q name=q value=old oninput="this.dataset.real = event.isTrusted"
        onchange="real.value = this.dataset.real">
    <textarea name=note></textarea> <input type=date name=day> <input type=hidden id=real name=real>
    <select name=kind><option value=b>Black<option value=g>Green</select>
    <button hidden>No</button> <button name=by onclick="this.value = event.isTrusted">Go</button>
</form>"""
MORE = """const button = document.body.appendChild(document.createElement("button"));
    let number = 0;
    button.append("More");
    button.onclick = async () => {
        button.hidden = true;
        show(await (await fetch("/api?n=" + ++number)).json());
        button.hidden = number == 3;
    };"""
FEED = """let number = 0;
    document.body.style.height = "3000px";
    onscroll = () => number < 3 && setTimeout(() => {
        show(++number);
        document.body.style.height = 3000 * (number + 1) + "px";
    }, 400);"""


class OptionTests(SynchronousTestCase):
    def test_bad_options_are_named(self):
        for options, words in [
            ({"actions": ("click", "a")}, "step 1 must be a tuple"),
            ({"actions": [("click", "a"), ("tap", "a")]}, "step 2 is 'tap'"),
            ({"actions": [("fill", "#q")]}, "('fill', selector, text)"),
            ({"actions": [("fill", "#q", 5)]}, "is a str"),
            ({"actions": [("click", " ")]}, "('click', selector)"),
            ({"actions": [("press", "Return")]}, "Enter"),
            ({"actions": [("scroll_to_end", 0)]}, "rounds"),
            ({"actions": "click"}, "must be a list"),
            ({"capture": "*.json"}, "'capture'"),
            ({"screenshot": "all"}, "'full'"),
        ]:
            error = self.assertRaises((TypeError, ValueError), read_options, options)
            self.assertIn(words, str(error))

    def test_options_tell_requests_apart_and_survive_a_store(self):
        def mark(options):
            return fingerprint(Request("http://shop.test/", meta={"browser": options}))

        kinds = [{"actions": [("fill", "#q", text), ["press", "Enter"]]} for text in "ab"]
        kinds += [{"capture": "/api"}, {"screenshot": True}, {"screenshot": "full"}, True]
        self.assertEqual(len(set(map(mark, kinds))), len(kinds))
        for options in kinds:
            for stored in pickle.loads(pickle.dumps(options)), tagged.loads(tagged.dumps(options)):
                self.assertEqual(mark(stored), mark(options))
                self.assertEqual(read_options(stored), read_options(options))


class ActionTests(BrowserTestCase):
    def setUp(self):
        super().setUp()
        self.patch(page_module, "SECOND_CHANCE", 0.8)

    async def test_a_form_is_filled_by_real_events_and_failures_name_their_step(self):
        def answer(visit):
            return reply(FORM.encode() if visit.target == "/" else b"<li>found")

        site = serve_raw(self, answer)
        await self.open(BROWSER_ACTION_TIMEOUT=0.2)
        await self.error(ValueError, site.url(), {"actions": [("tap", "a")]})
        self.assertEqual((self.stat("browser/started"), site.visits), (None, []))

        actions = [
            ("fill", "#q", TRICKY),
            ("fill", "textarea", "a\nb"),
            ("select", "select", "Green"),
        ]
        actions += [("fill", "[name=day]", "2024-02-03"), ("click", "button"), ("wait_for", "li")]
        response = await self.get(site.url(), {"actions": actions})
        self.assertEqual(
            dict(parse_qsl(response.url.partition("?")[2])),
            {"q": TRICKY, "note": "a\r\nb", "day": "2024-02-03", "kind": "g"}
            | {"real": "true", "by": "true"},
        )
        actions = [("fill", "#q", ""), ("press", "t"), ("press", "#q", "Enter")]
        self.assertIn("?q=t&", (await self.get(site.url(), {"actions": actions})).url)

        for action, words in [
            (("click", "#none"), "step 2 of the actions (click '#none') failed: nothing matches"),
            (("fill", "form", "secret"), "(fill 'form') failed: the element takes no text"),
            (("wait_for", "a["), "not a CSS selector"),
        ]:
            options = {"actions": [("wait_for", "#q"), action]}
            message = await self.error(BrowserActionError, site.url(), options)
            self.assertIn(words, message)
            self.assertNotIn("secret", message)
        self.assertEqual(self.stat("browser/started"), 1)

    async def test_pages_are_read_to_their_end_and_the_cache_keeps_what_was_captured(self):
        def answer(visit):
            if visit.target.startswith("/api"):
                time.sleep(0.3)
                return reply(visit.target[-1].encode(), JSON)
            return page(MORE if visit.target == "/more" else FEED)

        site, cache = serve_raw(self, answer), tempfile.TemporaryDirectory()
        self.addCleanup(cache.cleanup)
        await self.open(HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=cache.name)
        options = {"actions": [("click_until_gone", "button")], "capture": r"/api\?"}
        for is_cached in False, True:
            response = await self.get(site.url("/more"), options)
            self.assertEqual("cached" in response.flags, is_cached)
            self.assertEqual(shown(response), ["1", "2", "3"])
            self.assertEqual([each.json() for each in response.captured], [1, 2, 3])
            self.assertEqual(response.captured[0].request.url, site.url("/api?n=1"))
        response = await self.get(
            site.url("/more"), {"actions": [("click_until_gone", "button", 1)]}
        )
        self.assertEqual((shown(response), response.captured), (["1"], []))

        options = {"actions": [("scroll_to_end",)], "screenshot": "full"}
        response = await self.get(site.url("/feed"), options)
        self.assertEqual(shown(response), ["1", "2", "3"])
        self.assertGreaterEqual(struct.unpack(">I", response.screenshot[20:24])[0], 12000)

        self.patch(page_module, "MAX_ROUNDS", 1)
        options = {"actions": [("scroll_to_end",)]}
        self.assertIn("no end", await self.error(BrowserActionError, site.url("/feed"), options))

    async def test_a_page_whose_own_data_fails_is_retried_and_then_lost(self):
        tracker = serve_raw(self, reply(status=503), host="127.0.0.2")
        statuses = [429, 200]
        load = "fetch('%s').then(r => r.text()).then(show);"
        site = serve_raw(
            self,
            {
                "/flaky": page(load % "/second" + f"fetch('{tracker.url()}');"),
                "/second": lambda visit: reply(b"tea", b"Retry-After: 0", status=statuses.pop(0)),
                "/down": page(load % "/error"),
                "/error": reply(status=500),
                "/cut": page(load % "/reset"),
                "/reset": lambda visit: visit.reset(),
            },
        )
        await self.open(RETRY_TIMES=1)
        response = await self.get(site.url("/flaky"))
        self.assertEqual((response.status, shown(response)), (200, ["tea"]))
        self.assertEqual((len(tracker.visits), self.stat("browser/data_failed")), (2, 1))

        once = {"dont_retry": True}
        self.assertEqual((await self.get(site.url("/down"), {"wait_for": "li"}, once)).status, 500)
        self.assertEqual((await self.get(site.url("/down"), {"may_fail": "/error"})).status, 200)
        await self.error(DownloadFailedError, site.url("/cut"), meta=once)

        self.crawler.engine.crawl(Request(site.url("/down"), meta={"browser": True}))
        await self.close()
        self.assertEqual(self.crawler.outcomes.by_reason(LOST), {("request", "HTTP 500"): 1})
