import re

from crawlkit.compat.doctor.absent import REMEDIES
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
            from scrapy.utils.ssl import get_openssl_version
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
                "shop/settings.py:3": "breaks crawlkit lacks scrapy.utils.ssl.* pyOpenSSL",
                "shop/settings.py:4": "differs .* pip install fsspec gcsfs",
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

    def test_a_missing_package_that_a_spider_needs(self):
        self.write_project(
            spiders="""\
            import json, absent_tea
            from contextlib import suppress
            from . import helpers
            with suppress(ImportError):
                import optional_tea
            class Tea(scrapy.Spider): ...
            """
        )
        self.write("shop/helpers.py", "import shop.deep.er\n")
        self.write("shop/deep/er.py", "from absent_milk.jug import pour\n")
        self.write("report.py", "import absent_charts\n")
        expected = {
            "shop/spiders.py:2": "breaks The module absent_tea is not installed",
            "shop/deep/er.py:1": "absent_milk is not",
        }
        self.check(expected)

    def test_a_cookie_header_matters_only_while_cookies_are_on(self):
        header = "headers = {'Cookie': 'a=1'}\n"
        self.write_project("COOKIES_ENABLED = False\n", header)
        self.write("shop/on.py", header + "custom_settings = {'COOKIES_ENABLED': True}")
        self.check({"shop/on.py:1": "Cookie header"}, status=0)

    def test_a_repeated_finding_is_said_once(self):
        self.write("many.py", "headers = {'Cookie': 'a=1'}\n" * 13)
        output = self.crawlkit("doctor").stdout
        self.assertEqual(output.count("sends a Cookie header"), 1)
        self.assertRegex(output, r"Also at many.py:2, .*many.py:11 and 2 more.\n.*differ: 1\.")

    def test_each_absent_name_is_missing_and_gets_its_remedy(self):
        names = [name for name in REMEDIES if name != "settings.default_settings"]
        self.write("uses.py", "import scrapy\n" + "".join(f"scrapy.{name}\n" for name in names))
        findings = self.findings(status=1)
        for line, name in enumerate(names, start=2):
            self.assertIn(REMEDIES[name], findings.get(f"uses.py:{line}", ""), name)

    def test_absent_members_and_arguments(self):
        self.write(
            "own.py",
            """\
            from scrapy import Request
            from scrapy.commands.parse import Command
            from scrapy.core.downloader import Slot
            class Quiet(Command):
                def print_results(self, opts):
                    self.print_items()
            Slot(concurrency=1, randomize_delay=True)
            Request.from_curl(curl_command="curl x", ignore_unknown_options=True)
            """,
        )
        expected = {
            "own.py:5": "lacks .*Command.print_results.* inner step",
            "own.py:6": "lacks .*Command.print_items",
            "own.py:7": "takes no argument randomize_delay",
        }
        self.check(expected)
