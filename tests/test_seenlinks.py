import random
import tempfile
from unittest import mock

from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, signals
from crawlkit.core.engine import ExecutionEngine
from crawlkit.core.scheduler import Scheduler
from crawlkit.crawler import Crawler
from crawlkit.dupefilters import RFPDupeFilter
from crawlkit.frontier.job import dedupe
from crawlkit.http import HtmlResponse
from crawlkit.link import Link
from crawlkit.linkextractors import LinkExtractor
from crawlkit.middleware import seenlinks
from crawlkit.spidermiddlewares.depth import DepthMiddleware
from crawlkit.spidermiddlewares.referer import ReferrerPolicy
from crawlkit.spiders import CrawlSpider, Rule
from crawlkit.statscollectors import StatsCollector
from crawlkit.utils.request import RequestFingerprinter
from tests.support.crawls import capture_log

HOSTS = ["http://a.test", "http://a.test:81", "http://b.a.test", "http://other.test"]
TAILS = ["", "", "", "?x=1&y=2", "?y=2&x=1", "#part", "#" + "long" * 10, "?q=é"]
OPTIONS = [
    *({"priority": 5}, {"method": "POST"}, {"body": "b"}, {"dont_filter": True}),
    *({"meta": {"cookiejar": 1}}, {"meta": {"depth_reset": False}}, {"headers": {"Referer": "r"}}),
]
#: Nine pages and the start each link to the nine, so 81 links of the 90 are duplicates.
MENU = "".join(f'<a href="/{number}">{number}</a>' for number in range(9))


def random_site(seed):
    def page(url):
        rng = random.Random(f"{seed} {url}")
        starts = [*HOSTS, *[""] * 6]
        links = [f"{rng.choice(starts)}/{rng.randrange(5)}{rng.choice(TAILS)}" for _ in range(20)]
        return "".join(f'<a href="{link}">{rng.randrange(2)}</a>' for link in links)

    return page


class RawLinks:
    """Its URLs are not escaped, so a request's may be longer."""

    def extract_links(self, response):
        return [Link(response.urljoin(href)) for href in response.css("a::attr(href)").getall()]


class Crawl:
    """A crawl with no observer on its hooks, which `run_crawl` would have."""

    guards_addresses = True  # So that no name is looked up.

    def __init__(self, site=lambda url: MENU, settings=None, prepare=None, **members):
        self.site, self.clock, self.sent = site, Clock(), []
        members = {"name": "s", "start_urls": [HOSTS[0]], "rules": [Rule()], **members}
        settings = {
            "DOWNLOAD_HANDLERS": {"http": lambda: self},
            "MEMUSAGE_ENABLED": False,
            "RANDOM_SEED": 0,
            **(settings or {}),
        }
        self.crawler = Crawler(type("S", (CrawlSpider,), members), settings, reactor=self.clock)
        if prepare:
            prepare(self.crawler)
        ended = []
        schedule, self.offered = ExecutionEngine._schedule, 0

        def counted(*args, **kwargs):
            self.offered += 1
            return schedule(*args, **kwargs)

        with (
            mock.patch("crawlkit.spiders.crawl.Request", wraps=Request) as built,
            mock.patch.object(ExecutionEngine, "_schedule", counted),
        ):
            self.crawler.crawl().addBoth(ended.append)
            while not ended:
                self.clock.advance(0.01)
        self.built = built.call_count
        stats = self.crawler.stats.get_stats()
        self.stats = {k: v for k, v in stats.items() if "time" not in k and "minute" not in k}

    def download_request(self, request):
        meta = {k: v for k, v in request.meta.items() if k != "download_latency"}
        self.sent.append((request.url, request.priority, meta, request.headers.get("Referer")))
        response = HtmlResponse(request.url, body=self.site(request.url), encoding="utf-8")
        return deferLater(self.clock, 0, lambda: response)


def listening(crawler):
    crawler.signals.connect(lambda: None, signals.request_scheduled)


class SameCrawlTests(SynchronousTestCase):
    def test_random_crawls_come_out_as_when_every_request_is_built(self):
        log, saved = capture_log(self, 10), 0
        for seed in range(14):
            rng = random.Random(seed)
            settings = {
                "DEPTH_LIMIT": rng.choice([0, 1, 2]),
                "DEPTH_PRIORITY": rng.choice([0, 1]),
                "DEPTH_STATS_VERBOSE": rng.random() < 0.1,
                "DUPEFILTER_DEBUG": rng.random() < 0.1,
                "URLLENGTH_LIMIT": rng.choice([0, 22, 30]),
                "STATS_DUMP": False,
            }
            extractors = [LinkExtractor(allow="/[12]"), LinkExtractor(unique=False), RawLinks()]
            if seed % 2:  # With these alone, the text of a duplicate is not even read.
                extractors[1:] = LinkExtractor(restrict_css="a", deny="4"), LinkExtractor()
            members = {
                "rules": [
                    Rule(extractor, rng.choice([None, "page"]), follow=True)
                    for extractor in rng.sample(extractors, rng.randrange(1, 4))
                ],
                "page": lambda self, response: [
                    {"url": response.url},
                    Request(f"{HOSTS[3]}/1", self.page, meta={"allow_offsite": True}),
                ],
                "allowed_domains": rng.choice([None, ["a.test"]]),
            }
            self.patch(seenlinks, "MAX_RUN", rng.choice([2, 500]))
            results = []
            for prepare in (None, listening):
                if prepare:  # This takes the plain way to the links, too.
                    members["_requests_to_follow"] = lambda spider, response: (
                        CrawlSpider._requests_to_follow(spider, response)
                    )
                log.clear()
                crawl = Crawl(random_site(seed), settings, prepare, **members)
                notes = [line for line in log if line.startswith(("Filtered", "Ignoring"))]
                results.append((crawl.sent, crawl.stats, notes))
                saved += crawl.built if prepare else -crawl.built
            self.assertEqual(*results, seed)
        self.assertGreater(saved, 500)

    def test_callbacks_see_their_requests_as_the_chain_leaves_them(self):
        def parse(spider, response):
            rng = random.Random(response.url)
            for href in response.css("a::attr(href)").getall():
                request = response.follow(href, **rng.choice([{}] * 20 + OPTIONS))
                yield request
                meta = dict(request.meta)
                filtered = spider.crawler.stats.get_value("dupefilter/filtered")
                state = meta, dict(request.headers), request.priority, request.led_from, filtered
                after.append((request.url, state))
                request.meta["depth"] = request.headers["Referer"] = "changed"
                request.meta["depth"] = meta["depth"]
                if rng.random() < 0.03:
                    response.meta["depth"] += 1

        async def parse_async(spider, response):
            for request in parse(spider, response):
                yield request

        saved = 0
        for seed in range(8):
            rng = random.Random(seed)
            settings = {
                "DEPTH_LIMIT": rng.choice([2, 3]),
                "DEPTH_PRIORITY": rng.choice([0, 1]),
                "URLLENGTH_LIMIT": rng.choice([0, 30]),
            }
            members = {
                "_parse": parse_async if seed % 2 else parse,
                "allowed_domains": rng.choice([None, ["a.test"]]),
            }
            results = []
            for prepare in (None, listening):
                after = []
                crawl = Crawl(random_site(seed), settings, prepare, **members)
                results.append((crawl.sent, crawl.stats, after))
                saved += crawl.offered if prepare else -crawl.offered
            self.assertEqual(*results, seed)
        self.assertGreater(saved, 500)

    def test_a_request_that_is_yielded_again_is_no_model_for_others(self):
        def parse(spider, response):
            yield from response.follow_all(["/0"] * 2, lambda response: None)
            yield (request := response.follow("/1", lambda response: None))
            request.meta["own"] = True
            yield request
            yield (last := response.follow("/0"))
            metas.append(last.meta)

        metas = []
        Crawl(_parse=parse)
        self.assertEqual(metas, [{"depth": 1}])

    def test_a_receiver_that_a_callback_connects_hears_the_rest(self):
        def parse(spider, response):
            yield from response.follow_all(["/0"] * 5, lambda response: None)
            spider.crawler.signals.connect(lambda: heard.append(1), signals.request_dropped)
            yield from response.follow_all(["/0"] * 5)

        heard = []
        self.assertEqual((Crawl(_parse=parse).offered, len(heard)), (1 + 3 + 5, 5))

    def test_one_duplicate_a_page_gets_a_request(self):
        crawl = Crawl()
        self.assertEqual(crawl.built, 9 + 9)
        self.assertEqual(crawl.stats["dupefilter/filtered"], 81)
        self.assertEqual(crawl.stats["outcomes/request/filtered/duplicate"], 81)

    def test_an_extractor_of_ones_own_is_still_asked(self):
        for name in ("extract_links", "_extract_links", "_process_links", "_link_allowed"):
            extractor = type("Own", (LinkExtractor,), {name: lambda self, *args: []})()
            self.assertEqual(len(Crawl(rules=[Rule(extractor)]).sent), 1, name)
        for options in ({"restrict_text": "3"}, {"process_value": lambda url: "/3"}):
            self.assertEqual(len(Crawl(rules=[Rule(LinkExtractor(**options))]).sent), 2, options)

    def test_a_job_drops_what_only_its_store_remembers(self):
        self.patch(dedupe, "CACHE_SIZE", 2)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        crawl = Crawl(settings={"JOBDIR": folder.name})
        self.assertEqual(len(crawl.sent), 10)
        self.assertEqual(crawl.stats["dupefilter/filtered"], 81)
        self.assertEqual(crawl.stats["outcomes/request/filtered/duplicate"], 81)
        self.assertLess(crawl.built, 30)

    def test_a_link_that_the_filter_has_forgotten_is_fetched_again(self):
        def page(spider, response):
            if not hasattr(spider, "forgot"):
                spider.forgot = seen = spider.crawler.engine.scheduler.df.fingerprints
                seen.remove(RequestFingerprinter().fingerprint(Request(f"{HOSTS[0]}/5")).hex())

        crawl = Crawl(rules=[Rule(callback="page", follow=True)], page=page)
        self.assertEqual([url for url, *_ in crawl.sent].count(f"{HOSTS[0]}/5"), 2)

    def test_a_long_run_of_duplicates_lets_the_reader_pause(self):
        self.patch(seenlinks, "MAX_RUN", 4)
        self.assertEqual(Crawl().built, 9 + 9 * 2)


def passing(base, name):
    """A subclass whose method `name` does as the base's does."""

    def method(self, *args, **kwargs):
        return getattr(base, name)(self, *args, **kwargs)

    return type("Own", (base,), {name: method})


class WhoCanTellTests(SynchronousTestCase):
    def assertAllBuilt(self, **arguments):
        crawl = Crawl(**arguments)
        self.assertEqual((crawl.built, crawl.stats["dupefilter/filtered"]), (90, 81), arguments)

    def assertAllOffered(self, **arguments):
        self.assertAllBuilt(**arguments)
        crawl = Crawl(_parse=lambda spider, response: response.follow_all(css="a"), **arguments)
        self.assertEqual(crawl.offered, 91, arguments)

    def test_components(self):
        class Hook:
            def process_spider_output(self, response, result):
                return result

        class Policy(ReferrerPolicy):
            def referrer(self, response_url, request_url):
                return None

        for settings in [
            {"SPIDER_MIDDLEWARES": {Hook: 1}},
            {"SPIDER_MIDDLEWARES": {passing(DepthMiddleware, "get_processed_request"): 1}},
            {"SCHEDULER": passing(Scheduler, "enqueue_request")},
            {"DUPEFILTER_CLASS": passing(RFPDupeFilter, "request_seen")},
            {"DUPEFILTER_CLASS": passing(RFPDupeFilter, "request_fingerprint")},
            {"DUPEFILTER_CLASS": passing(RFPDupeFilter, "log")},
            {"REQUEST_FINGERPRINTER_CLASS": passing(RequestFingerprinter, "fingerprint")},
            {"REQUEST_FINGERPRINTER_IMPLEMENTATION": "2.6"},
            {"STATS_CLASS": passing(StatsCollector, "inc_value")},
            {"REFERRER_POLICY": Policy},
            {"DUPEFILTER_DEBUG": True},
            {"DEPTH_STATS_VERBOSE": True},
        ]:
            self.assertAllOffered(settings=settings)

    def test_receivers(self):
        for signal in (signals.request_scheduled, signals.request_dropped):
            self.assertAllOffered(prepare=lambda c, s=signal: c.signals.connect(lambda: None, s))

    def test_an_observer_of_hooks(self):
        def parse_start_url(spider, response):
            spider.crawler.engine.wrap_hooks(lambda hook: hook.call)

        self.assertAllBuilt(parse_start_url=parse_start_url)

    def test_the_spider(self):
        def parse_with_rules(spider, *args):
            yield from CrawlSpider.parse_with_rules(spider, *args)

        self.assertAllBuilt(parse_with_rules=parse_with_rules)
        for name in ("_requests_to_follow", "_build_request"):
            self.assertAllBuilt(**{name: getattr(passing(CrawlSpider, name), name)})
        self.assertAllBuilt(rules=[Rule(process_request=lambda request, response: request)])
        self.assertAllBuilt(rules=[Rule(process_links=iter)])
