import sqlite3
import stat
import threading
from contextlib import closing

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.core.scheduler import Scheduler
from crawlkit.exceptions import SetupError
from tests.frontier.support import InSqlite
from tests.frontier.test_frontiers import Links, anything

LINKS = {"root": [str(number) for number in range(300)]}


class FolderTests(InSqlite, SynchronousTestCase):
    def contents(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.name: path.read_bytes() for path in files if not path.name.endswith("-shm")}

    def assert_refused(self, message, spider=Links):
        before = self.contents()
        with self.assertRaisesRegex(SetupError, message):
            self.crawl(spider, anything)
        self.assertEqual(self.contents(), before)

    def database(self):
        return closing(sqlite3.connect(self.folder / "job.sqlite", isolation_level=None))

    def test_a_folder_in_use(self):
        running = self.start(Links, anything)
        with self.assertRaisesRegex(SetupError, "in use by another crawl"):
            self.crawl(Links, anything)
        self.assertEqual(len(running.finish().items), 1)
        self.assertEqual(self.crawl(Links, anything).finish_reason, "finished")

    def test_another_spiders_folder(self):
        self.crawl(Links, anything)
        self.assert_refused(
            "belongs to the spider 'job'", type("Other", (Links,), {"name": "other"})
        )

    def test_scrapys_folder(self):
        (self.folder / "requests.queue").mkdir()
        (self.folder / "requests.seen").write_bytes(b"\x00\x14\xff" * 9)
        self.assert_refused("written by Scrapy")

    def test_a_newer_format(self):
        self.crawl(Links, anything)
        with self.database() as db:
            db.execute("PRAGMA user_version = 2")
        self.assert_refused("newer crawlkit")

    def test_damage_of_each_kind(self):
        self.crawl(Links, anything, links=LINKS)
        path = self.folder / "job.sqlite"
        whole = path.read_bytes()
        for damaged in (b"", b"not a database" * 99, whole[:-9000], whole[:-8192] + b"\xff" * 8192):
            path.write_bytes(damaged)
            self.assert_refused("is damaged")

    def test_a_database_that_has_lost_its_counts(self):
        self.crawl(Links, anything, links=LINKS)
        with self.database() as db:
            db.executescript("DELETE FROM counts")
        self.assert_refused("is damaged")

    def test_a_missing_database_or_one_of_another_program(self):
        (self.folder / "job.sqlite-wal").write_bytes(b"log")
        self.assert_refused("damaged: job.sqlite is missing")
        self.wipe()
        with self.database() as db:
            db.execute("CREATE TABLE other (x)")
        self.assert_refused("not a crawlkit job")

    def test_a_file_in_the_folders_place(self):
        self.folder.rmdir()
        self.folder.write_text("mine")
        self.assert_refused("cannot be used as a folder")

    def test_a_creation_that_was_cut_short_starts_again(self):
        (self.folder / "job.new").write_bytes(b"half")
        self.assertEqual(len(self.crawl(Links, anything).items), 1)

    def test_only_the_owner_can_read_a_job(self):
        self.folder.rmdir()
        feeds = {str(self.folder.parent / "items.jsonl"): {"format": "jsonl"}}
        run = self.start(Links, anything, {"FEEDS": feeds})
        paths = [self.folder, *self.folder.rglob("*")]
        self.assertIn("job.sqlite-wal", [path.name for path in paths])
        self.assertEqual([path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o77], [])
        run.finish()

    def test_a_full_disk_stops_the_crawl_and_it_resumes(self):
        run = self.start(Links, anything, links=LINKS)
        run.crawler.engine.scheduler._frontier._session.store._db.execute(
            "PRAGMA max_page_count = 1"
        )
        run.finish(allow_errors=True)
        self.assertEqual(run.finish_reason, "job_error")
        self.assertRegex(run.crawler.failures[0], "disk is full.* run the same command")
        self.crawl(Links, anything, links=LINKS)
        self.assertCountEqual([item["page"] for item in self.committed()], ["root", *LINKS["root"]])

    def test_another_writer_is_waited_for_without_blocking(self):
        run = self.start(Links, anything, links=LINKS)
        with self.database() as db:
            db.execute("BEGIN IMMEDIATE")
            run.advance(0.5)
            self.assertEqual(len(run.items), 1)
        self.assertEqual(len(run.finish().items), 301)

    def test_the_last_commit_is_waited_for_even_if_a_subclass_drops_the_result(self):
        class Careless(Scheduler):
            def close(self, reason):
                super().close(reason)

        run = self.start(Links, anything, {"SCHEDULER": Careless}, links=LINKS)
        with self.database() as db:
            db.execute("BEGIN IMMEDIATE")
            run.crawler.stop()
            run.advance(0.5)
            self.assertTrue(run.crawler.crawling)
        self.assertEqual(run.finish().items, self.committed())
        self.assertEqual(self.store().status().workers, 0)

    def test_a_crawl_leaves_no_thread(self):
        before = set(threading.enumerate())
        self.crawl(Links, anything)
        self.assertLessEqual(set(threading.enumerate()), before)
