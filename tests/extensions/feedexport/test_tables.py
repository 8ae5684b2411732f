import gzip
import sqlite3
import sys
from contextlib import closing

from twisted.internet.defer import Deferred

from crawlkit.exceptions import SetupError
from crawlkit.exporters.sqlite import SqliteItemExporter
from crawlkit.extensions.feedexport import files, slot
from tests.exporters.test_tables import DUCK, EXPORTERS, query
from tests.extensions.feedexport import test_job
from tests.extensions.feedexport.support import FeedCase, crawl

ONE, TWO = {"n": 1}, {"n": 2}


class TableFeedTests(FeedCase):
    def rows(self, name):
        return query(self.folder / name)

    def sql(self, script):
        with closing(sqlite3.connect(self.folder / "x.sqlite")) as database:
            database.executescript(script)

    def test_adding_and_replacing(self):
        for name in "x.parquet", "x.sqlite":
            self.write(name, [ONE])
            self.write(name, [{"n": 2.5, "late": "a"}])
            self.assertEqual(self.rows(name), [{"n": 1, "late": None}, {"n": 2.5, "late": "a"}])
            self.write(name, [TWO], overwrite=True)
            self.assertEqual(self.rows(name), [TWO])
        self.assertEqual(self.names(), ["x.parquet", "x.sqlite"])

    def test_batches_and_fields(self):
        for format in EXPORTERS:
            items = [{"n": n, "other": 0} for n in range(3)]
            self.write(f"%(batch_id)d.{format}", items, batch_item_count=2, fields={"n": "N"})
            self.assertEqual(self.rows(f"1.{format}"), [{"N": 0}, {"N": 1}])
            self.assertEqual(self.rows(f"2.{format}"), [{"N": 2}])

    def test_compressed(self):
        for format in EXPORTERS:
            self.write(f"x.{format}.gz", [ONE])
            with self.assertRaisesRegex(SetupError, "cannot be added to"):
                self.start(f"x.{format}.gz")
            packed = (self.folder / f"x.{format}.gz").read_bytes()
            (self.folder / f"x.{format}").write_bytes(gzip.decompress(packed))
            self.assertEqual(self.rows(f"x.{format}"), [ONE])

    def test_a_file_of_another_kind_stops_the_start_and_stays(self):
        cases = [(name, b"a,b\n1,2\n", "is not an? \\w+") for name in ("x.parquet", "x.sqlite")]
        cases += [("x.sqlite", b"SQLite format 3\0" + b"?" * 200, "cannot be read")]
        for name, content, message in cases:
            for overwrite in True, False:
                (self.folder / name).write_bytes(content)
                with self.assertRaisesRegex(SetupError, f"{name}: .*{message}"):
                    self.start(name, overwrite=overwrite)
                self.assertEqual(self.read(name), content)
        for content in b"PAR1 and no more", b"PAR1 and nonsense PAR1":
            (self.folder / "x.parquet").write_bytes(content)
            with self.assertRaisesRegex(SetupError, "damaged"):
                self.start("x.parquet")
        self.assertEqual(self.names(), ["x.parquet", "x.sqlite"])

    def test_a_parquet_file_whose_values_would_change_is_not_added_to(self):
        row = "SELECT TIMESTAMP_NS '2024-01-01 00:00:00.000000001' AS seen"
        DUCK.sql(row).write_parquet(str(self.folder / "x.parquet"))
        with self.assertRaisesRegex(SetupError, "column 'seen' has a type"):
            self.start("x.parquet")

    def test_a_missing_extra_is_named(self):
        hidden = {"arro3.core": None, "arro3.io": None}
        loaded = {name: each for name, each in sys.modules.items() if "exporters.parquet" in name}
        self.addCleanup(sys.modules.update, loaded | {name: sys.modules[name] for name in hidden})
        sys.modules.update(hidden)
        del sys.modules["crawlkit.exporters.parquet"]
        with self.assertRaisesRegex(SetupError, "pip install arro3-core arro3-io"):
            self.start("x.parquet")
        self.assertEqual(self.names(), [])

    def test_an_item_that_fits_no_column_is_a_loss(self):
        for name in "x.parquet", "x.sqlite":
            crawler = crawl([ONE, {"n": object()}, TWO], self.folder / name)
            self.assertEqual((crawler.exit_status, self.rows(name)), (3, [ONE, TWO]))

    def test_other_tables_of_a_database_stay(self):
        self.sql("CREATE TABLE notes (text); INSERT INTO notes VALUES ('mine')")
        self.write("x.sqlite", [ONE])
        self.write("x.sqlite", [TWO], overwrite=True)
        self.assertEqual(self.rows("x.sqlite"), [TWO])
        self.assertEqual(
            query(self.folder / "x.sqlite", "(SELECT * FROM notes) a"), [{"a": "mine"}]
        )

    def test_rows_that_the_old_file_refuses_are_kept_beside_it(self):
        self.sql("CREATE TABLE items (n UNIQUE); INSERT INTO items VALUES (1)")
        (failure,) = self.write("x.sqlite", [TWO, ONE]).failures
        self.assertRegex(failure, "UNIQUE.*x.rejected.sqlite")
        self.assertEqual(self.rows("x.sqlite"), [ONE])
        self.assertEqual(self.rows("x.rejected.sqlite"), [TWO, ONE])

    def test_a_database_that_is_open_in_wal_mode_is_not_replaced(self):
        self.sql("PRAGMA journal_mode = WAL; CREATE TABLE items (n)")
        self.write("x.sqlite", [ONE])
        run = self.start("x.sqlite").scrape(TWO)
        with closing(sqlite3.connect(self.folder / "x.sqlite")) as other:
            other.executescript("INSERT INTO items VALUES (3)")
            self.assertRegex(run.close().failures[0], "WAL mode")
            with self.assertRaisesRegex(SetupError, "WAL mode"):
                self.start("x.sqlite")
        self.assertEqual(self.rows("x.sqlite"), [ONE, {"n": 3}])
        self.assertEqual(self.rows("x.rejected.sqlite"), [TWO])

    def test_the_file_is_written_off_the_reactor(self):
        written, waiting = [], []
        self.patch(SqliteItemExporter, "write_file", lambda *_: written.append(1))
        self.patch(slot, "in_thread", lambda _, work: waiting.append(work) or Deferred())
        run = self.start("x.sqlite").scrape(ONE)
        (held,) = run.feeds.slots
        self.addCleanup(held.output.discard)
        self.assertNoResult(run.feeds.close_spider(run.spider))
        self.assertEqual(written, [])
        waiting[0]()
        self.assertEqual(written, [1])


class KilledTableTests(test_job.JobCase):
    """As for the other formats, a job is resumed from every state that its folder has been in."""

    watched, remember = test_job.KillTests.watched, test_job.KillTests.remember
    check = test_job.KillTests.check

    def setUp(self):
        super().setUp()
        self.moments = None
        for owner, name in (test_job.CursorFile, "save"), (files.LocalFile, "replace_with_part"):
            self.patch(owner, name, self.watched(getattr(owner, name)))
        self.patch(files.os, "fsync", lambda _: None)

    def contents(self):
        return [query(path) for path in sorted((self.folder / "out").iterdir())]

    def test_appending(self):
        for format in EXPORTERS:
            self.check(f"x.{format}", [{"old": 1}], stop_at=4)

    def test_overwriting(self):
        for format in EXPORTERS:
            self.check(f"x.{format}", stop_at=4, overwrite=True)

    def test_batches(self):
        for format in EXPORTERS:
            self.check(f"%(batch_id)d.{format}", batch_item_count=3)
