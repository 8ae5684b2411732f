"""The library's entry points inside whole programs, each run in a process of its own."""

import os
import tempfile
import textwrap
from ast import literal_eval

from twisted.trial.unittest import SynchronousTestCase

from tests.support import require_module, run_python
from tests.support.servers import reply, serve_raw

HEAD = """
import os, sys, threading
import crawlkit
from twisted.internet import defer, task, threads

class Pages(crawlkit.Spider):
    name, pages = "pages", 1
    def start_requests(self):
        return (crawlkit.Request(f"{sys.argv[1]}{n}") for n in range(self.pages))
    def parse(self, response):
        yield from ({"id": f"{response.url.split('/')[-1]}-{n}"} for n in range(3))

class Threaded(Pages):
    def parse(self, response):
        return threads.deferToThread(list, super().parse(response))
"""
WAYS = """
import asyncio
from crawlkit.crawler import AsyncCrawlerRunner, CrawlerProcess

def blocking(spider=Threaded):
    return len(crawlkit.crawl_blocking(spider).items)

def awaited(spider=Threaded):
    async def main():
        return len((await crawlkit.crawl(spider)).items)
    return asyncio.run(main())

def streamed(spider=Threaded):
    async def main():
        return len([item async for item in crawlkit.stream(spider)])
    return asyncio.run(main())

def runner(spider=Threaded):
    async def main():
        runner = AsyncCrawlerRunner()
        await runner.crawl(crawler := runner.create_crawler(spider))
        return crawler.stats.get_value("item_scraped_count")
    return asyncio.run(main())

def process(spider=Threaded):
    process = CrawlerProcess({"LOG_LEVEL": "ERROR"})
    process.crawl(crawler := process.create_crawler(spider))
    process.start()
    return crawler.stats.get_value("item_scraped_count")

WAYS = blocking, awaited, streamed, runner, process

class Sleepy(Pages):
    async def parse(self, response):
        await asyncio.sleep(0.001)
        return list(super().parse(response))
"""
# Like Windows' default loop, it runs callbacks and timers but cannot watch a socket.
NO_SELECTOR = """
import asyncio
class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._selector, self.woken = self, threading.Semaphore(0)
    def select(self, timeout): self.woken.acquire(timeout=timeout)
    def _write_to_self(self): self.woken.release()
    def _process_events(self, events): pass
import warnings
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    asyncio.get_event_loop_policy()._loop_factory = Loop
"""
# The names that Windows lacks, and its refusal to rename or remove a file that is open.
WINDOWS = """
import contextlib, select, signal, sysconfig
from twisted.internet import asyncioreactor, endpoints  # These have their own way.
sysconfig.get_config_vars()
sys.platform, asyncio.ProactorEventLoop = "win32", Loop
for name in ("fcntl", "resource", "pwd", "grp", "termios"):
    sys.modules[name] = None
for owner, names in (
    (os, "fork register_at_fork getuid geteuid killpg uname fchmod O_NOFOLLOW"),
    (signal, "SIGHUP SIGUSR1 SIGUSR2 SIGQUIT SIGKILL SIGALRM SIGPIPE SIGWINCH"),
    (select, "poll"),
):
    for name in names.split():
        delattr(owner, name)

def is_open(path):
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):  # Another thread may close it meanwhile.
            if os.path.samestat(os.fstat(int(descriptor)), os.stat(path)):
                return True
    return False

def refuse_open_files(event, arguments):
    if event in ("os.rename", "os.remove"):
        for path in filter(is_open, arguments[: 2 if event == "os.rename" else 1]):
            raise PermissionError(13, "The file is in use", path)
sys.addaudithook(refuse_open_files)
"""
DJANGO = """
import django
from django.conf import settings
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}})
django.setup()
from django.db import connection, models
class Row(models.Model):
    text = models.TextField()
    class Meta: app_label = "shop"
with connection.schema_editor() as editor:
    editor.create_model(Row)
class Save:
    def process_item(self, item, spider):
        Row.objects.create(text=item["id"])
        return item
SAVE = {"ITEM_PIPELINES": {Save: 1}}
"""


class ProgramTestCase(SynchronousTestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = scratch.name
        self.url = serve_raw(self, reply(b"hello")).url("/")

    def output(self, *parts):
        """The value that a program printed. It must log nothing."""
        with open(f"{self.folder}/program.py", "w") as file:
            file.write(HEAD + "".join(map(textwrap.dedent, parts)))
        code = "import runpy; runpy.run_path('program.py', run_name='__main__')"
        done = run_python(code, self.url, cwd=self.folder)
        self.assertEqual(done.stderr, "")
        return literal_eval(done.stdout)


class InTurnTests(ProgramTestCase):
    def test_any_entry_point_may_follow_any_other(self):
        code = "print({way() for first in WAYS for then in WAYS for way in (first, then)})"
        for before in ("", "from twisted.internet import reactor\n"):
            self.assertEqual(self.output(before, WAYS, code), {3})

    def test_asyncio_spiders_run_whichever_reactor_was_imported(self):
        code = "from twisted.internet import reactor\nprint([way(Sleepy) for way in WAYS[:4]])"
        self.assertEqual(self.output(WAYS, code), [3] * 4)

    def test_the_host_may_run_its_reactor_before_and_after(self):
        code = """
            from twisted.internet import reactor
            counts = [blocking(), awaited()]
            reactor.callLater(0, reactor.stop)
            reactor.run()
            print([*counts, blocking(), awaited()])
        """
        self.assertEqual(self.output(WAYS, code), [3] * 4)

    def test_every_entry_point_works_in_a_forked_child_and_then_in_its_parent(self):
        if not hasattr(os, "fork"):
            self.skipTest("There is no fork here")
        code = """
            import warnings
            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside a thread pool.
            def forked(way):
                if not (child := os.fork()):
                    os._exit(way())
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            pairs = [(first(), forked(way)) for first in (blocking, process) for way in WAYS]
            print({*sum(pairs, (blocking(),))})
        """
        self.assertEqual(self.output(WAYS, code), {3})

    def test_threads_crawl_at_once_and_leave_none_behind(self):
        code = """
            from concurrent.futures import ThreadPoolExecutor
            with ThreadPoolExecutor(4) as pool:
                counts = set(pool.map(blocking, [Pages] * 20))
            print((counts, threading.active_count()))
        """
        self.assertEqual(self.output(WAYS, code), ({3}, 1))

    def test_a_notebook_may_use_every_entry_point(self):
        code = """
            async def cells():
                counts = [blocking(), len((await crawlkit.crawl(Sleepy)).items), process()]
                return [*counts, len((await crawlkit.crawl(Threaded)).items), blocking(Sleepy)]
            print(asyncio.run(cells()))
        """
        self.assertEqual(self.output(WAYS, code), [3] * 5)

    def test_a_loop_that_cannot_watch_sockets_as_on_windows(self):
        code = "print([way(Sleepy) for way in WAYS[::-1]], ',', threading.active_count())"
        self.assertEqual(self.output(NO_SELECTOR, WAYS, code), ([3] * 5, 1))

    def test_a_crawl_needs_none_of_the_names_that_windows_lacks(self):
        crawls = """
            crawlkit.crawl_blocking(Pages, {"FEEDS": {"out.jsonl": {"format": "jsonlines"}}})
            print([way(Pages) for way in WAYS] + [len(list(open("out.jsonl")))])
        """
        self.assertEqual(self.output(NO_SELECTOR, WINDOWS, WAYS, crawls), [3] * 6)

    def test_the_stand_in_for_windows_refuses_only_open_files(self):
        code = """
            with open("a", "w"), contextlib.suppress(PermissionError):
                os.rename("a", "b")
            os.rename("a", "c")
            print([os.path.exists(name) for name in "abc"])
        """
        self.assertEqual(self.output(NO_SELECTOR, WINDOWS, code), [False, False, True])

    def test_jobs_feeds_and_the_cache_work_as_on_windows(self):
        code = """
            import csv, json
            formats = {"a.json": "json", "a.csv": "csv", "b.json": "json", "b.csv": "csv"}
            feeds = {n: {"format": f, "overwrite": n < "b"} for n, f in formats.items()}
            plain = {"FEEDS": feeds, "HTTPCACHE_ENABLED": True, "CONCURRENT_REQUESTS": 1}
            job = {**plain, "JOBDIR": "job"}
            for settings in (plain, plain, {**job, "CLOSESPIDER_PAGECOUNT": 1}, job):
                result = crawlkit.crawl_blocking(Pages, settings, pages=5)
                assert not (result.failures or result.errors), result
            read = {"json": json.load, "csv": lambda file: list(csv.DictReader(file))}
            print([len(read[format](open(name))) for name, format in formats.items()])
        """
        self.assertEqual(self.output(NO_SELECTOR, WINDOWS, code), [15, 15, 45, 45])

    def test_workers_are_refused_on_windows(self):
        with open(f"{self.folder}/pages.py", "w") as file:
            file.write(HEAD.partition("class Threaded")[0])
        code = """
            from crawlkit.cmdline import execute
            execute(["crawlkit", "runspider", "pages.py", "--workers", "2"])
        """
        program = HEAD + NO_SELECTOR + WINDOWS + textwrap.dedent(code)
        done = run_python(program, cwd=self.folder, check=False)
        self.assertEqual(done.returncode, 2)
        self.assertIn("--workers does not run on Windows", done.stderr)

    def test_crawling_again_opens_no_more_descriptors(self):
        code = """
            counts = []
            for _ in range(3):
                assert {way(Pages) for way in (process, *WAYS)} == {3}
                counts.append(len(os.listdir("/dev/fd")))
            print(counts[2] - counts[1])
        """
        for before in ("", "from twisted.internet import reactor\n"):
            self.assertEqual(self.output(before, WAYS, code), 0)


class AsyncioTests(ProgramTestCase):
    def test_tasks_and_time_limits_leave_nothing_behind(self):
        code = """
            import asyncio
            async def main():
                started = asyncio.create_task(crawlkit.crawl(Pages))
                results = await asyncio.gather(started, crawlkit.crawl(Pages, pages=2))
                slow = crawlkit.Crawl(Pages, {"DOWNLOAD_DELAY": 60}, pages=5)
                try:
                    await asyncio.wait_for(slow.start(), 0.05)
                except asyncio.TimeoutError:
                    pass
                counts = [len(result.items) for result in results]
                return counts, slow.crawler.crawling, len(asyncio.all_tasks())
            print((*asyncio.run(main()), "twisted.internet.reactor" in sys.modules))
        """
        self.assertEqual(self.output(code), ([3, 6], False, 1, False))

    def test_a_stream_that_is_unfinished_at_the_end_keeps_its_items(self):
        unfinished = "items = aiter(crawlkit.stream(Pages, {'JOBDIR': JOB}, pages=20))\n"
        rest = """
            async def read():
                return [item async for item in crawlkit.stream(Pages, {"JOBDIR": JOB}, pages=20)]
            print(len({item["id"] for item in seen + asyncio.run(read())}))
        """
        first = """
            import asyncio
            seen = []
            async def main(reactor=None):
                seen.append(await anext(items))
        """
        ends = "asyncio.run(main())\n", "try: task.react(main)\nexcept SystemExit: pass\n"
        for number, end in enumerate(ends):
            self.assertEqual(
                self.output(f"JOB = 'job{number}'\n", unfinished, first, end, rest), 60
            )

    def test_callbacks_that_the_end_of_the_loop_cancels_run_again(self):
        code = """
            import asyncio
            class Slow(Pages):
                async def parse(self, response):
                    await asyncio.sleep(0 if response.url.endswith("/0") else self.wait)
                    for item in super().parse(response):
                        yield item
            def stream(wait):
                return crawlkit.stream(Slow, {"JOBDIR": "job"}, pages=10, wait=wait)
            items, seen = aiter(stream(60)), []
            async def first():
                seen.append(await anext(items))
                await asyncio.sleep(0.2)
            async def rest():
                seen.extend([item async for item in stream(0)])
            asyncio.run(first()), asyncio.run(rest())
            print(len({item["id"] for item in seen}))
        """
        self.assertEqual(self.output(code), 30)


class BlockingTests(ProgramTestCase):
    def test_an_exception_in_the_caller_closes_the_crawl_first(self):
        code = """
            import ctypes
            class TimeLimit(Exception): pass
            reasons = []
            class Long(Pages):
                def parse(self, response):
                    if response.url.endswith("/0"):
                        caller = ctypes.c_ulong(threading.main_thread().ident)
                        limit = ctypes.py_object(TimeLimit)
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(caller, limit)
                def closed(self, reason): reasons.append(reason)
            try:
                crawlkit.crawl_blocking(Long, {"DOWNLOAD_DELAY": 60}, pages=5)
            except TimeLimit:
                print((reasons, threading.active_count()))
        """
        # On a busy machine, the caller may still be starting the crawl's thread.
        held_up = """
            import time
            def start(thread, start=threading.Thread.start):
                start(thread)
                while threading.current_thread() is threading.main_thread():
                    time.sleep(0.01)
            threading.Thread.start = start
        """
        for before in ("", held_up):
            self.assertEqual(self.output(before, code), (["shutdown"], 1))

    def test_another_thread_steers_the_crawl(self):
        code = """
            import time
            crawl = crawlkit.Crawl(Pages, {"DOWNLOAD_DELAY": 60}, pages=5)
            def steer():
                while not crawl.stats.get("item_scraped_count"):
                    time.sleep(0.01)
                crawl.stop()
            threading.Thread(target=steer).start()
            result = crawl.run_blocking()
            print((len(result.items), result.finish_reason))
        """
        self.assertEqual(self.output(code), (3, "shutdown"))

    def test_djangos_orm_works_beside_plain_and_asynchronous_spiders(self):
        require_module("django")
        with open(f"{self.folder}/later.py", "w") as file:
            file.write(HEAD + WAYS)
        code = """
            from importlib import import_module
            crawlkit.crawl_blocking(Pages, SAVE)
            crawlkit.crawl_blocking(import_module("later").Sleepy, SAVE)
            print((Row.objects.count(), "DJANGO_ALLOW_ASYNC_UNSAFE" in os.environ))
        """
        for before in ("", "import asyncio\n"):
            self.assertEqual(self.output(before, DJANGO, code), (6, False))
            os.remove(f"{self.folder}/db")

    def test_django_still_guards_the_hosts_loops_meanwhile(self):
        require_module("django")
        code = """
            from concurrent.futures import ThreadPoolExecutor
            async def view():
                Row.objects.count()
            class Asks(Sleepy):
                def closed(self, reason):
                    with ThreadPoolExecutor() as pool:
                        error = pool.submit(asyncio.run, view()).exception()
                    print((Row.objects.count(), type(error).__name__))
            crawlkit.crawl_blocking(Asks, SAVE)
        """
        self.assertEqual(self.output(WAYS, DJANGO, code), (3, "SynchronousOnlyOperation"))


class ExitTests(ProgramTestCase):
    def test_no_loop_is_left_unclosed(self):
        code = """
            import warnings
            warnings.simplefilter("always", ResourceWarning)
            print([blocking(Sleepy), awaited(), blocking()])
        """
        self.assertEqual(self.output(WAYS, code), [3] * 3)

    def test_a_database_pool_that_nobody_closes_does_not_hold_up_the_exit(self):
        code = """
            from twisted.enterprise.adbapi import ConnectionPool
            class Pooled(Pages):
                def parse(self, response):
                    pool = ConnectionPool("sqlite3", ":memory:", check_same_thread=False)
                    return pool.runQuery("SELECT 1").addCallback(lambda rows: {"rows": rows})
        """
        for way in ("blocking", "awaited"):
            self.assertEqual(self.output(WAYS, code, f"print({way}(Pooled))"), 1)

    def test_a_daemon_threads_crawl_is_closed(self):
        code = """
            crawling = threading.Event()
            class Long(Pages):
                def parse(self, response): crawling.set()
                def closed(self, reason): print(repr(reason))
            crawl = crawlkit.Crawl(Long, {"DOWNLOAD_DELAY": 60}, pages=5)
            threading.Thread(target=crawl.run_blocking, daemon=True).start()
            crawling.wait()
        """
        self.assertEqual(self.output(code), "shutdown")

    def test_a_crawl_may_outlive_the_main_thread(self):
        code = """
            def later():
                threading.main_thread().join()
                print(blocking(Pages))
            blocking(Pages)
            threading.Thread(target=later).start()
        """
        self.assertEqual(self.output(WAYS, code), 3)


class LoggingTests(ProgramTestCase):
    def test_handlers_levels_and_warnings_are_as_they_were(self):
        code = """
            import logging, warnings
            from crawlkit.service import CrawlService
            from crawlkit.utils.log import configure_logging
            from twisted.logger import globalLogPublisher
            configure_logging({"LOG_FILE": "host.log", "LOG_LEVEL": "DEBUG"})
            logging.root.setLevel("WARNING")
            def state():
                loggers = map(logging.getLogger, (None, "crawlkit", "pages"))
                setups = [(each.level, each.propagate, *each.handlers) for each in loggers]
                return warnings.showwarning, [*warnings.filters], setups
            before, events = state(), []
            globalLogPublisher.addObserver(events.append)
            class Loud(Pages):
                custom_settings = {"LOG_LEVEL": "INFO"}
                def parse(self, response): self.logger.warning("loud")
            blocking(Loud), awaited(Loud), streamed(Loud), runner(Pages)
            async def serve(reactor):
                service = CrawlService(Loud)
                service.startService()
                await task.deferLater(reactor, 0)
                await service.crawler.finished.wait()
                lines = [line.split()[-1] for line in open("host.log")]
                texts = [event.get("message_text") for event in events]
                print((state() == before, lines, "Spider opened" in texts))
            task.react(serve)
        """
        self.assertEqual(self.output(WAYS, code), (True, ["loud"] * 4, True))
