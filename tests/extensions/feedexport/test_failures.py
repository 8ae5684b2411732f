import json
import os
from xml.etree import ElementTree

from crawlkit import Spider
from crawlkit.exceptions import CloseSpider, SetupError
from crawlkit.exporters import BaseItemExporter
from crawlkit.testing import Timeout, run_crawl
from tests.extensions.feedexport.support import TEXT_FORMATS, FeedCase, Run, crawl
from tests.support import run_python

OLD = b"what was there"
NAMES = [f"x.{format}{gz}" for format in TEXT_FORMATS for gz in ("", ".gz")]

CRAWL = """
    import json, resource, sys
    from crawlkit import Spider
    from crawlkit.crawler import CrawlerProcess

    class Items(Spider):
        name = "items"

        async def start(self):
            for item in eval(sys.argv[2]):
                yield item

    if sys.argv[3:]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
    process = CrawlerProcess({"FEEDS": json.loads(sys.argv[1]), "LOG_LEVEL": "INFO"})
    process.crawl(Items)
    process.start()
    sys.exit(process.exit_status)
"""


class Words(BaseItemExporter):
    def __init__(self, file, **options):
        super().__init__(**options)
        self.file = file

    def export_item(self, item):
        self.file.write(item["word"].encode())


class OverwriteTests(FeedCase):
    def test_the_old_file_stays_until_there_is_an_item(self):
        for name in [*NAMES, "x.words"]:
            settings = {"FEED_EXPORTERS": {"words": Words}}
            path = self.folder / name
            path.write_bytes(OLD)
            run = self.start(name, settings, overwrite=True)
            run.clock.advance(60)
            run.crawler.outcomes.filter("request", "HTTP 403")
            run.close()
            self.assertIn("FEED_STORE_EMPTY", run.failures[0])
            self.assertEqual(path.read_bytes(), OLD)
            self.write(name, [{"word": "new"}], settings, overwrite=True)
            self.assertIn(b"new", self.read(name))
            self.assertNotIn(b"there", self.read(name))

    def crawl_for_nothing(self, page, settings=None):
        class Seeker(Spider):
            name = "seeker"
            start_urls = ["http://tea.example/"]

            def parse(self, response):
                if response.text == "banned":
                    raise CloseSpider("banned")
                int(response.text)

        (self.folder / "x.json").write_bytes(OLD)
        feeds = {str(self.folder / "x.json"): {"overwrite": True}}
        settings = {"FEEDS": feeds, **(settings or {})}
        return run_crawl(Seeker, {"http://tea.example/": page}, settings, allow_errors=True).crawler

    def test_a_good_crawl_that_finds_nothing_empties_it(self):
        self.assertEqual(self.crawl_for_nothing("0").failures, [])
        self.assertEqual(json.loads(self.read("x.json")), [])

    def test_a_bad_crawl_that_finds_nothing_keeps_it_and_fails(self):
        for page, status in [(403, 1), (Timeout, 3), ("no number", 3), ("banned", 3)]:
            self.assertEqual(self.crawl_for_nothing(page).exit_status, status)
            self.assertEqual(self.read("x.json"), OLD)
        self.assertEqual(self.crawl_for_nothing(403, {"FEED_STORE_EMPTY": True}).failures, [])
        self.assertEqual(json.loads(self.read("x.json")), [])

    def test_refusing_empty_feeds_keeps_it_with_a_warning(self):
        with self.assertLogs("crawlkit.extensions.feedexport", "WARNING") as log:
            self.assertEqual(self.crawl_for_nothing("0", {"FEED_STORE_EMPTY": False}).failures, [])
        self.assertIn("keeps what it held", log.output[0])
        self.assertEqual(self.read("x.json"), OLD)

    def test_an_item_that_cannot_be_written_replaces_nothing(self):
        (self.folder / "x.json").write_bytes(OLD)
        self.assertEqual(crawl([{"a": object()}], self.folder / "x.json").exit_status, 3)
        self.assertEqual(self.read("x.json"), OLD)

    def test_asking_for_empty_feeds_empties_it_unless_the_crawl_failed(self):
        (self.folder / "x.json").write_bytes(OLD)
        run = self.start("x.json", {"FEED_STORE_EMPTY": True}, overwrite=True)
        run.crawler.report_failure("The crawl could not start")
        run.close()
        self.assertEqual(self.read("x.json"), OLD)
        self.write("x.json", [], {"FEED_STORE_EMPTY": True}, overwrite=True)
        self.assertEqual(json.loads(self.read("x.json")), [])


class StartTests(FeedCase):
    def test_mistakes_are_named(self):
        for name, options, reason in [
            ("x.doc", {}, "the format 'doc' is not one of"),
            ("x.csv", {"encoding": "utf-9"}, "utf-9"),
            ("x.csv", {"item_export_kwargs": {"delimiter": "ab"}}, "item_export_kwargs"),
            ("x.csv", {"batch_item_count": 2}, "%(batch_id)d"),
            ("%(shelve)s.csv", {}, "%(shelve)s, which is not an attribute"),
            ("x.csv", {"postprocessing": ["no.such.Plugin"]}, "no.such.Plugin"),
            ("x.csv.gz", {"gzip_compresslevel": 99}, "x.csv.gz"),
            ("x.csv", {"item_classes": ["no.such.Item"]}, "item_classes"),
        ]:
            error = self.assertRaises(SetupError, self.start, name, **options)
            self.assertIn(reason, str(error))
        self.assertEqual(self.names(), [])

    def test_an_unknown_scheme_is_named_without_its_password(self):
        run = Run({"FEEDS": {"gopher://me:secret@a.test/x.csv": {}}})
        error = self.assertRaises(SetupError, run.open)
        self.assertIn("gopher:", str(error))
        self.assertNotIn("secret", str(error))

    def test_one_unwritable_feed_leaves_no_trace_of_the_others(self):
        (self.folder / "file").touch()
        (self.folder / "folder.csv").mkdir()
        for bad in "file/x.csv", "folder.csv":
            feeds = {self.folder / "good.json": {}, self.folder / bad: {"store_empty": False}}
            error = self.assertRaises(SetupError, Run({"FEEDS": feeds}).open)
            self.assertIn(bad, str(error))
            self.assertEqual(self.names(), ["file", "folder.csv"])


class ItemErrorTests(FeedCase):
    def test_it_is_reported_and_the_rest_are_written(self):
        run = self.write("x.csv", [{"a": "é"}, {"a": "☺"}, {"☺": 1}, {"a": "e"}], encoding="latin1")
        self.assertEqual(self.read("x.csv"), b"a\r\n\xe9\r\ne\r\n")
        self.assertEqual(len(run.left_out), 2)
        self.assertEqual((run.failures, run.stops), ([], []))

    def test_a_file_is_valid_while_it_is_being_written(self):
        run = self.start("x.json")
        for count in range(1, 4):
            run.scrape({"a": 1}).clock.advance(1)
            self.assertEqual(len(json.loads(self.read("x.json"))), count)
        run.close()


class ExitStatusTests(FeedCase):
    def crawl(self, feeds, items, *size_limit, status=1):
        done = run_python(
            CRAWL, json.dumps(feeds), items, *size_limit, cwd=self.folder, check=False
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotIn("Traceback", done.stderr)
        return done.stderr

    def test_an_unwritable_feed(self):
        (self.folder / "x.json").write_bytes(OLD)
        log = self.crawl({"x.json": {"overwrite": True}, "x.json/y.csv": {}}, "[{'a': 1}]")
        self.assertIn("Cannot write the feed x.json/y.csv", log)
        self.assertEqual(self.read("x.json"), OLD)

    def test_an_unwritable_item(self):
        log = self.crawl({"x.jl": {}}, "[{'a': 1j}, {'a': 1}]", status=3)
        self.assertIn("left out of x.jl", log)
        self.assertEqual(self.read("x.jl"), b'{"a": 1}\n')

    def test_no_room_stops_an_endless_crawl_and_leaves_valid_files(self):
        endless = "({'a': 'x' * 1000} for _ in iter(int, 1))"
        log = self.crawl({"x.json": {}, "x.xml": {}, "x.jl": {}}, endless, "200000")
        self.assertIn("File too large", log)
        self.assertIn("'finish_reason': 'feed_error'", log)
        self.assertGreater(len(json.loads(self.read("x.json"))), 100)
        self.assertGreater(len(ElementTree.fromstring(self.read("x.xml"))), 100)
        self.assertGreater(len(list(map(json.loads, self.read("x.jl").splitlines()))), 100)

    def test_a_full_device(self):
        if not os.path.exists("/dev/full"):
            self.skipTest("there is no /dev/full")
        run = Run({"FEEDS": {"/dev/full": {"format": "jsonl"}}}).open()
        run.scrape({"a": 1}).clock.advance(1)
        self.assertEqual(run.stops, ["feed_error"])
        self.assertIn("No space left on device", run.failures[0])
        run.close()
        self.assertEqual(run.crawler.stats.get_value("feedexport/failed_count/FileFeedStorage"), 1)
