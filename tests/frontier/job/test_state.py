"""What a job remembers is never ahead of its items, and a change costs no more than its size."""

import random
from unittest.mock import patch

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.downloadermiddlewares.cookies import CookiesMiddleware
from crawlkit.exceptions import CloseSpider, DropItem
from crawlkit.frontier.job import commits, prefetch
from crawlkit.frontier.job.state import CookieState
from crawlkit.http.cookies import CookieJar, make_cookie
from crawlkit.testing import Page
from tests.frontier.support import InRedis, InSqlite

URL = "http://a.test/"
COUNT = 40
ALL = [f"{number}{letter}" for number in range(COUNT) for letter in "abc"]
ALL += [f"shared {number}" for number in range(COUNT // 2)]


class OnceThenSlow:
    """Remembers an item, and then holds it as a media pipeline would."""

    async def process_item(self, item, spider):
        seen = spider.state.setdefault("items", set())
        if item["id"] in seen:
            raise DropItem("seen")
        seen.add(item["id"])
        await spider.pause()
        return item


class Remembering(Spider):
    name = "job"
    custom_settings = {"ITEM_PIPELINES": {OnceThenSlow: 1}, "FRONTIER_MAX_CRASHES": 99}

    def start_requests(self):
        return (Request(f"{URL}{number}") for number in range(COUNT))

    def pause(self):
        return deferLater(self.crawler.reactor, self.dice.random() / 3)

    async def parse(self, response):
        number = response.url.removeprefix(URL)
        yield {"id": number + "a", "stamp": self.dice.random()}
        yield {"id": f"shared {int(number) // 2}"}
        if number not in self.state:
            self.state[number] = True
            await self.pause()
            yield {"id": number + "b", "stamp": self.dice.random()}
            yield Request(f"{URL}{number}/more", self.more, cb_kwargs={"number": number})

    def more(self, response, number):
        yield {"id": number + "c", "stamp": self.dice.random()}


class StateContract:
    def test_a_remembered_start_item_survives_a_kill_in_a_pipeline(self):
        class Starts(Spider):
            name = "job"

            def start_requests(self):
                for number in range(30):
                    if number not in self.state.setdefault("seen", []):
                        self.state["seen"].append(number)
                        yield {"number": number}

        class Slow:
            def process_item(self, item, spider):
                return deferLater(spider.crawler.reactor, 1 + item["number"] % 3, lambda: item)

        settings = {"ITEM_PIPELINES": {Slow: 1}, "CONCURRENT_ITEMS": 4}
        for seconds in (0.5, 2.5, 12):
            run = self.start(Starts, {}, settings)
            run.advance(seconds)
            self.kill(run)
        last = self.crawl(Starts, {}, settings)
        self.assertLess(len(last.items), 30)
        self.assertCountEqual([item["number"] for item in self.committed()], range(30))

    def check_interruptions(self, interrupt):
        self.patch(commits, "QUIET_WAIT", 0.1)
        self.patch(commits, "PAUSE_SHARE", 10)
        self.patch(prefetch, "PREFETCH_FACTOR", 1)
        for seed in range(2):
            dice = random.Random(seed)

            def site(request, dice=dice):
                return Page("ok", delay=dice.random())

            for _ in range(3):
                run = self.start(Remembering, site, {"SHUTDOWN_TIMEOUT": 0.01}, dice=dice)
                run.advance(1 + 2 * dice.random())
                interrupt(run)
            self.assertGreater(self.store().status().done, 0)
            self.crawl(Remembering, site, dice=dice)
            self.assertCountEqual([item["id"] for item in self.committed()], ALL, seed)
            self.wipe()

    def test_kills_lose_nothing_that_the_state_remembers(self):
        self.check_interruptions(self.kill)

    def test_stops_lose_nothing_that_the_state_remembers(self):
        def stop(run):
            run.crawler.stop()
            run.finish()

        self.check_interruptions(stop)

    def test_a_stop_that_cuts_a_callback_keeps_what_was_noted_on_closing(self):
        class Waiting(Spider):
            name = "job"
            start_urls = [URL + "slow", URL + "quick"]

            async def parse(self, response):
                self.state.setdefault("pages", []).append(response.url)
                if response.url.endswith("slow"):
                    await deferLater(self.crawler.reactor, 9)
                yield {"page": response.url}

            def closed(self, reason):
                self.state["pages"].sort()
                self.state.setdefault("reasons", []).append(reason)

        run = self.start(Waiting, lambda request: "ok", {"SHUTDOWN_TIMEOUT": 1})
        run.advance(1)
        run.crawler.stop()
        run.finish()
        self.assertEqual(
            self.crawl(Waiting, lambda request: "ok").spider.state,
            {"pages": [URL + "quick", URL + "slow"], "reasons": ["shutdown", "finished"]},
        )
        self.assertEqual(len(self.committed()), 2)

    def test_a_crawl_that_is_never_quiet_pauses_to_commit(self):
        class Busy(Remembering):
            def start_requests(self):
                return (Request(f"{URL}{number}") for number in range(2000))

            async def parse(self, response):
                self.state["last"] = response.url
                await deferLater(self.crawler.reactor, 2)
                yield {"id": response.url}

        dice, settings = random.Random(0), {"CONCURRENT_REQUESTS": 2}
        run = self.start(Busy, lambda _: Page(delay=0.5 + dice.random()), settings, dice=dice)
        run.advance(20)
        self.assertGreater(self.store().status().done, 0)
        sent = len(run.urls)
        run.advance(20)
        self.assertGreater(len(run.urls), sent + 30)
        self.kill(run)

    def test_a_callback_that_waits_for_a_queued_request_outlasts_the_pause(self):
        class Nested(Spider):
            name = "job"
            start_urls = [URL]

            async def parse(self, response):
                self.state["begun"], self.answer = True, Deferred()
                await deferLater(self.crawler.reactor, 5)
                yield Request(URL + "inner", self.inner)
                yield {"got": await self.answer}

            def inner(self, response):
                self.answer.callback(response.text)

        self.crawl(Nested, lambda request: "ok")
        self.assertEqual(self.committed(), [{"got": "ok"}])

    def test_a_callback_that_closes_the_spider_keeps_its_state_and_items(self):
        class Closing(Remembering):
            def start_requests(self):
                yield Request(URL)

            def parse(self, response):
                yield {"id": "a"}
                if not self.state.get("closed"):
                    self.state["closed"] = True
                    raise CloseSpider("banned")
                yield {"id": "b"}

        for _ in range(2):
            run = self.crawl(Closing, lambda request: "ok", dice=random.Random(0))
        self.assertEqual(self.committed(), [{"id": "a"}, {"id": "b"}])
        self.assertTrue(run.spider.state["closed"])


class SqliteStateTests(StateContract, InSqlite, SynchronousTestCase):
    pass


class RedisStateTests(StateContract, InRedis, SynchronousTestCase):
    pass


class CookieStateTests(SynchronousTestCase):
    def setUp(self):
        self.middlewares = CookiesMiddleware(), CookiesMiddleware()
        self.states = [CookieState(each) for each in self.middlewares]

    def test_one_change_touches_only_the_cookies_of_its_domain(self):
        ours, theirs = (each.jars[None] for each in self.middlewares)
        for number in range(300):
            ours.set_cookie(make_cookie("id", "old", f"{number}.test", "/"))
        self.states[1].restore(self.states[0].changes())
        untouched = [cookie for cookie in theirs if cookie.domain != "7.test"]
        ours.set_cookie(make_cookie("id", "new", "7.test", "/"))
        with patch.object(CookieJar, "_of_domain", side_effect=ours._of_domain) as looked_at:
            changes = self.states[0].changes()
        self.assertEqual((len(changes), looked_at.call_count), (1, 1))
        self.states[1].restore(changes)
        self.assertCountEqual(theirs.to_list(), ours.to_list())
        self.assertLessEqual(set(map(id, untouched)), set(map(id, theirs)))

    def test_random_changes_reach_the_other_worker(self):
        dice = random.Random(0)
        for _ in range(300):
            side = dice.randrange(2)
            jars = self.middlewares[side].jars
            for _ in range(dice.randrange(4)):
                key, domain, value = dice.choice("jk"), dice.choice("abc") + ".test", dice.random()
                if value < 0.05:
                    jars.pop(key, None)
                elif value < 0.1:
                    jars[key] = CookieJar()
                elif value < 0.15:
                    jars[key].clear()
                else:
                    name, expires = dice.choice("xy"), dice.choice([None, None, 1])
                    request = Request(f"http://{domain}/", headers={"Cookie": f"{name}={value}0"})
                    cookie = make_cookie(name, str(value), domain, "/", expires=expires)
                    jars[key].accept([cookie], request)
            self.states[1 - side].restore(self.states[side].changes())
            for key in "jk":
                self.assertCountEqual(*(each.jars[key].to_list() for each in self.middlewares))
