"""Items that a feed cannot write, and the copies of the files that a feed overwrites."""

import json
from contextlib import closing
from dataclasses import dataclass, field

from crawlkit import Field, Item, signals
from crawlkit.exporters import JsonLinesItemExporter
from crawlkit.extensions.feedexport.previous import previous_of
from crawlkit.frontier.stores import open_store
from crawlkit.settings import Settings
from tests.extensions.feedexport.support import GZIP, FeedCase, crawl

OLD = b'{"n": "old"}\n'
GOOD = [{"n": 1}, {"n": 2}, {"n": 3}]
BAD = [{"n": 0}, ValueError("no price")]


class Fussy(JsonLinesItemExporter):
    refused = ()

    def export_item(self, item):
        if item["n"] in Fussy.refused:
            raise OSError("no such tea")
        super().export_item(item)


class FussyFromScratch(Fussy):
    def start_exporting(self):
        pass


class Forgetful:
    def process_item(self, item):
        return None if item["n"] == 2 else item


class NumbersCase(FeedCase):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "x.jl"
        self.job = {"JOBDIR": str(self.folder / "job")}

    def numbers(self, pattern="x.jl"):
        texts = [path.read_text() for path in self.folder.glob(pattern)]
        return sorted(json.loads(line)["n"] for line in "".join(texts).splitlines())


class LossTests(NumbersCase):
    def assert_one_lost(self, crawler, cause):
        self.assertEqual(crawler.outcomes.by_reason("lost"), {("item", cause): 1})
        self.assertEqual((crawler.exit_status, crawler.outcomes.total("done", "item")), (3, 2))

    def test_an_item_that_two_feeds_leave_out_is_one_loss(self):
        feeds = {"FEEDS": {str(self.path): {}, str(self.folder / "x.json"): {}}}
        crawler = crawl([{"n": 1}, {"n": 2j}, {"n": 3}], None, feeds)
        self.assert_one_lost(crawler, "TypeError")
        self.assertEqual(crawler.outcomes.examples["item", "TypeError"].url, "http://tea.example/")

    def test_none_from_a_pipeline_is_lost_only_to_a_feed_that_wants_it(self):
        piped = {"ITEM_PIPELINES": {Forgetful: 1}}
        self.assert_one_lost(crawl(GOOD, self.path, piped), "no item")
        self.assertEqual(crawl(GOOD, self.path, piped, item_classes=[dict]).exit_status, 0)

    def test_a_job_lists_the_page_and_a_retry_brings_the_item_once(self):
        for name, items, settings, cause in [
            ("a", [{"n": 1}, {"n": 2j}, {"n": 3}], {}, "TypeError"),
            ("b", GOOD, {"ITEM_PIPELINES": {Forgetful: 1}}, "no item"),
        ]:
            job, path = {"JOBDIR": str(self.folder / name)}, self.folder / f"{name}.jl"
            self.assert_one_lost(crawl(items, path, job | settings), cause)
            with closing(open_store(Settings(job), "one")) as store:
                self.assertEqual(store.retry(), 1)
            self.assertEqual(crawl(GOOD, path, job).exit_status, 0)
            self.assertEqual(self.numbers(path.name), [1, 2, 3])

    def test_each_run_of_a_job_tries_again_what_an_exporter_refused(self):
        self.addCleanup(setattr, Fussy, "refused", ())
        for exporter in Fussy, FussyFromScratch:
            for size in 0, 1, 2:
                name = f"{exporter.__name__}{size}"
                settings = {"JOBDIR": str(self.folder / name), "FEED_EXPORTERS": {"jl": exporter}}
                run = (GOOD, self.folder / f"{name}-%(batch_id)d.jl", settings)
                Fussy.refused = (2,)
                self.assert_one_lost(crawl(*run, batch_item_count=size), "OSError")
                self.assertEqual(crawl(*run, batch_item_count=size).exit_status, 3)
                self.assertEqual(self.numbers(f"{name}-*"), [1, 3])
                Fussy.refused = ()
                for _ in range(2):
                    self.assertEqual(crawl(*run, batch_item_count=size).exit_status, 0)
                    self.assertEqual(self.numbers(f"{name}-*"), [1, 2, 3])


class LateFailure:
    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect(lambda: crawler.report_failure("late"), signals.engine_stopped)
        return cls()


class PreviousTests(NumbersCase):
    def test_names(self):
        for name, copy in [
            ("a/x.csv", "a/x.previous.csv"),
            ("x.jsonl.gz", "x.previous.jsonl.gz"),
            ("tea.example.json", "tea.example.previous.json"),
            ("a.b/x", "a.b/x.previous"),
        ]:
            self.assertEqual(previous_of(name).as_posix(), copy)

    def test_bad_runs_keep_the_first_copy_and_a_clean_one_removes_it(self):
        for name, options in ("x.jl", {}), ("x.jl.gz", {"format": "jl", **GZIP}):
            path = self.folder / name
            path.write_bytes(OLD)
            path.chmod(0o640)
            for _ in range(2):
                with self.assertLogs("crawlkit.extensions.feedexport", "WARNING") as log:
                    crawl(BAD, path, **options)
                self.assertIn(previous_of(name).name, log.output[0])
                self.assertEqual(previous_of(str(path)).read_bytes(), OLD)
                self.assertEqual(self.read(name), b'{"n": 0}\n')
            self.assertEqual(previous_of(str(path)).stat().st_mode, path.stat().st_mode)
            crawl(GOOD, path, **options)
        self.assertEqual(self.names(), ["x.jl", "x.jl.gz"])

    def test_the_copy_is_there_before_the_file_changes(self):
        self.path.write_bytes(OLD)
        run = self.start("x.jl", overwrite=True)
        self.assertEqual(self.read("x.previous.jl"), OLD)
        run.scrape(*GOOD).close()

    def test_a_failure_after_the_feed_has_closed(self):
        self.path.write_bytes(OLD)
        crawl(GOOD, self.path, {"EXTENSIONS": {LateFailure: 1}})
        self.assertEqual(self.read("x.previous.jl"), OLD)

    def test_appending_keeps_no_copy(self):
        self.path.write_bytes(OLD)
        crawl(BAD, self.path, overwrite=False)
        self.assertEqual(self.names(), ["x.jl"])

    def test_batches(self):
        path = self.folder / "%(name)s-%(batch_id)d.jl"
        crawl(GOOD, path, batch_item_count=1)
        crawl([{"n": 0}, *BAD], path, batch_item_count=1)
        self.assertEqual(self.numbers("*.previous.jl"), [1, 2])
        crawl(GOOD[:1], path, batch_item_count=1)
        self.assertEqual(self.numbers("*.previous.jl"), [])

    def test_a_job_keeps_the_file_from_before_it_until_it_is_whole(self):
        self.path.write_bytes(OLD)
        for _ in range(2):
            crawl(BAD, self.path, self.job)
            self.assertEqual(self.read("x.previous.jl"), OLD)
        with closing(open_store(Settings(self.job), "one")) as store:
            store.retry()
        crawl(BAD[:1], self.path, self.job)
        self.assertEqual((self.names(), self.numbers()), (["job", "x.jl"], [0]))


class Offer(Item):
    price = Field(serializer="{:.2f}".format)


@dataclass
class Bid:
    price: float = field(metadata={"serializer": "{:.3f}".format})


class NestedSerializerTests(NumbersCase):
    def test_every_format_applies_them_once_at_any_depth(self):
        item = {"offer": Offer(price=4.5), "more": [{"bid": Bid(1.5)}]}
        for kind in "jl", "json", "xml", "csv", "pickle", "marshal":
            for settings in {}, {"JOBDIR": str(self.folder / kind)}:
                crawler = crawl([item], self.folder / f"x.{kind}", settings)
                self.assertEqual(crawler.exit_status, 0)
                self.assertRegex(self.read(f"x.{kind}"), rb"(?s)4\.50.*1\.500")
