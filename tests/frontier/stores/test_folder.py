import os
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.core.scheduler import Scheduler
from crawlkit.exceptions import SetupError
from crawlkit.frontier.stores import folder
from crawlkit.settings import Settings
from crawlkit.utils.job import job_dir
from tests.frontier.support import InSqlite, wait_until
from tests.frontier.test_frontiers import Links, anything

LINKS = {"root": [str(number) for number in range(300)]}

OPENING = """
import os, sys
from crawlkit.exceptions import SetupError
from crawlkit.frontier.stores import open_job, open_store
from crawlkit.frontier.stores.base import Batch, Entry
from crawlkit.settings import Settings
settings = Settings({"JOBDIR": sys.argv[1]})
store = open_job(settings, "job")
"""

FORKING = """
store.join("parent", 9)
store.exchange("parent", Batch([Entry(b"item")]))
if os.fork():
    os.kill(os.getpid(), 9)
for use in (lambda: store.exchange("parent", Batch()), lambda: open_store(settings, "job")):
    try:
        use()
    except SetupError as error:
        print(error, flush=True)
sys.stdin.read()
"""

WITHOUT_POSIX = """
import os, sys
from crawlkit import Spider
from crawlkit.testing import run_crawl
import crawlkit.extensions.feedexport.files  # It goes by sys.platform.
sys.modules.update(fcntl=None, grp=None, pwd=None)
del os.geteuid, os.getuid, os.fork, os.register_at_fork, os.O_DIRECTORY, os.O_NOFOLLOW, os.fchmod
def files_only(path, *more, open=os.open):
    assert not os.path.isdir(path), path
    return open(path, *more)
os.open = files_only
class One(Spider):
    name, start_urls = "job", ["http://a.test/"]
    def parse(self, response):
        yield {}
print([len(run_crawl(One, lambda _: "ok", {"JOBDIR": sys.argv[1]}).items) for _ in range(2)])
"""


class FolderTests(InSqlite, SynchronousTestCase):
    def contents(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        files = (path for path in files if not path.name.endswith(("-shm", ".lock")))
        return {path.name: path.read_bytes() for path in files}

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

    def python(self, source):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([sys.executable, "-c", source, self.folder], text=True, **pipes)
        self.addCleanup(process.__exit__, None, None, None)
        return process

    def test_a_refusal_in_this_process_does_not_lift_the_lock_for_others(self):
        running = self.start(Links, anything)
        self.assertRaises(SetupError, self.crawl, Links, anything)
        self.assertIn("in use by another crawl", self.python(OPENING).communicate()[1])
        running.finish()

    def test_a_forked_child_does_not_keep_the_lock(self):
        parent = self.python(OPENING + FORKING)
        parent.wait()
        self.assertEqual(len(self.crawl(Links, anything).items), 1)

    def test_a_forked_child_neither_uses_the_job_nor_closes_it_at_exit(self):
        parent = self.python(OPENING + FORKING)
        parent.wait()
        before = self.contents()
        self.assertEqual(parent.communicate()[0].count("when this process was forked"), 2)
        self.assertEqual(self.contents(), before)
        self.assertEqual(self.store().items(0, 9), [(1, b"item")])

    def test_a_job_needs_nothing_of_posix(self):
        said, errors = self.python(WITHOUT_POSIX).communicate()
        self.assertEqual(said, "[1, 0]\n", errors)

    def test_on_a_network_disk_a_job_is_opened_only_when_no_crawl_has_it(self):
        mounts, device = self.folder.parent / "mounts", self.folder.stat().st_dev
        line = f"36 35 {os.major(device)}:{os.minor(device)} / /mnt rw shared:1 - %s host:/ rw\n"
        self.patch(folder, "_MOUNTS", mounts)
        running = self.start(Links, anything)
        mounts.write_text(line % "ext4")
        self.store().close()
        mounts.write_text(line % "nfs4")
        self.assertRaisesRegex(SetupError, "in use .* on a local disk", self.store)
        running.finish()
        self.assertEqual(self.store().status().done, 1)

    def test_the_log_cannot_restart_under_a_checkpoint(self):
        self.crawl(Links, anything)
        path = self.folder / "job.sqlite"
        db, guard, writer = (folder.connect(path) for _ in range(3))
        for each in (db, guard, writer):
            self.addCleanup(each.close)

        def commit(*_):
            writer.execute("INSERT INTO items (data) VALUES ('x')")

        commit()
        folder._checkpoint(db, guard, "DEFERRED")
        before = path.read_bytes()
        # This commit restarts the log, which is all copied, just as the next checkpoint begins.
        db.set_trace_callback(commit)
        folder._checkpoint(db, guard, "DEFERRED")
        self.assertEqual(path.read_bytes(), before)
        db.set_trace_callback(None)
        folder._checkpoint(db, guard, "DEFERRED")
        self.assertNotEqual(path.read_bytes(), before)

    def test_the_log_starts_afresh_under_constant_commits(self):
        self.crawl(Links, anything)
        self.patch(folder, "FLUSH_EVERY", 0.001)
        self.patch(folder, "LOG_PAGES", 1)
        flusher = folder.Flusher(self.folder / "job.sqlite")
        with closing(folder.connect(self.folder / "job.sqlite")) as db:
            flusher.start()
            self.addCleanup(flusher.stop)

            def has_restarted():
                db.execute("INSERT INTO items (data) VALUES ('x')")
                # The log's header counts its restarts.
                return (self.folder / "job.sqlite-wal").read_bytes()[12:16] != bytes(4)

            wait_until(has_restarted)

    def test_a_folder_or_database_that_others_can_write(self):
        self.crawl(Links, anything)
        for path, mode in ((self.folder, 0o707), (self.folder / "job.sqlite", 0o606)):
            path.chmod(mode)
            self.assert_refused("can be written by others.*chmod -R go-w")
            self.assertRaisesRegex(SetupError, "written by others", self.store)
            self.crawl(Links, anything, {"JOBDIR_CHECK_PERMISSIONS": False})
            path.chmod(mode & 0o700)

    def test_a_group_may_write_only_if_the_user_is_alone_in_it(self):
        found = SimpleNamespace(st_uid=1000, st_gid=1000, st_mode=0o775)

        def check(uid=1000, name="ann", members=()):
            with (
                patch("os.stat", return_value=found),
                patch("os.geteuid", return_value=uid),
                patch("pwd.getpwuid", return_value=SimpleNamespace(pw_name="ann")),
                patch("grp.getgrgid", return_value=SimpleNamespace(gr_name=name, gr_mem=members)),
            ):
                return job_dir(Settings(self.job), create=False)

        self.assertEqual(check(), str(self.folder))
        self.assertRaisesRegex(SetupError, "written by others", check, name="staff")
        self.assertRaisesRegex(SetupError, "written by others", check, members=["bob"])
        self.assertRaisesRegex(SetupError, "belongs to another user", check, uid=0)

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
        run.crawler.engine.scheduler._frontier.session.store._db.execute(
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
