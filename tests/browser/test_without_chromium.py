"""What needs no browser: who is picked, options, identity, and the rules of a page's downloads."""

import os
from ipaddress import ip_address
from unittest import mock

from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.internet.testing import MemoryReactorClock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.browser.options import read_options
from crawlkit.browser.programs import Programs, find_programs, ways_to_start
from crawlkit.browser.relay import FILES_PER_HOST, Relay
from crawlkit.browser.renderer import Pool
from crawlkit.downloadermiddlewares.browser import BrowserMiddleware
from crawlkit.exceptions import SetupError, UnsafeRequestError, UnsupportedURLSchemeError
from crawlkit.http import HtmlResponse
from crawlkit.settings import Settings
from crawlkit.testing import run_crawl
from crawlkit.utils.request import fingerprint
from crawlkit.utils.test import get_crawler
from tests.browser.support import Waiting, require_browser
from tests.support import require_module, run_python

URL = "http://shop.example/"


class Both(Spider):
    name = "both"

    def start_requests(self):
        return [Request(url, meta={"browser": wanted}) for url, wanted in self.wanted]

    def parse(self, response):
        yield {"url": response.url, "flags": response.flags}


class ChoiceTests(SynchronousTestCase):
    def test_other_crawls_import_neither_selenium_nor_the_renderer(self):
        done = run_python("""
            import sys, crawlkit
            from crawlkit.crawler import CrawlerProcess

            class Plain(crawlkit.Spider):
                name = "plain"
                start_urls = ["data:,tea"]

                def parse(self, response):
                    print(response.text)

            process = CrawlerProcess()
            process.crawl(Plain)
            process.start()
            print(*sys.modules)
        """)
        words = set(done.stdout.split())
        self.assertLessEqual({"tea", "crawlkit.downloadermiddlewares.browser"}, words)
        self.assertEqual(words & {"selenium", "websocket", "crawlkit.browser.renderer"}, set())

    def test_a_projects_own_use_of_the_key_is_left_alone(self):
        middleware = BrowserMiddleware(None)
        for value in (None, False, "firefox", 1, object()):
            request = Request(URL, meta={"browser": value})
            self.assertIsNone(middleware.process_request(request))
            self.assertEqual(fingerprint(request), fingerprint(Request(URL)))

    def test_the_duplicate_filter_tells_rendered_pages_apart(self):
        wanted = [
            *((URL, value) for value in (False, True, {}, {"screenshot": False})),
            (URL, {"wait_for": "p"}),
            *((URL + fragment, True) for fragment in ("#top", "#/teas", "#/teas")),
        ]
        for version in ("2.6", "2.7"):
            settings = {"REQUEST_FINGERPRINTER_IMPLEMENTATION": version}
            crawl = run_crawl(Both, {URL: "<p>"}, settings, wanted=wanted)
            flags = sorted(item["flags"] for item in crawl.items)
            self.assertEqual(flags, [[], *[["browser"]] * 3])

    def test_a_rendered_page_is_not_sent_on_by_its_meta_tags(self):
        for tag in ("http-equiv=refresh content='5;url=/next'", 'name="fragment" content="!"'):
            site, settings = {URL: f"<meta {tag}>"}, {"AJAXCRAWL_ENABLED": True}
            crawl = run_crawl(Both, site, settings, wanted=[(URL, True)])
            self.assertEqual(crawl.items, [{"url": URL, "flags": ["browser"]}])

    def test_a_wrong_option_is_named(self):
        with self.assertRaisesRegex(ValueError, "'wait', only wait_for, script"):
            read_options({"wait": "p"})
        with self.assertRaisesRegex(ValueError, "'screenshot'.* True or 'full', not 'page.png'"):
            read_options({"screenshot": "page.png"})


class SettingTests(SynchronousTestCase):
    def test_a_missing_selenium_is_named(self):
        absent = mock.patch.dict("sys.modules", selenium=None)
        with absent, self.assertRaisesRegex(SetupError, "pip install selenium"):
            find_programs(Settings())

    def test_a_missing_browser_is_named(self):
        require_module("selenium")
        absent = mock.patch("shutil.which", return_value=None)
        with absent, self.assertRaisesRegex(SetupError, "Chromium.*apt install.*BROWSER_PATH"):
            find_programs(Settings())

    def test_only_root_may_go_without_the_sandbox(self):
        programs = Programs("chromium", "chromedriver", [])
        with mock.patch("os.geteuid", return_value=1000):
            self.assertEqual(ways_to_start(programs), [(programs, None)])
        with mock.patch("os.geteuid", return_value=0):
            ways = [
                (bool(p.owner), p.arguments, bool(fault)) for p, fault in ways_to_start(programs)
            ]
        bare = ["--no-sandbox"]
        self.assertEqual(ways, [(True, [], False), (True, bare, True), (False, bare, True)])

    def test_arguments_as_a_list_or_as_a_command_line(self):
        require_browser()
        wanted = ["--window-size=400,300", "--lang=de"]
        for given in (wanted, " ".join(wanted), '["--window-size=400,300", "--lang=de"]'):
            programs = find_programs(Settings({"BROWSER_ARGUMENTS": given}))
            self.assertEqual(programs.arguments[-2:], wanted)

    def test_an_empty_pool_is_refused(self):
        with self.assertRaisesRegex(SetupError, "BROWSER_POOL_SIZE"):
            Pool(get_crawler(settings_dict={"BROWSER_POOL_SIZE": 0}, reactor=Clock()))


class FakeResolver:
    def __init__(self, *args, **kwargs):
        pass

    def getHostByName(self, name):
        return "10.0.0.7" if name == "intranet.example" else "93.184.216.34"


class RelayTests(SynchronousTestCase):
    """On a reactor in memory, which only notes where it was asked to connect."""

    def relay(self, address="93.184.216.34", environment=(), **settings):
        patch = mock.patch.dict(os.environ, environment, clear=True)
        patch.start()
        self.addCleanup(patch.stop)
        self.reactor = MemoryReactorClock()
        settings = {"DNS_RESOLVER": FakeResolver, **settings}
        crawler = get_crawler(Waiting, settings, reactor=self.reactor)
        crawler.crawl(began=Deferred(), released=Deferred())
        request = Request(URL)
        document = HtmlResponse(URL, request=request, ip_address=ip_address(address))
        services = crawler.get_downloader_middleware(BrowserMiddleware)._renderer._services
        return Relay(crawler, services, request, document)

    def ask(self, relay, url, for_tab=False):
        asked = {"url": url, "method": "GET", "headers": {}}
        outcome = Deferred.fromCoroutine(
            relay.navigate(asked) if for_tab else relay.fetch(asked, False)
        )
        self.reactor.advance(0)
        return outcome

    def dialled(self):
        return [client[0] for client in self.reactor.tcpClients]

    def test_a_public_page_cannot_reach_a_private_address(self):
        relay = self.relay()
        for url in ("http://intranet.example/", "http://10.0.0.7/", "http://[::1]/"):
            for for_tab in (False, True):
                self.failureResultOf(self.ask(relay, url, for_tab), UnsafeRequestError)
        self.ask(relay, "http://cdn.example/")
        self.assertEqual(self.dialled(), ["93.184.216.34"])

    def test_a_private_page_can_and_so_can_any_with_the_setting(self):
        for arguments in ({"address": "10.0.0.1"}, {"DOWNLOAD_ALLOW_PRIVATE_ADDRESSES": True}):
            self.ask(self.relay(**arguments), "http://intranet.example/")
            self.assertEqual(self.dialled(), ["10.0.0.7"])

    def test_a_public_frame_takes_that_trust_away(self):
        relay = self.relay("10.0.0.1")
        frame = HtmlResponse("http://ads.example/", ip_address=ip_address("93.184.216.34"))
        with mock.patch.object(relay._engine.downloader.handlers, "download_request") as download:
            download.return_value = frame
            asked = {"url": frame.url, "method": "GET", "headers": {}}
            self.successResultOf(relay.fetch(asked, True))
        self.failureResultOf(self.ask(relay, "http://intranet.example/"), UnsafeRequestError)

    def test_no_other_scheme_is_fetched(self):
        outcome = self.ask(self.relay("10.0.0.1"), "file:///page.html")
        self.failureResultOf(outcome, UnsupportedURLSchemeError)

    def test_the_environment_chooses_a_proxy_for_each_part(self):
        proxies = {"http_proxy": "http://192.0.2.9:3128", "no_proxy": "shop.example"}
        relay = self.relay(environment=proxies)
        self.ask(relay, "http://cdn.example/app.js")
        self.ask(relay, "http://shop.example/app.js")
        self.assertEqual(self.dialled(), ["192.0.2.9", "93.184.216.34"])

    def test_a_page_loads_only_a_few_files_from_a_host_at_once(self):
        relay = self.relay()
        for number in range(20):
            self.ask(relay, f"{URL}{number}.png")
        self.assertEqual(len(self.dialled()), FILES_PER_HOST)
