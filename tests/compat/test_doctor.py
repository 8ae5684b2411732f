import re

from crawlkit.compat.names import OLD_NAMES
from tests.commands.support import FolderTestCase


class DoctorTests(FolderTestCase):
    def findings(self, status):
        output = self.crawlkit("doctor", status=status).stdout
        found = re.findall(r"^(\S+:\d+): (\w+): (.*)\n    (.+)", output, re.MULTILINE)
        return {place: " ".join(rest) for place, *rest in found}

    def check(self, expected, status=1):
        findings = self.findings(status)
        self.assertEqual(sorted(findings), sorted(expected), findings)
        for place, pattern in expected.items():
            self.assertRegex(findings[place], pattern)

    def test_old_and_guarded_code_is_fine_and_nothing_runs(self):
        self.write_project(
            """
            EXTENSIONS = {"scrapy.extensions.gone.Gone": None}
            TELNETCONSOLE_ENABLED = False
            """,
            """
            from scrapy.contrib.spiders import CrawlSpider
            try:
                from scrapy.utils.gone import helper
            except ImportError:
                helper = None
            raise SystemExit("imported")
            class Tea(CrawlSpider):
                def start_requests(self):
                    yield scrapy.Request(self._url(), callback="_parse_page")
                    yield from super().start_requests()
                def _url(self): ...
                def _parse_page(self): ...
            """,
        )
        self.write("env/pyvenv.cfg")
        self.write("env/lib/broken.py", "print 1")
        self.check({}, status=0)

    def test_every_old_name_is_known(self):
        imports = (f"scrapy.{old}".rpartition(".") for old in OLD_NAMES)
        self.write("old.py", "".join(f"from {home} import {name}\n" for home, _, name in imports))
        self.check({}, status=0)

    def test_handlers_and_storages_are_looked_for_in_the_values(self):
        self.write_project(
            """\
            class Handler: ...
            DOWNLOAD_HANDLERS = {"http": Handler, "s3": None}
            FEED_STORAGES = {"tea": "shop.Gone"}
            """
        )
        self.check({"shop/settings.py:5": "shop.Gone does not load"})

    def test_missing_names_even_when_the_settings_do_not_import(self):
        self.write_project(
            """\
            from scrapy.utils.ftp import ftp_store_file
            FEEDS = {"gs://bucket/items.json": {}}
            ITEM_PIPELINES = {"shop.pipelines.Gone": 1}
            SCHEDULER = "scrapy.core.scheduler.Gone"
            """,
            "scrapy.http.Gone()\n",
        )
        self.write("old.py", "\nprint 'tea'")
        self.check(
            {
                "old.py:2": "breaks .* Python 3",
                "shop/settings.py:3": "breaks crawlkit lacks scrapy.utils.ftp.* FTP",
                "shop/settings.py:4": "breaks .* Google Cloud",
                "shop/settings.py:5": "breaks shop.pipelines.Gone does not load",
                "shop/settings.py:6": "breaks crawlkit lacks scrapy.core.scheduler.Gone",
                "shop/spiders.py:2": "breaks crawlkit lacks scrapy.http.Gone",
            }
        )

    def test_differences_alone_exit_zero(self):
        self.write_project(
            """\
            TELNETCONSOLE_PORT = [6023]
            DOWNLOAD_DELAI = 1
            DEFAULT_REQUEST_HEADERS = {"Cookie": "a=1"}
            PROXIES = ["http://proxy.example"]
            HTTPCACHE_POLICY = "scrapy.extensions.httpcache.RFC2616Policy"
            """,
            """\
            class Tea(scrapy.Spider):
                def start_request(self): ...
                def _private_to_scrapy(self): ...
            USER_AGENTS = ["no setting"]
            """,
        )
        expected = {
            "shop/settings.py:3": "differs .* no port",
            "shop/settings.py:4": "Did you mean DOWNLOAD_DELAY",
            "shop/settings.py:5": "Cookie header",
            "shop/settings.py:6": "reads PROXIES too",
            "shop/settings.py:7": "obeys Vary",
            "shop/spiders.py:3": "Did you mean start_requests",
            "shop/spiders.py:4": "Spider calls _private_to_scrapy",
        }
        self.check(expected, status=0)

    def test_a_loop_of_its_own_needs_another_reactor(self):
        spiders = """\
            from asyncio import run
            class Render:
                def process_request(self, request, spider):
                    return run(self.render(request))
            class Tool:
                def main(self):
                    run(self.work())
        """
        self.write_project(spiders=spiders)
        self.check({"shop/spiders.py:5": "asyncio.run fails.* TWISTED_REACTOR = None"}, status=0)
        self.write_project("TWISTED_REACTOR = None", spiders)
        self.check({}, status=0)

    def test_a_call_of_a_missing_inherited_method(self):
        self.write_project(spiders="class A(scrapy.Spider):\n def a(self): super()._gone()")
        self.check({"shop/spiders.py:3": "breaks crawlkit's Spider has no _gone"})

    def test_dead_overrides_and_engine_internals(self):
        self.write_project(
            spiders="""\
            from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
            class Quiet(RobotsTxtMiddleware):
                def _logerror(self, failure, request, spider):
                    self.crawler.engine.downloader.slots.get("a").anything
                    self.crawler.engine.spider.my_own
                    self.crawler.engine.downloader._gone.clear()
            """
        )
        expected = {
            "shop/spiders.py:4": "breaks _logerror overrides",
            "shop/spiders.py:7": r"breaks crawlkit has no crawler.engine.downloader._gone\.",
        }
        self.check(expected)

    def test_a_folder_with_no_code_is_an_error(self):
        self.assertIn("no Python file", self.refusal("doctor", "nowhere"))
