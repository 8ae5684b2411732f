"""The commands that look at single pages: fetch, view, shell, parse and check."""

import json
import subprocess
import sys

from tests.commands.support import FolderTestCase
from tests.support import child_environment
from tests.support.servers import closed_port

SETTINGS = """
    FEEDS = {"precious.json": {"format": "json", "overwrite": True}}
    JOBDIR = "job"
    ITEM_PIPELINES = {"shop.spiders.Announce": 1}
"""
SPIDERS = '''
    from scrapy.linkextractors import LinkExtractor
    from scrapy.spiders import CrawlSpider, Rule
    class Teas(scrapy.Spider):
        name = "teas"
        allowed_domains = ["127.0.0.1"]
        custom_settings = {"USER_AGENT": "kettle"}
        def start_requests(self):
            raise AssertionError("these commands bring their own requests")
        def parse(self, response):
            """@url URL
            @returns requests 5 5
            """
            return response.follow_all(css="li.tea a", callback=self.parse_tea)
        async def parse_tea(self, response, cups=1):
            """@url URLteas/assam
            @scrapes name FIELD
            """
            name = response.css("h1::text").get()
            yield {"name": name, "cups": cups, **response.meta.get("x", {})}
    class Ruled(CrawlSpider):
        name = "ruled"
        rules = [Rule(LinkExtractor(allow="/teas/"), callback="parse_tea")]
        def parse_tea(self, response):
            yield {"ruled": response.css("h1::text").get()}
    class Stubborn(scrapy.Spider):
        name = "stubborn"
        def parse(self, response):
            yield response.follow("/gone", errback=self.failed)
        def failed(self, failure):
            yield failure.request.replace(url=failure.request.url + "1", errback=self.failed)
    class Announce:
        def process_item(self, item):
            print("pipeline ran")
            return item
'''


class ProjectTestCase(FolderTestCase):
    def setUp(self):
        super().setUp()
        self.url = self.serve_demo()
        self.write_spiders(field="cups")
        self.write("precious.json", "precious")
        self.addCleanup(self.assert_project_data_untouched)

    def assert_project_data_untouched(self):
        self.assertEqual(self.read("precious.json"), "precious")
        self.assertFalse((self.folder / "job").exists())

    def write_spiders(self, field):
        self.write_project(SETTINGS, SPIDERS.replace("URL", self.url).replace("FIELD", field))


class FetchTests(ProjectTestCase):
    def test_it_uses_the_spider_that_handles_the_url(self):
        headers = json.loads(self.crawlkit("fetch", f"{self.url}headers").stdout)
        self.assertEqual(headers["User-Agent"], "kettle")

    def test_redirects_and_error_pages(self):
        self.assertIn("Assam", self.crawlkit("fetch", f"{self.url}redirect").stdout)
        self.assertIn("Status 404", self.crawlkit("fetch", f"{self.url}gone").stdout)
        output = self.crawlkit("fetch", "--headers", "--no-redirect", f"{self.url}redirect").stdout
        self.assertIn("> User-Agent: kettle\n", output)
        self.assertIn("< Location: /teas/assam\n", output)

    def test_no_response_is_a_failure(self):
        url = f"http://me:secret@127.0.0.1:{closed_port(self)}/"
        message = self.refusal("fetch", "--nolog", "-s", "RETRY_TIMES=0", url)
        self.assertIn("Refused", message)
        self.assertNotIn("secret", message)

    def test_a_reader_that_leaves_early_is_no_error(self):
        command = [sys.executable, "-m", "crawlkit", "fetch", "--nolog", self.url]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.folder, env=child_environment(), **pipes) as fetch:
            fetch.stdout.close()
            self.assertEqual((fetch.stderr.read(), fetch.wait()), (b"", 0))

    def test_view(self):
        browser = self.write("browser", '#!/bin/sh\ncat "${1#file://}"')
        browser.chmod(0o700)
        done = self.crawlkit("view", self.url, BROWSER=f"{browser} %s", TMPDIR=str(self.folder))
        self.assertIn("Tea shop", done.stdout)


class ShellTests(ProjectTestCase):
    def test_an_expression_on_a_url_or_a_file(self):
        code = "response.css('h1::text').get(), spider.name"
        output = self.crawlkit("shell", f"{self.url}redirect", "-c", code).stdout
        self.assertEqual(output, "('Assam', 'teas')\n")
        self.write("saved.html", "<h1>Saved</h1>")
        self.assertEqual(
            self.crawlkit("shell", "./saved.html", "-c", code).stdout, "('Saved', 'default')\n"
        )

    def test_the_console_keeps_its_names_across_fetches(self):
        lines = [
            f"fetch('{self.url}redirect', redirect=False); first = response",
            f"fetch(scrapy.Request('{self.url}status/404'))",
            "print('statuses', first.status, response.status)",
        ]
        done = self.crawlkit("shell", stdin="\n".join(lines), SCRAPY_PYTHON_SHELL="python")
        self.assertIn("statuses 302 404", done.stdout)

    def test_a_failed_start_does_not_hang(self):
        self.assertIn("no.Such", self.refusal("shell", "-s", 'EXTENSIONS={"no.Such": 1}'))

    def test_a_page_that_cannot_be_had(self):
        self.assertRegex(
            self.refusal("shell", "--nolog", "./gone.html"), "No response.*No such file"
        )

    def test_inspect_response(self):
        self.write(
            "alone/spider.py",
            """
            import scrapy.shell
            class Paused(scrapy.Spider):
                name = "paused"
                start_urls = ["data:,tea"]
                custom_settings = {"FEEDS": {}, "JOBDIR": None}
                def parse(self, response):
                    scrapy.shell.inspect_response(response, self)
                    print("resumed")
            """,
        )
        done = self.crawlkit(
            "runspider", "alone/spider.py", stdin="response.body\n", SCRAPY_PYTHON_SHELL="python"
        )
        self.assertRegex(done.stdout, r"(?s)b'tea'.*resumed")


class ParseTests(ProjectTestCase):
    def test_depth(self):
        first = self.crawlkit("parse", self.url).stdout
        self.assertEqual((first.count("<GET "), first.count("'name'")), (5, 0))
        second = self.crawlkit("parse", self.url, "-d", "2", "-O", "out.json").stdout
        self.assertEqual((second.count("<GET "), second.count("'name'")), (0, 5))
        self.assertEqual(len(json.loads(self.read("out.json"))), 5)
        self.assertNotIn("pipeline ran", second)

    def test_callback_arguments_meta_and_pipelines(self):
        words = ["-c", "parse_tea", "--cbkwargs", '{"cups": 2}', "-m", '{"x": {"hot": 1}}']
        output = self.crawlkit("parse", f"{self.url}teas/assam", *words, "--pipelines").stdout
        self.assertIn("[{'cups': 2, 'hot': 1, 'name': 'Assam'}]", output)
        self.assertIn("pipeline ran", output)

    def test_rules(self):
        output = self.crawlkit("parse", "--spider", "ruled", "-r", f"{self.url}teas/assam").stdout
        self.assertIn("{'ruled': 'Assam'}", output)
        output = self.crawlkit("parse", "--spider", "ruled", "-d", "2", "-v", self.url).stdout
        self.assertRegex(output, r"(?s)LEVEL: 1.*<GET .*LEVEL: 2.*'ruled': 'Ceylon'")

    def test_the_depth_also_bounds_what_errbacks_yield(self):
        output = self.crawlkit("parse", "--spider", "stubborn", "-d", "3", self.url).stdout
        self.assertIn(f"[<GET {self.url}gone11>]", output)

    def test_mistakes(self):
        self.assertIn("Cannot find callback", self.refusal("parse", "-c", "gone", self.url))
        self.assertIn("No callback finished", self.refusal("parse", f"{self.url}gone"))
        self.assertIn("No rule", self.refusal("parse", "--spider", "ruled", "-r", self.url))
        self.assertIn("JSON object", self.refusal("parse", "-m", "[]", self.url, status=2))


class CheckTests(ProjectTestCase):
    def test_list(self):
        self.assertEqual(self.crawlkit("check", "-l").stdout, "teas\n  * parse\n  * parse_tea\n")

    def test_verbose_gives_each_check_one_line(self):
        self.assertIn(
            "[teas] parse (@returns post-hook) ... ok", self.crawlkit("check", "-v").stderr
        )

    def test_the_exit_status_follows_the_contracts(self):
        self.assertRegex(self.crawlkit("check").stderr, r"Ran 2 \w+ in .*\n\nOK")
        self.write_spiders(field="colour")
        self.assertIn("Missing fields: colour", self.crawlkit("check", "teas", status=1).stderr)
