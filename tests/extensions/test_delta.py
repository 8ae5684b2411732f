import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path
from zlib import crc32

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, signals
from crawlkit.core.outcomes import LEFT
from crawlkit.exceptions import DropItem, SetupError
from crawlkit.http import HtmlResponse, Response
from crawlkit.testing import run_crawl, start_crawl
from crawlkit.utils.project import ENVVAR
from tests.support import child_environment, require_module, run_python
from tests.support.crawls import URL, spider_with
from tests.support.servers import reply, serve_raw

FIXTURE = Path(__file__).with_name("delta_formats") / "1.sqlite"
LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"


def parse(self, response):
    if text := response.css("p::text").get():
        yield {"id": response.url.rpartition("/")[2], "text": text}
    yield from response.follow_all(css="a")


Shop = spider_with(parse=parse)


class Site:
    """Pages by name, under an index. A number for a page is its status."""

    def __init__(self):
        self.pages = {"a": "A", "b": "B", "c": "C"}
        self.validator = "ETag"
        self.sent = []

    def body(self, name):
        links = "".join(f"<a href={each}></a>" for each in self.pages)
        return f"<p>{self.pages[name]}</p>" if name else links

    def __call__(self, request):
        name = request.url.removeprefix(URL)
        if isinstance(status := self.pages.get(name), int):
            return Response(request.url, status)
        body = self.body(name)
        value = f'"{crc32(body.encode())}"'
        condition = {"ETag": "If-None-Match"}.get(self.validator, "If-Modified-Since")
        if request.headers.get(condition) == value.encode():
            return Response(request.url, 304)
        self.sent.append(name)
        headers = {self.validator: value, "Content-Type": "text/html", "Set-Cookie": "id=SECRET"}
        return HtmlResponse(request.url, headers=headers, body=body.encode())


class DeltaCase(SynchronousTestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.path = self.folder / "seen.sqlite"
        self.site = Site()

    def crawl(self, spider=Shop, **settings):
        settings = {"DELTA_FILE": self.path, "DELTA_KEY": "id", **settings}
        self.site.sent.clear()
        self.run_ = run_crawl(spider, self.site, settings, allow_errors=True)
        return sorted(item["text"] for item in self.run_.items)

    def gone(self):
        path = self.folder / "seen.gone.jsonl"
        return (
            [json.loads(x)["id"] for x in path.read_text().splitlines()] if path.exists() else None
        )


class ChangeTests(DeltaCase):
    def test_only_changes_are_downloaded_and_given(self):
        for self.site.validator in ("ETag", "Last-Modified"):
            self.path.unlink(missing_ok=True)
            self.site.pages["b"] = "B"
            self.assertEqual(self.crawl(), ["A", "B", "C"])
            self.assertEqual((self.crawl(), self.site.sent), ([], []))
            self.assertEqual(self.run_.crawler.exit_status, 0)
            self.site.pages["b"] = "B2"
            self.assertEqual((self.crawl(), self.site.sent), (["B2"], ["b"]))
        self.assertEqual(self.path.stat().st_mode & 0o777, 0o600)
        self.assertNotIn(b"SECRET", self.path.read_bytes())

    def test_a_server_with_no_validators(self):
        self.site.validator = "X-Nothing"
        self.crawl()
        self.site.pages["d"] = "D"
        self.assertEqual((self.crawl(), len(self.site.sent)), (["D"], 5))

    def test_a_page_changed_in_the_second_of_its_download_is_fetched_again(self):
        def site(request):
            self.assertNotIn("If-Modified-Since", request.headers)
            return HtmlResponse(URL, headers={"Date": LONG_AGO, "Last-Modified": LONG_AGO})

        for _ in range(2):
            self.assertEqual(
                run_crawl(Shop, site, {"DELTA_FILE": self.path}).crawler.exit_status, 0
            )

    def test_a_mended_spider_gives_new_items_from_unchanged_pages(self):
        self.crawl()

        def stamped(self, response):
            for each in parse(self, response):
                yield each | {"at": datetime.now()} if isinstance(each, dict) else each

        self.assertEqual(self.crawl(spider_with(parse=stamped)), ["A", "B", "C"])
        self.assertEqual((self.crawl(spider_with(parse=stamped)), self.site.sent), ([], []))

    def test_a_change_back_is_a_change_even_after_losses(self):
        self.site.pages["c"] = 500
        for key in ("id", []):
            self.path.unlink(missing_ok=True)
            for text in ("A", "A2", "A"):
                self.site.pages["a"] = text
                self.assertIn(text, self.crawl(DELTA_KEY=key))

    def test_what_has_gone_is_listed_only_after_a_whole_run(self):
        self.crawl()
        self.assertEqual(self.gone(), [])
        self.site.pages |= {"a": 404, "b": 500}
        self.assertEqual((self.crawl(), self.gone()), ([], None))
        self.site.pages["b"] = "B"
        self.assertEqual((self.crawl(CLOSESPIDER_PAGECOUNT=1), self.gone()), ([], None))
        self.site.pages["b"] = "B2"
        self.assertEqual((self.crawl(), self.gone()), (["B2"], ["a"]))
        self.site.pages["a"] = "A"
        self.assertEqual((self.crawl(), self.gone()), (["A"], []))

    def test_a_refused_page_has_not_gone(self):
        def banned(status):
            def site(request):
                if request.url == f"{URL}robots.txt":
                    return "User-agent: *\nDisallow: /" if status == "robots" else ""
                if status == 302 and request.url == URL:
                    return Response(URL, 302, {"Location": "/banned"})
                return Response(request.url, 403 if status == 302 else status)

            return site

        self.crawl()
        settings = {"DELTA_FILE": self.path, "DELTA_KEY": "id", "ROBOTSTXT_OBEY": True}
        for status in (401, 403, 451, 302, 302, "robots"):
            run_crawl(Shop, banned(status), settings, allow_errors=True)
            self.assertIsNone(self.gone(), status)
        self.assertEqual((self.crawl(), self.gone()), ([], []))

    def test_a_job_remembers_the_refusals_of_its_earlier_runs(self):
        self.crawl()
        self.site.pages = {"a": 403, "b": 403, "c": 403, "d": "D"}
        job = {"JOBDIR": str(self.folder / "job"), "CONCURRENT_REQUESTS": 1}
        self.crawl(**job, CLOSESPIDER_PAGECOUNT=4)
        self.crawl(**job)
        self.assertIsNone(self.gone())

    def test_a_page_that_was_always_refused_hides_nothing(self):
        self.site.pages["admin"] = 403
        self.crawl()
        self.site.pages["a"] = 410
        self.assertEqual((self.crawl(), self.gone()), ([], ["a"]))

    def test_accounts_are_kept_apart(self):
        def spider(user):
            request = Request(f"{URL}a", headers={"Authorization": user})
            return spider_with(start_requests=lambda self: [request], parse=parse)

        for user, sent in (("ann", ["a"]), ("ann", []), ("bob", ["a"])):
            self.crawl(spider(user))
            self.assertEqual(self.site.sent, sent)

    def test_a_redirect_takes_no_condition_along(self):
        self.crawl()

        def site(request):
            if request.url == URL:
                return Response(URL, 302, {"Location": "/new"})
            return f"<p>{request.headers.get('If-None-Match')}"

        items = run_crawl(Shop, site, {"DELTA_FILE": self.path}).items
        self.assertEqual(items, [{"id": "new", "text": "None"}])


class PipelineTests(DeltaCase):
    def test_a_pipeline_that_stores_gets_only_the_changes(self):
        stored = []

        class Store:
            def process_item(self, item):
                stored.append(item["text"])
                return returned(item)

        for number, returned in enumerate([dict, dict, lambda item: None, lambda item: None]):  # noqa: B007
            self.path.unlink(missing_ok=True)
            self.site = Site()
            for run, expected in enumerate([["A", "B", "C"], [], ["B2"], []]):
                job = str(self.folder / f"job{number}-{run}") if number % 2 else None
                settings = {"DELTA_FILE": self.path, "ITEM_PIPELINES": {Store: 1}, "JOBDIR": job}
                self.site.pages["b"] = "B" if run < 2 else "B2"
                stored.clear()
                run_crawl(Shop, self.site, settings, allow_errors=True)
                self.assertEqual(sorted(stored), expected, (number, run))

    def test_keys_checks_and_changes_are_those_of_what_the_pipelines_make(self):
        class Clean:
            def process_item(self, item):
                return {"sku": item["id"], "text": item["text"].lower()}

        class Mended:
            def process_item(self, item):
                return {"sku": item["id"], "text": item["text"].lower().replace("b", "bee")}

        settings = {"DELTA_KEY": "sku", "EXPECT_FIELDS": "sku", "ITEM_PIPELINES": {Clean: 1}}
        self.assertEqual(self.crawl(**settings), ["a", "b", "c"])
        self.site.pages = {"a": "a", "b": "B"}
        self.assertEqual((self.crawl(**settings), self.run_.crawler.exit_status), ([], 0))
        self.assertEqual((self.folder / "seen.gone.jsonl").read_text(), '{"sku": "c"}\n')
        self.assertEqual(self.crawl(**settings | {"ITEM_PIPELINES": {Mended: 1}}), ["bee"])

    def test_an_item_that_a_pipeline_dropped_comes_again(self):
        unwanted = {"B"}

        class Picky:
            def process_item(self, item):
                if item["text"] in unwanted:
                    raise DropItem("not today")
                return item

        self.assertEqual(self.crawl(ITEM_PIPELINES={Picky: 1}), ["A", "C"])
        unwanted.clear()
        self.assertEqual(self.crawl(ITEM_PIPELINES={Picky: 1}), ["B"])


class DeliveryTests(DeltaCase):
    def test_an_item_that_a_feed_refuses_comes_again(self):
        class Picky:
            def __init__(self, options):
                pass

            def accepts(self, item):
                return 1 / (item["text"] != "B")

        feeds = {str(self.folder / "items.jsonl"): {"item_filter": Picky}}
        for job in (None, str(self.folder / "job")):
            self.path.unlink(missing_ok=True)
            self.crawl(FEEDS=feeds, JOBDIR=job)
            self.assertNotEqual(self.run_.crawler.exit_status, 0)
            self.assertIn("B", self.crawl())

    def test_a_failed_check_swallows_nothing(self):
        feed = self.folder / "items.jsonl"
        for job in (None, str(self.folder / "job")):
            self.path.unlink(missing_ok=True)
            self.site = Site()
            self.crawl()
            self.site.pages = {"a": "A2", "b": "B"}
            feeds = {str(feed): {"overwrite": True}}
            self.crawl(FEEDS=feeds, EXPECT_ITEMS=3, JOBDIR=job)
            self.assertEqual((self.run_.crawler.exit_status, self.gone()), (3, None))
            self.crawl(FEEDS=feeds, EXPECT_ITEMS=2, EXPECT_FIELDS=["text"])
            self.assertEqual((self.run_.crawler.exit_status, self.gone()), (0, ["c"]))
            self.assertEqual(json.loads(feed.read_text()), {"id": "a", "text": "A2"})

    def test_an_item_that_a_reader_gives_back_comes_again(self):
        def start(self):
            self.crawler.signals.connect(lambda: LEFT, signals.item_scraped)
            yield Request(f"{URL}a")

        self.crawl(spider_with(start_requests=start, parse=parse))
        self.assertIn("A", self.crawl())

    def test_a_job_is_one_crawl_however_many_runs_it_takes(self):
        self.crawl()
        self.site.pages = {"a": "A2", "b": "B2", "d": "D"}
        job = {"JOBDIR": str(self.folder / "job"), "CONCURRENT_REQUESTS": 1}
        first = self.crawl(**job, CLOSESPIDER_ITEMCOUNT=1)
        self.assertIsNone(self.gone())
        self.assertEqual(
            (sorted(first + self.crawl(**job)), self.gone()), (["A2", "B2", "D"], ["c"])
        )
        self.assertEqual((self.crawl(**job), self.gone()), ([], ["c"]))
        del self.site.pages["d"]
        self.assertEqual((self.crawl(**job, FRONTIER_RECRAWL=True), self.gone()), ([], ["d"]))

    def test_a_job_that_began_without_the_file_lists_nothing_as_gone(self):
        self.crawl()
        job = {"JOBDIR": str(self.folder / "job"), "CONCURRENT_REQUESTS": 1}
        run_crawl(Shop, self.site, {**job, "CLOSESPIDER_ITEMCOUNT": 1})
        self.assertEqual((self.crawl(**job), self.gone()), ([], None))


class FileTests(DeltaCase):
    def refusal(self, *args, **settings):
        return str(self.assertRaises(SetupError, self.crawl, *args, **settings))

    def test_format_1_opens(self):
        shutil.copy(FIXTURE, self.path)
        self.site.pages = {"a": "A", "b": "B2"}
        self.assertEqual((self.crawl(), self.gone()), (["B2"], ["c"]))
        self.assertNotIn("a", self.site.sent)

    def test_other_files_are_refused_and_left_alone(self):
        def run(statement):
            with closing(sqlite3.connect(self.path)) as db:
                db.execute(statement)

        for make, why in [
            (lambda: self.path.write_text("my notes"), "not a database"),
            (lambda: run("CREATE TABLE mine (a)"), "another kind"),
            (lambda: (self.crawl(), run("PRAGMA user_version = 2")), "newer crawlkit"),
        ]:
            make()
            before = self.path.read_bytes()
            self.assertIn(why, self.refusal())
            self.assertEqual(self.path.read_bytes(), before)
            self.path.unlink()

    def test_it_cannot_be_a_feed_too(self):
        self.assertIn("a file of its own", self.refusal(FEEDS={self.path: {}}))

    def test_it_serves_one_spider_and_one_crawl_at_a_time(self):
        running = start_crawl(Shop, self.site, {"DELTA_FILE": self.path, "DOWNLOAD_DELAY": 9})
        self.assertIn("another crawl", self.refusal())
        running.finish()
        self.assertIn("belongs to the spider", self.refusal(spider_with(name="other")))
        self.assertIn("needs DELTA_FILE", self.refusal(DELTA_FILE=None))


SPIDER = """
import os, crawlkit

class Shop(crawlkit.Spider):
    name = "shop"

    def start_requests(self):
        yield crawlkit.Request(self.url)

    def parse(self, response):
        if text := response.css("p::text").get():
            yield {"id": response.url.rpartition("/")[2], "text": text}
        yield from response.follow_all(css="a")

    def closed(self, reason):
        if os.path.exists("kill"):
            os.remove("kill")
            os.kill(os.getpid(), 9)
"""


class CommandTests(DeltaCase):
    def setUp(self):
        super().setUp()
        self.site.pages = {f"p{n}": f"Page {n}" for n in range(12)}
        self.server = serve_raw(self, self.answer)

    def answer(self, visit):
        if (name := visit.target[1:]) not in ("", *self.site.pages):
            return reply(b"", status=404)
        body = self.site.body(name).encode()
        if visit.headers.get("if-none-match") == (tag := f'"{crc32(body)}"'):
            return reply(b"", status=304)
        self.site.sent.append(name)
        return reply(body, f"ETag: {tag}".encode())

    def command(self, *words, status=0):
        self.site.sent.clear()
        words += ("-O", "items.jsonl", "-L", "INFO")
        done = subprocess.run(
            [sys.executable, "-m", "crawlkit", *words, "-s", f"DELTA_FILE={self.path}"],
            cwd=self.folder,
            env=child_environment(),
            capture_output=True,
            text=True,
            timeout=120,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.log = done.stderr
        return list(map(json.loads, (self.folder / "items.jsonl").read_text().splitlines()))

    def test_a_kill_swallows_nothing_and_workers_share_the_file(self):
        (self.folder / "shop.py").write_text(SPIDER)
        words = ["runspider", "shop.py", "-a", f"url={self.server.url()}", "-s", "DELTA_KEY=id"]
        (self.folder / "kill").touch()
        (self.folder / "items.jsonl").touch()
        self.command(*words, status=-9)
        self.assertEqual(len(self.command(*words, "--workers", "2")), 12)
        self.site.pages["p3"] = "New"
        del self.site.pages["p4"]
        words += ["--workers", "2"]
        self.command(*words, "-s", "EXPECT_ITEMS=12", status=3)
        changes = self.command(*words, "-s", "EXPECT_ITEMS=11")
        self.assertEqual(changes, [{"id": "p3", "text": "New"}])
        self.assertEqual(self.gone(), ["p4"])
        self.assertIn(" 1 item (10 unchanged), ", self.log)

    def test_other_commands_leave_a_projects_file_alone(self):
        (self.folder / "shop.py").write_text(SPIDER)
        (self.folder / "mine.py").write_text(
            "SPIDER_MODULES = ['shop']\nDELTA_FILE = 'seen.sqlite'\nDELTA_KEY = 'id'\n"
        )
        run_crawl(
            spider_with(name="shop", parse=parse), Site(), {"JOBDIR": str(self.folder / "job")}
        )
        for words in (
            ["fetch", self.server.url()],
            ["export", "shop", "-s", "JOBDIR=job", "-O", "all.jsonl"],
        ):
            code = "from crawlkit.cmdline import execute; execute()"
            run_python(code, *words, cwd=self.folder, env={ENVVAR: "mine"})
        self.assertEqual(len((self.folder / "all.jsonl").read_text().splitlines()), 3)
        self.assertFalse(self.path.exists())

    def test_a_site_with_three_pages_edited(self):
        require_module("html_to_markdown")
        self.assertEqual(len(self.command("site", self.server.url())), 13)
        edits = {"p1": "One", "p5": "Five", "p9": "Nine"}
        self.site.pages |= edits
        items = self.command("site", self.server.url())
        self.assertEqual(sorted(item["markdown"].strip() for item in items), sorted(edits.values()))
        self.assertEqual(sorted(self.site.sent), sorted(edits))
        self.assertIn(" 3 items (10 unchanged), ", self.log)
