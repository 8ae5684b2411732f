import gzip
import io
import json
import re
import sys
import zipfile

from twisted.internet.defer import Deferred

from crawlkit import signals
from crawlkit.exporters import BaseItemExporter
from crawlkit.extensions.feedexport import (
    BlockingFeedStorage,
    FileFeedStorage,
    apply_uri_params,
)
from tests.exporters.support import Cup, Tea
from tests.extensions.feedexport.support import GZIP, FeedCase, Run

NUMBERS = [{"n": number} for number in range(5)]


class OptionTests(FeedCase):
    def test_no_feeds_no_extension(self):
        self.assertIsNone(Run({}).feeds)

    def test_utf8_by_default(self):
        self.write("x.jsonl", [{"a": "é"}])
        self.assertEqual(self.read("x.jsonl").decode(), '{"a": "é"}\n')

    def test_feed_uri_and_the_other_settings(self):
        settings = {
            "FEED_URI": (self.folder / "new folder" / "x").as_uri(),
            "FEED_FORMAT": "csv",
            "FEED_EXPORT_FIELDS": "b,a",
            "FEED_EXPORT_ENCODING": "latin1",
        }
        Run(settings).open().scrape({"a": "é", "b": 1, "c": 2}).close()
        self.assertEqual(self.read("new folder/x"), b"b,a\r\n1,\xe9\r\n")

    def test_formulas_and_the_setting_for_them(self):
        self.write("safe.csv", [{"a": "=1+1", "b": -1}])
        self.write("raw.csv", [{"a": "=1+1", "b": -1}], {"FEED_EXPORT_ESCAPE_FORMULAS": False})
        self.assertEqual(self.read("safe.csv"), b"a,b\r\n'=1+1,-1\r\n")
        self.assertEqual(self.read("raw.csv"), b"a,b\r\n=1+1,-1\r\n")

    def test_empty_feeds(self):
        self.write("kept.json", [])
        self.write("dropped.json", [], store_empty=False)
        self.assertEqual(self.names(), ["kept.json"])
        self.assertEqual(json.loads(self.read("kept.json")), [])

    def test_item_classes_and_filters(self):
        class Large:
            def __init__(self, feed_options):
                self.least = feed_options["least"]

            def accepts(self, item):
                return getattr(item, "size", 0) >= self.least

        items = [Tea(name="a"), Cup(1), Cup(3), {"b": 1}]
        self.write("teas.jl", items, item_classes=["tests.exporters.support.Tea"])
        self.write("large.jl", items, item_filter=Large, least=2)
        self.assertEqual(self.read("teas.jl"), b'{"name": "a"}\n')
        self.assertEqual(self.read("large.jl"), b'{"size": 3, "colour": "WHITE"}\n')


class UriTests(FeedCase):
    def test_parameters(self):
        self.write("%(name)s %(shelf)s %(time)s.jl", NUMBERS)
        [name] = self.names()
        self.assertTrue(re.fullmatch(r"teas top \d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\+00-00.jl", name))

    def test_a_function_may_return_or_change_the_parameters(self):
        self.write("%(x)s.jl", NUMBERS, uri_params=lambda params, spider: {"x": spider.shelf})
        self.write("%(x)s.jl", NUMBERS, {"FEED_URI_PARAMS": lambda params, _: params.update(x=1)})
        self.assertEqual(self.names(), ["1.jl", "top.jl"])

    def test_other_percent_signs(self):
        self.assertEqual(apply_uri_params("a%20b%%%(n)03d", {"n": 7}), "a%20b%007")


class BatchTests(FeedCase):
    def test_each_batch_is_a_whole_file_and_is_announced(self):
        events = []
        run = self.start("%(batch_id)02d.json", batch_item_count=2)
        connect = run.crawler.signals.connect
        connect(
            lambda slot: events.append((slot.batch_id, slot.itemcount)), signals.feed_slot_closed
        )
        connect(lambda: events.append("all"), signals.feed_exporter_closed)
        run.scrape(*NUMBERS).close()
        batches = [json.loads(self.read(name)) for name in self.names()]
        self.assertEqual(batches, [NUMBERS[:2], NUMBERS[2:4], NUMBERS[4:]])
        self.assertEqual(events, [(1, 2), (2, 2), (3, 1), "all"])
        self.assertEqual(run.crawler.stats.get_value("feedexport/success_count/FileFeedStorage"), 3)

    def test_no_empty_last_batch(self):
        settings = {"FEED_EXPORT_BATCH_ITEM_COUNT": 1}
        self.write("%(batch_time)s.jl", [Cup(1), Cup(2), {}], settings, item_classes=[Cup])
        self.assertEqual(len(self.names()), 2)


class StorageTests(FeedCase):
    def run_with(self, storage, uri="mine://x", **options):
        return Run({"FEED_STORAGES": {"mine": storage}, "FEEDS": {uri: options}}).open()

    def test_stdout(self):
        self.patch(sys, "stdout", io.TextIOWrapper(io.BytesIO()))
        Run({"FEEDS": {"stdout:": {"format": "csv"}}}).open().scrape({"a": 1}, {"b": 2}).close()
        self.assertEqual(sys.stdout.buffer.getvalue(), b"a,b\r\n1,\r\n,2\r\n")

    def test_an_old_blocking_storage(self):
        stored = {}

        class Old(BlockingFeedStorage):
            def __init__(self, uri):
                self.uri = uri

            def _store_in_thread(self, file):
                file.seek(0)
                stored[self.uri] = gzip.decompress(file.read())

        self.run_with(Old, format="csv", **GZIP).scrape({"a": 1}, {"b": 2}).close()
        self.assertEqual(stored, {"mine://x": b"a,b\r\n1,\r\n,2\r\n"})

    def test_what_could_not_be_stored_is_kept(self):
        class Down(BlockingFeedStorage):
            def __init__(self, uri):
                pass

            def _store_in_thread(self, file):
                raise RuntimeError("no service")

        settings = {"FEED_STORAGES": {"mine": Down}, "FEED_TEMPDIR": str(self.folder)}
        run = Run({**settings, "FEED_URI": "mine://x"}).open().scrape({"a": 1}).close()
        self.assertIn("no service", run.failures[0])
        self.assertEqual(run.crawler.stats.get_value("feedexport/failed_count/Down"), 1)
        self.assertEqual([self.read(name) for name in self.names()], [b'{"a": 1}\n'])

    def test_a_slow_storage_holds_back_items_and_the_close(self):
        uploads = []

        class Slow:
            def __init__(self, uri, *, feed_options=None):
                pass

            def open(self, spider):
                return io.BytesIO()

            async def store(self, file):
                uploads.append(Deferred())
                await uploads[-1]

        run = self.run_with(Slow, "mine://%(batch_id)d", format="jl", batch_item_count=1)
        waits = [run.feeds.item_scraped({}, run.spider) for _ in range(9)]
        self.assertEqual(waits[:8], [None] * 8)
        self.assertNoResult(waits[8])
        closing = run.feeds.close_spider(run.spider)
        for upload in uploads:
            self.assertNoResult(closing)
            upload.callback(None)
        self.successResultOf(waits[8])
        self.successResultOf(closing)

    def test_a_file_storage_subclass_gets_the_finished_file(self):
        seen = []

        class Announcing(FileFeedStorage):
            def store(storage, file):
                super().store(file)
                seen.append(json.loads(self.read(file.name)))

        for item in NUMBERS[:2]:
            self.write("x.json", [item], {"FEED_STORAGES": {"": Announcing}})
        self.assertEqual(seen, [NUMBERS[:1], NUMBERS[:2]])

    def test_an_exporter_that_seeks_and_takes_the_crawler(self):
        class Zipped(BaseItemExporter):
            @classmethod
            def from_crawler(cls, crawler, file, **options):
                exporter = cls(**options)
                exporter.archive = zipfile.ZipFile(file, "w")
                return exporter

            def export_item(self, item):
                self.archive.writestr(str(item["n"]), "")

            def finish_exporting(self):
                self.archive.close()

        self.write("x.zip", NUMBERS, {"FEED_EXPORTERS": {"zip": Zipped}}, overwrite=True)
        with zipfile.ZipFile(self.folder / "x.zip") as archive:
            self.assertEqual([archive.read(name) for name in "01234"], [b""] * 5)
