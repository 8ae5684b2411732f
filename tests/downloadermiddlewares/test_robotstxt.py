import tempfile
from unittest.mock import MagicMock

from twisted.internet.defer import succeed
from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider, signals
from crawlkit.downloadermiddlewares import robotstxt
from crawlkit.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from crawlkit.exceptions import DownloadConnectionRefusedError, IgnoreRequest, RequestLost
from crawlkit.http import Response
from crawlkit.robotstxt import ProtegoRobotParser
from crawlkit.settings import Settings
from crawlkit.testing import Page, Refused, Reset, Timeout, run_crawl
from tests.downloadermiddlewares.support import redirect_to, visit

ROBOTS, OPEN, SHUT = (f"http://a.test/{path}" for path in ("robots.txt", "open", "shut"))
RULES = "User-agent: *\nDisallow: /shut\n"
DAY = 24 * 3600


def crawl(robots, urls=(OPEN, SHUT), pages=None, **settings):
    site = {ROBOTS: robots, OPEN: "", SHUT: "", **(pages or {})}
    return visit(site, {"ROBOTSTXT_OBEY": True, **settings}, urls)


def fetched(result):
    return sorted(page.url for page in result.spider.pages)


def walk(robots, *steps, **settings):
    """Request each URL and wait each number of seconds. `robots(now)` answers for every site."""
    clock = Clock()

    class Walker(Spider):
        name = "walker"

        async def start(self):
            for step in steps:
                if isinstance(step, str):
                    yield Request(step)
                else:
                    await deferLater(clock, step)

        def parse(self, _):
            pass

    def site(request):
        return robots(clock.seconds()) if "robots" in request.url else ""

    return run_crawl(Walker, site, {"ROBOTSTXT_OBEY": True, **settings}, clock=clock)


def pages(result):
    return [url for url in result.urls if "robots" not in url]


class OutageTests(SynchronousTestCase):
    def test_requests_wait_for_the_file_to_come_back(self):
        for fault in (500, 503, 429, Reset, ConnectionResetError()):
            result = walk(lambda now, fault=fault: fault if now < 60 else RULES, OPEN, 20, SHUT)
            self.assertEqual((pages(result), result.stats["robotstxt/forbidden"]), ([OPEN], 1))
            self.assertEqual(result.crawler.exit_status, 0)

    def test_then_they_are_lost(self):
        for fault in (501, 503, 429, Reset, Timeout):
            result = crawl(fault, DOWNLOAD_TIMEOUT=1)
            self.assertEqual(set(result.urls), {ROBOTS})
            self.assertEqual([type(error) for error in result.spider.failures], [RequestLost] * 2)
            self.assertIn("ROBOTSTXT_ALLOW_ON_OUTAGE", str(result.spider.failures[0]))
            self.assertTrue(120 <= result.times[ROBOTS][-1] < 130, result.times)
            self.assertLess(len(result.urls), 10)

    def test_the_site_is_asked_again_after_giving_up(self):
        result = walk(
            lambda now: 500 if now < 130 else RULES, OPEN, 140, OPEN + "1", 60, OPEN + "2"
        )
        self.assertEqual((pages(result), result.crawler.exit_status), ([OPEN + "2"], 3))

    def test_other_origins_are_not_held_up(self):
        down = [f"http://{host}.test/{n}" for host in "abc" for n in range(40)]
        up = ["http://d.test/", "http://a.test:81/"]
        site = {f"http://{host}.test/robots.txt": 500 for host in "abc"}
        result = crawl(500, down + up, site, CONCURRENT_REQUESTS=16)
        self.assertEqual([result.times[url] for url in up], [[0], [0]])
        lost = [error for error in result.spider.failures if isinstance(error, RequestLost)]
        self.assertEqual((len(lost), result.crawler.engine.downloader.spare_capacity()), (120, 16))

    def test_the_limits_hold_for_those_that_waited(self):
        urls = [f"{OPEN}{n}" for n in range(30)]
        replies = {url: Page(delay=1) for url in urls}
        times = crawl([500] * 3 + [RULES], urls, replies, CONCURRENT_REQUESTS_PER_DOMAIN=2).times
        self.assertEqual(sorted(times[url][0] for url in urls), [5 + n // 2 for n in range(30)])

    def test_a_host_that_is_not_there_fails_at_once_with_its_own_error(self):
        result = crawl(Refused)
        refused = [isinstance(e, DownloadConnectionRefusedError) for e in result.spider.failures]
        self.assertEqual((refused, set(result.urls)), ([True, True], {ROBOTS}))
        self.assertLess(result.elapsed, 1)

    def test_old_rules_hold_through_an_outage(self):
        self.patch(robotstxt, "FILE_LIFE", 60)
        result = walk(lambda now: 503 if now else RULES, OPEN, 70, SHUT, OPEN + "1")
        self.assertEqual(pages(result), [OPEN, OPEN + "1"])

    def test_the_setting_lets_requests_through_until_the_file_is_back(self):
        for fault in (503, Reset):
            result = walk(
                lambda now, fault=fault: fault if now < 60 else RULES,
                *(SHUT, 3600, SHUT + "1", OPEN),
                ROBOTSTXT_ALLOW_ON_OUTAGE=True,
            )
            self.assertEqual(pages(result), [SHUT, OPEN])

    def test_a_closing_crawl_does_not_wait_and_its_job_keeps_the_requests(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        result = crawl(503, JOBDIR=folder.name, CLOSESPIDER_TIMEOUT=10)
        self.assertEqual((result.spider.failures, result.elapsed < 12), ([], True))
        self.assertEqual(result.crawler.reactor.getDelayedCalls(), [])
        self.assertIn(OPEN, fetched(crawl(RULES, ["data:,"], JOBDIR=folder.name)))


class RobotsTxtTests(SynchronousTestCase):
    def test_the_file_is_fetched_once_and_first(self):
        result = crawl(Page(RULES, delay=5))
        self.assertEqual(result.times, {ROBOTS: [0], OPEN: [5]})
        self.assertEqual(str(result.spider.failures[0]), "Forbidden by robots.txt")
        for key in ("request_count", "response_count", "response_status_count/200", "forbidden"):
            self.assertEqual(result.stats[f"robotstxt/{key}"], 1)

    def test_requests_wait_for_the_receivers_of_robots_parsed(self):
        heard = []

        class Listener:
            @classmethod
            def from_crawler(cls, crawler):
                def parsed(robotparser, request):
                    heard.append((robotparser.allowed(SHUT, "bot"), request.url))
                    return deferLater(crawler.reactor, 3)

                crawler.signals.connect(parsed, signals.robots_parsed)
                return cls()

        result = crawl(RULES, EXTENSIONS={Listener: 0})
        self.assertEqual(heard, [(False, OPEN)])
        self.assertEqual(result.times[OPEN], [3])

    def test_it_needs_no_spare_room(self):
        result = crawl(
            Page(RULES, delay=1), CONCURRENT_REQUESTS=1, CONCURRENT_REQUESTS_PER_DOMAIN=1
        )
        self.assertEqual(fetched(result), [OPEN])

    def test_a_file_that_is_not_there_forbids_nothing(self):
        for reply in (Page(RULES, 404), 403, redirect_to("/robots.txt")):
            self.assertEqual(fetched(crawl(reply)), [OPEN, SHUT])

    def test_the_file_may_be_elsewhere(self):
        site = {
            ROBOTS: redirect_to("http://b.test/r"),
            "http://b.test/r": RULES,
            OPEN: "",
            SHUT: "",
        }
        result = visit(site, {"ROBOTSTXT_OBEY": True}, [OPEN, SHUT], allowed_domains=["a.test"])
        self.assertEqual(fetched(result), [OPEN])

    def test_the_target_of_a_redirect_is_checked(self):
        self.assertEqual(crawl(RULES, [OPEN], {OPEN: redirect_to(SHUT)}).urls, [ROBOTS, OPEN])

    def test_exempt_requests_do_not_fetch_the_file(self):
        urls = [Request(SHUT, meta={"dont_obey_robotstxt": True}), "data:,x"]
        result = crawl(RULES, urls)
        self.assertEqual((len(fetched(result)), ROBOTS in result.urls), (2, False))

    def test_the_name_that_is_looked_up(self):
        rules = "User-agent: teabot\nDisallow: /\n"
        self.assertEqual(fetched(crawl(rules, [OPEN])), [OPEN])
        self.assertEqual(fetched(crawl(rules, USER_AGENT="TeaBot/1")), [])
        self.assertEqual(fetched(crawl(rules, ROBOTSTXT_USER_AGENT="teabot")), [])
        self.assertEqual(fetched(crawl(rules, USER_AGENTS=["teabot/1", "teabot/2"])), [])
        self.assertEqual(
            fetched(crawl(rules, [Request(OPEN, headers={"User-Agent": "teabot"})])), []
        )

    def test_only_whole_lines_within_the_size_limit_count(self):
        head = RULES + "#" * (robotstxt.MAX_SIZE - len(RULES) - len("\nDisallow: /"))
        self.assertEqual(fetched(crawl(f"{head}\nDisallow: /other\nDisallow: /open\n")), [OPEN])

    def test_crawl_delay_is_obeyed_up_to_the_cap(self):
        urls = [f"{OPEN}{number}" for number in range(3)]

        def gaps(delay, **settings):
            times = crawl(f"User-agent: *\nCrawl-delay: {delay}", urls, **settings).times
            first, second, third = sorted(times[url][0] for url in urls)
            return [second - first, third - second]

        self.assertEqual(gaps(2.5), [2.5, 2.5])
        self.assertEqual(gaps(9999), [60, 60])
        self.assertEqual(gaps(5, ROBOTSTXT_MAX_CRAWL_DELAY=0), [0, 0])

    def test_the_file_goes_the_way_of_the_request_that_needs_it(self):
        request = Request(OPEN, meta={"proxy": "http://u:s@p.test"})
        request.led_from = "public"
        first = crawl(RULES, [request]).requests[0]
        self.assertEqual((first.url, first.meta["proxy"]), (ROBOTS, "http://p.test"))
        self.assertEqual((first.led_from, "Proxy-Authorization" in first.headers), ("public", True))

    def test_the_number_of_sites_kept_is_limited(self):
        self.patch(robotstxt, "REMEMBERED_SIZE", 2 * robotstxt.SITE_OVERHEAD)
        result = crawl(RULES, [f"http://site{number}.test/" for number in range(5)])
        middleware = result.crawler.get_downloader_middleware(RobotsTxtMiddleware)
        self.assertEqual((len(middleware._parsers), len(result.urls)), (2, 10))

    def test_the_size_of_the_rules_kept_is_limited_and_the_busiest_stay(self):
        self.patch(robotstxt, "REMEMBERED_SIZE", 5000)
        steps = [f"http://{host}.test/{n}" for n, host in enumerate("abacab")]
        result = walk(lambda *_: RULES + "#" * 2000, *(s for url in steps for s in (url, 1)))
        self.assertEqual([url[7] for url in result.urls if "robots" in url], list("abcb"))

    def test_each_origin_has_its_file(self):
        origins = ["http://a.test", "https://a.test", "http://a.test:81"]
        urls = [f"{origin}/shut" for origin in origins] + ["http://A.test:80/shut?again"]
        files = [f"{origin}/robots.txt" for origin in origins]
        self.assertEqual(sorted(crawl(RULES, urls).urls), sorted(files + urls[1:3]))

    def test_the_file_is_read_again_after_a_day(self):
        result = walk(lambda now: RULES if now else "", SHUT, DAY - 5, SHUT + "1", 10, SHUT + "2")
        self.assertEqual(result.urls, [ROBOTS, SHUT, SHUT + "1", ROBOTS])

    def test_the_file_is_followed_when_other_redirects_are_not(self):
        secure, other = "https://a.test/robots.txt", "http://b.test/robots.txt"
        result = crawl(redirect_to(secure), pages={secure: RULES}, REDIRECT_ENABLED=False)
        self.assertEqual(fetched(result), [OPEN])
        self.assertNotIn(other, crawl(redirect_to(other), REDIRECT_ENABLED=False).urls)

    def test_a_mock_will_do_for_the_crawler(self):
        crawler = MagicMock(settings=Settings({"ROBOTSTXT_OBEY": True}))
        crawler.engine.download.return_value = succeed(Response(ROBOTS, body=RULES.encode()))
        middleware = RobotsTxtMiddleware(crawler)
        self.successResultOf(middleware.process_request(Request(OPEN)))
        self.assertRaises(IgnoreRequest, middleware.process_request, Request(SHUT))

    def test_subclasses_of_either_era(self):
        calls = []

        class Older(RobotsTxtMiddleware):
            def process_request(self, request, spider):
                return super().process_request(request, spider).addCallback(calls.append)

            def _parse_robots(self, response, netloc, spider):
                calls.append(spider.name)
                pending = self._parsers[netloc]
                self._parsers[netloc] = ProtegoRobotParser(response.body, spider)
                pending.callback(None)

        class Newer(RobotsTxtMiddleware):
            async def process_request(self, request):
                await super().process_request(request)

            async def _parse_robots(self, response, netloc, request):
                await super()._parse_robots(response, netloc, request)
                calls.append(request.url)

            def process_request_2(self, rp, request):
                super().process_request_2(rp, request)

        for cls in (Older, Newer):
            result = crawl(RULES, DOWNLOADER_MIDDLEWARES={RobotsTxtMiddleware: None, cls: 100})
            self.assertEqual((fetched(result), result.stats["robotstxt/forbidden"]), ([OPEN], 1))
        self.assertEqual([call for call in calls if call], ["visitor", OPEN])
