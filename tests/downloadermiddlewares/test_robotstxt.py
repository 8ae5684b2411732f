from twisted.internet.task import deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, signals
from crawlkit.downloadermiddlewares import robotstxt
from crawlkit.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from crawlkit.robotstxt import ProtegoRobotParser
from crawlkit.testing import Page, Reset
from tests.downloadermiddlewares.support import redirect_to, visit

ROBOTS, OPEN, SHUT = (f"http://a.test/{path}" for path in ("robots.txt", "open", "shut"))
RULES = "User-agent: *\nDisallow: /shut\n"


def crawl(robots, urls=(OPEN, SHUT), pages=None, **settings):
    site = {ROBOTS: robots, OPEN: "", SHUT: "", **(pages or {})}
    return visit(site, {"ROBOTSTXT_OBEY": True, **settings}, urls)


def fetched(result):
    return sorted(page.url for page in result.spider.pages)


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

    def test_a_file_that_cannot_be_had_forbids_nothing(self):
        for reply in (Page(RULES, 404), 500, Reset, redirect_to("/robots.txt")):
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
        self.patch(robotstxt, "REMEMBERED_SITES", 2)
        result = crawl(RULES, [f"http://site{number}.test/" for number in range(5)])
        middleware = result.crawler.get_downloader_middleware(RobotsTxtMiddleware)
        self.assertEqual((len(middleware._parsers), len(result.urls)), (2, 10))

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
