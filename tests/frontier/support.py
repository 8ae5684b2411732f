"""A real Redis on loopback, and jobs in each store that a test can kill and resume."""

import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from twisted.internet.task import Clock

from crawlkit.frontier.items import unpack_item
from crawlkit.frontier.stores import open_store
from crawlkit.settings import Settings
from crawlkit.testing import start_crawl
from tests.support import require_module, require_program
from tests.support.servers import free_port


def temporary_folder(test):
    folder = tempfile.mkdtemp(prefix="crawlkit-test-")
    test.addCleanup(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)


class RedisServer:
    """Forgets its data when killed, unless it is `durable`."""

    def __init__(self, test, *options, durable=False, tls=False):
        require_module("redis")
        self.port = free_port(test)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        ports = ["--port", "0", "--tls-port"] if tls else ["--port"]
        self._command = [
            *(require_program("redis-server"), *ports, str(self.port), "--bind", "127.0.0.1"),
            *("--dir", str(temporary_folder(test)), "--save", "", *options),
            *(("--appendonly", "yes", "--appendfsync", "always") if durable else ()),
        ]
        self.start()
        test.addCleanup(self.kill)

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE)
        log = b""
        for line in self._process.stdout:
            log += line
            if b"eady to accept" in line:
                # A server whose log is not read freezes once the pipe is full.
                self._reader = threading.Thread(target=self._process.stdout.read)
                self._reader.start()
                return
        raise AssertionError(f"Redis did not start:\n{log.decode()}")

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._reader.join()
        self._process.stdout.close()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def command(self, *words):
        with require_module("redis").Redis(host="127.0.0.1", port=self.port) as client:
            return client.execute_command(*words)


class InMemory:
    """Each of these mixins gives `job`: the settings that choose a store."""

    def setUp(self):
        self.job = {}

    def start(self, spider, site, settings=None, clock=None, **options):
        settings = {**self.job, **(settings or {})}
        return start_crawl(spider, site, settings, clock=clock or Clock(), **options)

    def crawl(self, *arguments, allow_errors=False, **options):
        return self.start(*arguments, **options).finish(allow_errors)


class _InJob(InMemory):
    def store(self, name="job", create=False):
        store = open_store(Settings(self.job), name, create)
        self.addCleanup(store.close)
        return store

    def committed(self, name="job"):
        with closing(open_store(Settings(self.job), name)) as store:
            return [unpack_item(data, store.local) for _, data in store.items(0, 10**6)]

    def kill(self, run):
        """Leave the store as the death of the crawl's process would, once it is noticed."""
        session = run.crawler.engine.scheduler._frontier.session
        if session.is_shared:
            session.store.leave(session.name, crashed=True)
        session.store.close()


class InSqlite(_InJob):
    def setUp(self):
        self.folder = temporary_folder(self) / "job"
        self.folder.mkdir()
        self.job = {"JOBDIR": str(self.folder)}

    def wipe(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()


class InRedis(_InJob):
    def setUp(self):
        self.server = RedisServer(self)
        self.job = {"FRONTIER_URL": self.server.url}

    def wipe(self):
        self.server.command("FLUSHALL")
