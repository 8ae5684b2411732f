"""`crawlkit site`"""

import json
import sqlite3
from contextlib import closing

from tests.browser.support import require_browser
from tests.commands.support import FolderTestCase
from tests.support import require_module
from tests.support.servers import reply, serve_raw


def answer(visit):
    """Twenty pages, each under two URLs."""
    name = visit.target.partition("?")[0].removeprefix("/docs/")
    if not (name == "" or name.isdigit()):
        return reply(status=404)
    links = "".join(f"<a href={n}>a</a><a href={n}?copy>b</a>" for n in range(19))
    script = "<script>document.write('Rendered')</script>"
    return reply(f"<title>T{name}</title><nav>{links}</nav><p>Page {name}</p>{script}".encode())


class SiteTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        require_module("html_to_markdown")
        self.site = serve_raw(self, answer)
        self.url = self.site.url("/docs/")

    def titles(self):
        return [json.loads(line)["title"] for line in self.read("pages.jsonl").splitlines()]

    def test_workers_and_later_runs_share_the_limit_and_what_was_given(self):
        words = ["site", self.url, "-O", "pages.jsonl", "-s", "JOBDIR=job", "--folder", "out"]
        for more, count in (["--limit", "7"], 7), ([], 20):
            self.crawlkit(*words, "--workers", "2", *more)
            self.assertEqual((len(self.titles()), len(set(self.titles()))), (count, count))
            self.assertEqual(len(list((self.folder / "out").iterdir())), count)
        self.assertEqual(self.read("out/index.md"), "Page\n")

    def test_a_project_gives_its_way_of_downloading_but_not_its_items_or_files(self):
        self.write_project(
            "USER_AGENT = 'shop'\nFEEDS = {'own.csv': {'format': 'csv'}}\nJOBDIR = 'job'\n"
            "ITEM_PIPELINES = {'shop.Missing': 1}\nFEED_EXPORT_FIELDS = ['price']"
        )
        done = self.crawlkit("site", self.url, "--depth", "0")
        self.assertEqual(
            json.loads(done.stdout), {"url": self.url, "title": "T", "markdown": "Page\n"}
        )
        self.assertEqual({visit.headers["user-agent"] for visit in self.site.visits}, {"shop"})
        self.assertEqual(
            sorted(each.name for each in self.folder.iterdir()), ["scrapy.cfg", "shop"]
        )

    def test_a_table_with_no_rows_has_its_columns(self):
        self.crawlkit("site", self.url, "--depth", "0", "--include", "none", "-O", "pages.sqlite")
        with closing(sqlite3.connect(self.folder / "pages.sqlite")) as db:
            self.assertEqual(db.execute("SELECT url, title, markdown FROM items").fetchall(), [])

    def test_the_browser(self):
        require_browser()
        done = self.crawlkit("site", self.url, "--browser", "--depth", "0")
        self.assertEqual(json.loads(done.stdout)["markdown"], "Page\n\nRendered\n")

    def test_bad_input_is_refused_before_anything_is_fetched(self):
        self.write("file")
        self.write("lacking/html_to_markdown.py", "raise ImportError")
        for words, status, message in [
            (["file:///etc"], 2, "no http or https URL"),
            ([self.url, "--include", "*.html"], 2, "no regular expression"),
            ([self.url, "--folder", "file"], 1, "is no folder"),
            ([self.url, "-s", f"FRONTIER_URL=redis://127.0.0.1:{self.site.port}"], 1, "Use JOBDIR"),
        ]:
            self.assertIn(message, self.refusal("site", *words, status=status))
        self.assertIn("pip install html-to-markdown", self.refusal("site", self.url, cwd="lacking"))
        self.assertEqual(self.site.visits, [])
