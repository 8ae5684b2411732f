import gzip
import json
import random
import shutil

from twisted.internet.defer import succeed

from crawlkit.exceptions import SetupError
from crawlkit.exporters import JsonItemExporter
from crawlkit.extensions.feedexport import files, outputs
from crawlkit.extensions.feedexport.job import CursorFile
from crawlkit.frontier.items import pack_item
from tests.extensions.feedexport.support import TEXT_FORMATS, FeedCase

ITEMS = [{"n": n, f"column {n // 3}": "a\nb"} for n in range(8)]


class Log:
    """An item log that holds what a test commits."""

    job_id, trusted = "a job", True

    def __init__(self, folder, items=()):
        self.folder = folder
        self.items = list(items)
        self.checks = []

    def read(self, after, limit):
        records = [pack_item(item, True) for item in self.items[after : after + limit]]
        return succeed(list(enumerate(records, after + 1)))

    def write_note(self, name, data):
        return succeed(None)

    def end(self):
        return succeed(len(self.items))


class Wrapped(JsonItemExporter):
    def start_exporting(self):
        self.file.write(b'{"items": [')

    def finish_exporting(self):
        self.file.write(b"]}")


SETTINGS = {"FEED_EXPORTERS": {"wrapped": Wrapped}}


class JobCase(FeedCase):
    def job(self, name, items=(), **options):
        self.log = Log(self.folder / "job", items)
        return self.start(f"out/{name}", SETTINGS, self.log, **options)

    def contents(self):
        paths = sorted((self.folder / "out").iterdir())
        return [self.read(f"out/{path.name}") for path in paths]

    def clear(self):
        for path in self.folder.iterdir():
            shutil.rmtree(path)


class KillTests(JobCase):
    """The folder is copied around every change to it, and the job resumed from each copy."""

    def setUp(self):
        super().setUp()
        self.moments = None
        for owner, name in [
            (CursorFile, "save"),
            (files.LocalFile, "replace_with_part"),
            (outputs, "write_all"),
        ]:
            self.patch(owner, name, self.watched(getattr(owner, name)))
        self.patch(files.os, "fsync", lambda _: None)

    def watched(self, function):
        def call(*arguments):
            self.remember()
            if function is files.write_all:  # A write may be cut short.
                function(arguments[0], arguments[1][:7])
                self.remember()
                arguments = arguments[0], arguments[1][7:]
            function(*arguments)
            self.remember()

        return call

    def remember(self):
        if self.moments is not None:
            held = {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
            if (moment := (len(self.log.items), held)) not in self.moments:
                self.moments.append(moment)

    def check(self, name, earlier=(), stop_at=None, **options):
        def prepare():
            self.clear()
            if earlier:
                self.write(f"out/{name}", earlier, SETTINGS, **options)

        prepare()
        self.write(f"out/{name}", ITEMS, SETTINGS, **options)
        expected = self.contents()

        prepare()
        self.moments, dice = [], random.Random(name)
        run = self.job(name, **options)
        for count, item in enumerate(ITEMS, 1):
            self.log.items.append(item)
            run.clock.advance(dice.choice([0, 1, 10]))
            self.remember()
            if count == stop_at:
                run.close()
                run = self.job(name, self.log.items, **options)
        run.close()
        moments, self.moments = self.moments, None
        self.assertEqual(self.contents(), expected)
        self.assertEqual(run.clock.getDelayedCalls(), [])

        for committed, held in moments:
            self.clear()
            for path, data in held.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            run = self.job(name, ITEMS[:committed], **options)
            self.log.items = ITEMS
            self.assertEqual(run.close().failures, [])
            self.assertEqual(self.contents(), expected, held)

    def test_appending(self):
        for format in *TEXT_FORMATS, "pickle", "wrapped", "jsonl.gz", "csv.gz", "wrapped.gz":
            self.check(f"x.{format}", [{"old": 1}], stop_at=4)

    def test_replacing(self):
        for format in "json", "csv", "wrapped", "xml.gz":
            self.check(f"x.{format}", [{"old": 1}], stop_at=4, overwrite=True)

    def test_a_new_file(self):
        self.check("x.json")
        self.check("x.csv", encoding="utf-16")
        self.check("x.csv", [{"n": 0}], fields={"column 1": "One", "n": "N"})

    def test_batches_and_names_with_times(self):
        self.check("%(batch_id)d.csv", batch_item_count=3)
        self.check("%(batch_id)d.json.gz", ITEMS[:4], batch_item_count=2)
        self.check("%(batch_time)s.xml", batch_item_count=3, overwrite=True)
        self.check("%(batch_time)s.jsonl", stop_at=2)


class RerunTests(JobCase):
    def test_only_committed_items_are_written(self):
        run = self.job("x.jsonl", ITEMS[:1]).scrape(*ITEMS).close()
        self.assertEqual(json.loads(self.read("out/x.jsonl")), ITEMS[0])
        self.assertEqual(run.failures, [])

    def test_a_finished_feed_is_left_alone_and_a_deleted_one_is_written_again(self):
        path = self.folder / "out" / "x.json.gz"
        self.job(path.name, ITEMS, overwrite=True).close()
        before = path.stat()
        self.job(path.name, ITEMS, overwrite=True).close()
        self.assertEqual(path.stat(), before)
        path.unlink()
        self.job(path.name, ITEMS, overwrite=True).close()
        self.assertEqual(json.loads(gzip.decompress(path.read_bytes())), ITEMS)

    def test_a_stored_batch_may_be_taken_away(self):
        self.job("%(batch_id)d.json", ITEMS[:4], batch_item_count=3).close()
        shutil.rmtree(self.folder / "out")
        self.job("%(batch_id)d.json", ITEMS[:5], batch_item_count=3).close()
        self.assertEqual(list(map(json.loads, self.contents())), [ITEMS[4:5]])

    def test_another_crawl_may_append_between_runs(self):
        self.job("x.json", ITEMS[:1]).close()
        self.write("out/x.json", [{}])
        self.job("x.json", ITEMS[:2]).close()
        self.assertEqual(json.loads(self.read("out/x.json")), [ITEMS[0], {}, ITEMS[1]])

    def test_a_file_replaced_after_a_kill_is_not_cut(self):
        run = self.job("x.jsonl", ITEMS)
        run.clock.advance(10)
        run.feeds._writers[0].discard()
        self.write("out/x.jsonl", [{"other": 1}] * 100, overwrite=True)
        error = self.assertRaises(SetupError, self.job, "x.jsonl", ITEMS)
        self.assertIn("has been changed", str(error))
        self.assertEqual(self.read("out/x.jsonl"), b'{"other": 1}\n' * 100)

    def test_a_damaged_cursor_is_named(self):
        self.job("x.jsonl", ITEMS).close()
        [path] = (self.folder / "job" / "feeds").glob("*.json")
        self.assertEqual(path.stat().st_mode & 0o077, 0)
        path.write_text("{")
        self.assertIn(str(path), str(self.assertRaises(SetupError, self.job, "x.jsonl", ITEMS)))

    def test_a_log_that_a_power_cut_shortened_loses_nothing(self):
        self.job("x.json", ITEMS[:3]).close()
        with self.assertLogs("crawlkit.extensions.feedexport", "WARNING"):
            run = self.job("x.json", ITEMS[:2])
        self.log.items.append(ITEMS[3])
        run.close()
        self.assertEqual(json.loads(self.read("out/x.json")), ITEMS[:4])

    def test_workers_on_one_machine_take_turns(self):
        log = Log(None, ITEMS[:3])
        first, second = (self.start("x.json", log=log) for _ in "12")
        second.clock.advance(1)
        first.close()
        log.items = ITEMS
        self.assertEqual(second.close().failures, [])
        self.assertEqual(json.loads(self.read("x.json")), ITEMS)
