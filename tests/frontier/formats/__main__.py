"""Write the jobs of today's format, each killed in the middle of its crawl."""

import json
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

from twisted.internet.task import Clock

from crawlkit.frontier.job import commits
from crawlkit.frontier.stores.base import FORMAT
from crawlkit.testing import start_crawl
from tests.frontier.formats import FOLDER, Archive, settings_in, unfinished_site
from tests.frontier.support import RedisServer


def crawl_halfway(folder, job):
    folder.mkdir(parents=True)
    settings = {**settings_in(folder), **job}
    with mock.patch.object(commits, "worker_name", lambda: "worker"):
        run = start_crawl(Archive, unfinished_site, settings, clock=Clock(), stalls=True)
        run.advance(10)
    run.crawler.engine.scheduler._frontier.session.store.close()
    for lock in folder.rglob("*.lock"):
        lock.unlink()


def commands(server):
    """Commands that make the database again. Each character stands for one byte."""
    for key in sorted(server.command("KEYS", "*")):
        kind = server.command("TYPE", key)
        if kind == b"hash":
            rows = [("HSET", key, *pair) for pair in server.command("HGETALL", key).items()]
        elif kind == b"zset":
            members = server.command("ZRANGE", key, 0, -1)
            rows = [("ZADD", key, server.command("ZSCORE", key, each), each) for each in members]
        elif kind == b"set":
            rows = [("SADD", key, each) for each in sorted(server.command("SMEMBERS", key))]
        else:
            rows = [("RPUSH", key, each) for each in server.command("LRANGE", key, 0, -1)]
        for row in rows:
            yield [word.decode("latin-1") if isinstance(word, bytes) else word for word in row]


with ExitStack() as cleanups:
    top = FOLDER / str(FORMAT)
    crawl_halfway(top / "sqlite", {"JOBDIR": str(top / "sqlite" / "job")})
    server = RedisServer(SimpleNamespace(addCleanup=cleanups.callback))
    crawl_halfway(top / "redis", {"FRONTIER_URL": server.url})
    server.command("ZADD", "crawlkit:{job}:workers", 0, "worker")  # Dead by any machine's clock.
    lines = [json.dumps(command) + "\n" for command in commands(server)]
    (top / "redis" / "commands.jsonl").write_text("".join(lines))
