"""The figures in docs/jobs.md: `python -m tests.frontier.measure [overhead|workers|size ...]`."""

import resource
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

from crawlkit import Request, Spider
from crawlkit.bench import WORKLOADS, measure, serving
from crawlkit.frontier.codec import Codec
from crawlkit.frontier.items import pack_item
from crawlkit.frontier.job.dedupe import digest
from crawlkit.frontier.job.prefetch import rank_of
from crawlkit.frontier.stores import open_store
from crawlkit.frontier.stores.base import Batch, Entry, LeaseQuery
from crawlkit.settings import Settings
from tests.frontier.support import RedisServer, temporary_folder
from tests.support import child_environment

RUNS = 5
SHOP_PAGES = 10_000
REQUESTS = 200_000
HOSTS = 1_000
GROUP = 50


def overhead(owner):
    """CPU time of whole crawls, in memory and under JOBDIR."""
    for workload in ("shop", "quotes", "fetch", "flood"):
        with serving(workload, WORKLOADS[workload]) as site:
            pairs = [
                [
                    measure(site, "crawlkit", sys.executable, settings).cpu
                    for settings in ({}, {"JOBDIR": str(temporary_folder(owner))})
                ]
                for _ in range(RUNS)
            ]
        memory, job = map(min, zip(*pairs, strict=True))
        print(
            f"{workload}: {memory:.2f} s in memory, {job:.2f} s as a job, {job / memory - 1:+.0%}"
        )


def workers(owner):
    """Wall time of the shop workload in one process and in two."""
    with serving("shop", SHOP_PAGES) as site:
        (site.folder / "spider.py").write_text(
            "from crawlkit.bench import spiders\n"
            "class Shop(spiders.Shop):\n"
            "    custom_settings = spiders.SETTINGS\n"
            f"    start_urls = ['http://127.0.0.1:{site.port}/0?ref=list&lang=en']\n"
        )
        for count in "121212":
            words = ["runspider", "spider.py", "--nolog", "-O", "out.jsonl", "--workers", count]
            command = [sys.executable, "-m", "crawlkit", *words]
            command += ["-s", f"JOBDIR={temporary_folder(owner)}"]
            began, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(command, cwd=site.folder, env=child_environment(), check=True)
            wall = time.monotonic() - began
            cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            items = len((site.folder / "out.jsonl").read_bytes().splitlines())
            print(f"{count} worker(s): {wall:.1f} s wall, {cpu:.1f} s CPU, {items} items")


def size(owner):
    """Bytes, commands and CPU time of each store, for requests spread over many hosts."""
    folder, server = temporary_folder(owner), RedisServer(owner)

    def sqlite_usage(store):
        pages, free, page_size = (
            store._db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * page_size, time.process_time(), 0

    def redis_usage(store):
        info = server.command("INFO")
        cpu = info["used_cpu_sys"] + info["used_cpu_user"]
        return info["used_memory"], cpu, info["total_commands_processed"]

    for settings, usage in [
        ({"JOBDIR": str(folder)}, sqlite_usage),
        ({"FRONTIER_URL": server.url}, redis_usage),
    ]:
        with closing(open_store(Settings(settings), "size", create=True)) as store:
            store.join("worker", 600)
            if store.local:
                store._db.execute("PRAGMA busy_timeout = 60000")
            entries = list(_requests(store.local))
            item = pack_item({"url": "x" * 70, "title": "y" * 60, "price": 9.5}, store.local)
            print(f"{type(store).__name__}, requests of {len(entries[-1].data)} bytes")
            start = usage(store)
            for first in range(0, REQUESTS, GROUP):
                store.exchange("worker", Batch(entries[first : first + GROUP]))
            print(f"  queued: {(usage(store)[0] - start[0]) / REQUESTS:.0f} bytes each")
            query = LeaseQuery(GROUP, GROUP, limit=0 if store.local else 8)
            leased = store.exchange("worker", Batch(query=query)).leased
            while leased:
                batch = Batch(finished=[stored.id for stored in leased], query=query)
                leased = store.exchange("worker", batch).leased
            end = usage(store)
            kept, cpu, commands = ((b - a) / REQUESTS for a, b in zip(start, end, strict=True))
            print(f"  done: {kept:.0f} bytes, {cpu * 1e6:.0f} us, {commands:.1f} commands each")
            for _ in range(200):
                store.exchange("worker", Batch([Entry(item)] * 100))
            print(
                f"  an item of {len(item)} bytes: {(usage(store)[0] - end[0]) / 20_000:.0f} bytes"
            )


def _requests(trusted):
    spider = Spider("size")
    codec = Codec(spider, trusted)
    for number in range(REQUESTS):
        host = f"www.shop-{number // 10 % HOSTS}.example"
        url = f"https://{host}/catalogue/section-{number % 97}/item-{number}?ref=list"
        referer = {"Referer": f"https://{host}/catalogue/section-{number % 97}"}
        request = Request(url, spider.parse, headers=referer, meta={"depth": 3})
        yield Entry(codec.encode(request), (digest(url.encode()),), host, rank_of(0, -number))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, workers, size)}
    with ExitStack() as cleanups:
        for name in sys.argv[1:] or parts:
            parts[name](SimpleNamespace(addCleanup=cleanups.callback))
