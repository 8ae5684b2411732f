"""scrapy-playwright, with the Chromium that is on PATH."""

from tests.plugins.support import PluginTestCase, names
from tests.support import require_program
from tests.support.servers import reply

HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SCRIPTED_PAGE = b"""<button>Today's tea</button>
<script>
document.querySelector("button").onclick = async () => {
    document.body.innerHTML = await (await fetch("/offer")).text();
};
</script>"""


class PlaywrightTests(PluginTestCase):
    def setUp(self):
        super().setUp()
        self.pages["/"] = reply(SCRIPTED_PAGE)
        self.pages["/offer"] = reply(b'<h1>matcha</h1><a href="/teas/assam">More</a>')
        self.settings = {
            "SPIDER_MODULES": ["tests.plugins.spiders.browsing"],
            "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
            "TWISTED_REACTOR": "twisted.internet.asyncioreactor.AsyncioSelectorReactor",
            "PLAYWRIGHT_LAUNCH_OPTIONS": {
                "executable_path": require_program("chromium"),
                "args": CHROMIUM_FLAGS,
            },
        }

    def test_marked_requests_use_the_browser_and_others_do_not(self):
        crawl = self.crawl("click")
        self.assertEqual(
            crawl.items,
            [{"name": "matcha", "flags": ["playwright"]}, {"name": "assam", "flags": []}],
        )
        self.assertEqual(crawl.stats["playwright/page_count"], 1)
        self.assertEqual(crawl.stats["playwright/request_count/resource_type/fetch"], 1)
        self.assertIn("Closing browser", crawl.log)

    def test_a_callback_drives_the_page(self):
        crawl = self.crawl("page", USER_AGENT="teabot")
        self.assertEqual(names(crawl.items), ["matcha"])
        self.assertEqual(self.site.visits[0].headers["user-agent"], "teabot")
