"""A seeded crawl in which every part misbehaves, on a Clock or on asyncio with made-up time."""

import asyncio
import random
import selectors
from collections import Counter, defaultdict
from itertools import count, pairwise

from twisted.internet.asyncioreactor import AsyncioSelectorReactor
from twisted.internet.defer import CancelledError
from twisted.internet.task import Clock, deferLater

from crawlkit import Request, Spider, signals
from crawlkit.crawler import Crawler
from crawlkit.exceptions import CloseSpider, DropItem, IgnoreRequest
from crawlkit.http import Response
from crawlkit.net.errors import DownloadTimeoutError

ADDRESSES = {"a.test": "192.0.2.1", "b.test": "192.0.2.1", "c.test": "192.0.2.2"}
ERRORS = (KeyError, IgnoreRequest, DropItem, CancelledError, asyncio.CancelledError, SystemExit)
MOST_REQUESTS = 40


class ClockTime:
    def __init__(self):
        self.reactor = Clock()

    def run_out(self, limit):
        """Run until nothing is due. False if something still is at `limit`."""
        clock = self.reactor
        while (calls := clock.getDelayedCalls()) and clock.seconds() < limit:
            clock.rightNow = min(call.getTime() for call in calls)
            clock.advance(0)
        return not calls


class AsyncioTime(selectors.SelectSelector):
    """The selector of a loop whose time jumps ahead instead of passing."""

    def __init__(self):
        super().__init__()
        self.now, self.limit = 0.0, 0
        self.loop = asyncio.SelectorEventLoop(self)
        self.loop.time = lambda: self.now
        self.reactor = AsyncioSelectorReactor(self.loop)
        self.reactor.seconds = self.loop.time

    def select(self, timeout=None):
        self.now += timeout or 0
        if timeout is None or self.now >= self.limit:
            self.loop.stop()
        return []

    def run_out(self, limit):
        self.limit = limit
        self.loop.run_forever()
        quiet = not (self.reactor.getDelayedCalls() or asyncio.all_tasks(self.loop))
        self.reactor.removeReader(self.reactor.waker)
        self.reactor.waker.connectionLost(None)
        self.loop.close()
        return quiet


class ListScheduler(list):
    enqueue_request = list.append

    def has_pending_requests(self):
        return bool(self)

    def next_request(self):
        return self.pop() if self else None


class Chaos:
    """Each request carries a number, by which its fate is followed through copies."""

    def __init__(self, seed, time):
        self.time, self.reactor = time, time.reactor
        self.random = random.Random(seed)
        self.mischief = self.random.choice([0, 0.03, 0.15])
        self.numbers = count()
        self.scheduled, self.dropped, self.fates = set(), set(), Counter()
        self.departures, self.running, self.peaks = defaultdict(list), Counter(), Counter()
        self.downloads, self.ended = [], []
        self.crawler = Crawler(self.spider(), self.settings(), reactor=self.reactor)

    def run(self):
        connect = self.crawler.signals.connect
        connect(lambda request: self.scheduled.add(request.meta["n"]), signals.request_scheduled)
        connect(lambda request: self.dropped.add(request.meta["n"]), signals.request_dropped)
        for signal in (signals.spider_opened, signals.item_scraped, signals.spider_closed):
            connect(self.erratic(lambda: None, self.mischief / 3), signal)
        crawl = self.crawler.crawl()
        crawl.addBoth(self.ended.append)
        for _ in range(self.random.randrange(3)):
            self.reactor.callLater(self.random.uniform(0, 20), self.meddle)
        if self.chance(0.1):
            self.reactor.callLater(self.random.choice([0, 0.5, 5]), crawl.cancel)
        self.quiet = self.time.run_out(20_000)
        return self

    def chance(self, odds):
        return self.random.random() < odds

    def wait(self):
        return deferLater(self.reactor, self.random.choice([0, 0.1, 1, 3]))

    def request(self):
        host, page = self.random.choice(list(ADDRESSES)), self.random.randrange(30)
        return Request(
            f"http://{host}/{page}",
            errback=self.crawler.spider.failed,
            meta={"n": next(self.numbers)},
            priority=self.random.randrange(2),
            dont_filter=self.chance(0.3),
        )

    def meddle(self):
        engine, deed = self.crawler.engine, self.random.randrange(12)
        if not self.crawler.crawling or engine is None or engine.state.name == "CLOSED":
            return
        if deed == 0:
            engine.close_spider(None, "enough")
        elif deed == 1:
            self.crawler.stop()
        elif deed < 4:
            engine.pause()
            self.wait().addCallback(lambda _: engine.unpause())
        elif deed < 7 and len(self.scheduled) < MOST_REQUESTS and not engine.closing:
            engine.crawl(self.request())
        elif len(self.downloads) < MOST_REQUESTS:
            self.downloads.append(outcome := [])
            download = engine.download(self.request()).addBoth(outcome.append)
            if self.chance(0.3):
                self.wait().addCallback(lambda _: download.cancel())

    def erratic(self, behave, mischief=None, wrong=()):
        """`behave`, as a plain function, one that gives a Deferred, or a coroutine function."""
        mischief = self.mischief if mischief is None else mischief

        def now(*arguments):
            if self.chance(mischief):
                self.meddle()
            if self.chance(mischief):
                raise CloseSpider if self.chance(0.05) else self.random.choice(ERRORS)
            return (
                self.random.choice(wrong) if wrong and self.chance(mischief) else behave(*arguments)
            )

        def deferred(*arguments):
            return self.wait().addCallback(lambda _: now(*arguments))

        async def coroutine(*arguments):
            if self.chance(0.5):
                await self.wait()
            return now(*arguments)

        return self.random.choice([now, now, deferred, coroutine])

    def component(self, **hooks):
        return type(
            "Component", (), {k: staticmethod(v) for k, v in hooks.items() if self.chance(0.7)}
        )

    def again(self, request, otherwise):
        tries = request.meta.get("tries", 0)
        if tries > 2 or not self.chance(self.mischief):
            return otherwise
        return request.replace(
            meta={**request.meta, "tries": tries + 1}, dont_filter=self.chance(0.7)
        )

    def downloader_middleware(self):
        return self.component(
            process_request=self.erratic(lambda request, _: self.again(request, None), wrong=[1]),
            process_response=self.erratic(lambda *a: self.again(*a[:2]), wrong=[None]),
            process_exception=self.erratic(
                lambda request, *_: self.again(request, None), wrong=[1]
            ),
        )

    def stream(self, values):
        """`values` from a generator of either kind that may fail on the way."""

        def plain():
            for value in values():
                if self.chance(self.mischief):
                    raise self.random.choice(ERRORS)
                yield value

        async def asynchronous():
            for value in plain():
                if self.chance(0.2):
                    await self.wait()
                yield value

        return self.random.choice([plain, asynchronous])()

    def outputs(self, most=5):
        for _ in range(self.random.randrange(most) if len(self.scheduled) < MOST_REQUESTS else 0):
            yield self.request() if self.chance(0.7) else self.random.choice([{}, {}, None, 7])

    def spider_middleware(self):
        def plain(*arguments):
            yield from arguments[-2]

        async def asynchronous(*arguments):
            async for value in arguments[-2]:
                yield value

        def recover(*_):
            return self.stream(self.outputs) if self.chance(0.5) else None

        return self.component(
            process_start_requests=plain,
            process_start=asynchronous,
            process_spider_input=self.erratic(lambda *_: None),
            process_spider_output=self.random.choice([plain, asynchronous]),
            process_spider_exception=self.erratic(recover, wrong=[1]),
        )

    def pipeline(self):
        return self.component(
            open_spider=self.erratic(lambda _: None, self.mischief / 3),
            process_item=self.erratic(lambda item, _: item, wrong=[None]),
            close_spider=self.erratic(lambda _: None),
        )

    def spider(self):
        def called(spider, result):
            self.fates[result.request.meta["n"]] += 1
            return self.erratic(lambda: self.stream(self.outputs), wrong=[1])()

        def start_requests(spider):
            return self.stream(lambda: self.outputs(20))

        members = {"parse": called, "failed": called, "start_requests": start_requests}
        return type("Erratic", (Spider,), {"name": "erratic", **members})

    def download_request(self, request):
        host = request.url_parts.host
        slot = ADDRESSES[host] if self.per_address else host
        self.departures[slot].append(self.reactor.seconds())
        self.running.update([slot, "all"])
        self.peaks |= self.running

        def reply(_=None):
            status = self.random.choice([200, 200, 200, 200, 404, 503, 302, None])
            if status is None:
                raise DownloadTimeoutError("too slow")
            target = f"http://{self.random.choice(list(ADDRESSES))}/{self.random.randrange(30)}"
            return Response(request.url, status=status, headers={"Location": target})

        def over(result):
            self.running.subtract([slot, "all"])
            return result

        sent = deferLater(self.reactor, self.random.choice([0, 0.2, 2, 50]), reply)
        return sent.addBoth(over)

    def settings(self):
        choice, self.per_address = self.random.choice, self.chance(0.3)
        self.limit, self.total, self.delay = (
            choice([1, 2, 8]),
            choice([1, 3, 16]),
            choice([0, 0, 2]),
        )

        def lookup(host):
            return self.wait().addCallback(lambda _: ADDRESSES[host])

        def some(make):
            return {make(): self.random.randrange(1000) for _ in range(self.random.randrange(3))}

        resolver = {"__init__": lambda *_, **__: None, "getHostByName": staticmethod(lookup)}
        return {
            "CONCURRENT_REQUESTS": self.total,
            "CONCURRENT_REQUESTS_PER_DOMAIN": self.limit,
            "CONCURRENT_REQUESTS_PER_IP": self.limit if self.per_address else 0,
            "CONCURRENT_ITEMS": choice([1, 100]),
            "DOWNLOAD_DELAY": self.delay,
            "RANDOMIZE_DOWNLOAD_DELAY": False,
            "RANDOM_SEED": 0,
            "MEMUSAGE_ENABLED": False,
            "SCRAPER_SLOT_MAX_ACTIVE_SIZE": choice([1, 5_000_000]),
            "DOWNLOADER_RESPONSE_EXCEPTIONS": self.chance(0.3),
            "DOWNLOAD_HANDLERS": {"http": lambda: self},
            "DNS_RESOLVER": type("Resolver", (), resolver),
            "DOWNLOADER_MIDDLEWARES": some(self.downloader_middleware),
            "SPIDER_MIDDLEWARES": some(self.spider_middleware),
            "ITEM_PIPELINES": some(self.pipeline),
            **({"SCHEDULER": ListScheduler} if self.chance(0.2) else {}),
        }

    def faults(self):
        """The promises that the crawl broke."""
        engine, stats = self.crawler.engine, self.crawler.stats.get_stats()
        downloader, scraper = engine.downloader, engine.scraper
        undone = stats.get("scheduler/left_queued", 0)
        if not isinstance(engine.scheduler, ListScheduler):  # That one gets them back.
            undone += stats.get("downloader/abandoned_count", 0)
        gaps = [b - a for times in self.departures.values() for a, b in pairwise(times)]
        promises = {
            "ends": len(self.ended) == 1 and not self.crawler.crawling,
            "leaves no timer or task": self.quiet,
            "no request ends twice": set(self.fates.values()) <= {1},
            "no request vanishes": len(self.scheduled - self.dropped - set(self.fates)) <= undone,
            "each download ends": all(len(outcome) == 1 for outcome in self.downloads),
            "total limit": self.peaks.pop("all", 0) <= self.total,
            "slot limit": max(self.peaks.values(), default=0) <= self.limit,
            "delay": min(gaps, default=self.delay) >= self.delay - 1e-5,
            "slots are empty": all(slot.is_idle() for slot in downloader.slots.values()),
            "downloader is empty": downloader.spare_capacity() == self.total,
            "scraper is empty": scraper.is_idle() and not scraper.active_size,
        }
        return [promise for promise, kept in promises.items() if not kept]
