from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.exceptions import IgnoreRequest, SetupError
from crawlkit.http import HtmlResponse, TextResponse
from crawlkit.linkextractors import LinkExtractor
from crawlkit.spidermiddlewares.httperror import HttpError
from crawlkit.spiders import CrawlSpider, Rule
from crawlkit.testing import run_crawl
from crawlkit.utils.test import get_crawler

SITE = "http://example.com"
BODY = b'<a href="/a">A</a><a href="/b">B</a>'


def build(settings=None, bases=(CrawlSpider,), **members):
    cls = type("Ruled", bases, {"name": "ruled", **members})
    return cls.from_crawler(get_crawler(cls, settings))


def page(request=None, cls=HtmlResponse):
    request = request or Request(SITE)
    return cls(request.url, body=BODY, request=request)


def brief(output):
    return [o.url.removeprefix(SITE) if isinstance(o, Request) else o for o in output]


def visit_first_link(spider, **cb_kwargs):
    request = next(iter(spider._parse(page())))
    return request.callback(page(request), **cb_kwargs)


class RuleTests(SynchronousTestCase):
    def collect(self, output):
        async def read():
            return [value async for value in output]

        return brief(self.successResultOf(Deferred.fromCoroutine(read())))

    def test_a_link_goes_to_the_first_rule_that_takes_it(self):
        spider = build(rules=[Rule(LinkExtractor(allow="/b")), Rule()])
        self.assertEqual(
            [request.meta for request in spider._parse(page())],
            [{"rule": 0, "link_text": "B"}, {"rule": 1, "link_text": "A"}],
        )

    def test_a_lone_rule_needs_no_tuple(self):
        self.assertEqual(brief(build(rules=Rule())._parse(page())), ["/a", "/b"])

    def test_only_html_is_followed_and_only_if_the_setting_allows(self):
        self.assertEqual(brief(build(rules=[Rule()])._parse(page(cls=TextResponse))), [])
        spider = build({"CRAWLSPIDER_FOLLOW_LINKS": False}, rules=[Rule()])
        self.assertEqual(brief(spider._parse(page())), [])

    def test_a_callback_stops_the_following_unless_asked(self):
        for follow, links in [(None, []), (True, ["/a", "/b"])]:
            rule = Rule(callback="echo", cb_kwargs={"x": 1, "y": 1}, follow=follow)
            spider = build(rules=[rule], echo=lambda self, response, **kwargs: kwargs)
            self.assertEqual(brief(visit_first_link(spider, y=2)), [{"x": 1, "y": 2}, *links])
            self.assertEqual(rule.callback, "echo")

    def test_callbacks_that_wait(self):
        async def coroutine(response):
            return [await succeed("item")]

        async def generator(response):
            yield "item"

        for callback in (coroutine, generator, lambda response: succeed(["item"])):
            spider = build(rules=[Rule(callback=callback, follow=True)])
            self.assertEqual(self.collect(visit_first_link(spider)), ["item", "/a", "/b"])

    def test_start_pages_and_results_have_hooks(self):
        spider = build(
            parse_start_url=lambda self, response: ["item"],
            process_results=lambda self, response, results: results * 2,
        )
        self.assertEqual(brief(spider._parse(page())), ["item", "item"])

    def test_links_and_requests_can_be_processed(self):
        for process in (
            lambda request, response: request.replace(url=response.urljoin("new")),
            lambda request: request.replace(url=SITE + "/new"),
        ):
            rule = Rule(process_links="first", process_request=process)
            spider = build(rules=[rule], first=lambda self, links: links[:1])
            self.assertEqual(brief(spider._parse(page())), ["/new"])

    def test_a_missing_method_stops_the_start(self):
        for role in "callback", "errback", "process_links", "process_request":
            with self.assertRaisesRegex(SetupError, "'prase'.*Did you mean 'parse'"):
                build(rules=[Rule(**{role: "prase"})])
        self.assertRaises(SetupError, build, rules=[Rule(callback="name")])

    def test_requests_can_be_stored(self):
        spider = build(rules=[Rule(callback=lambda response: None)])
        stored = next(spider._parse(page())).to_dict(spider=spider)
        self.assertEqual((stored["callback"], stored["errback"]), ("_callback", "_errback"))

    def test_subclasses_of_either_era_read_the_output(self):
        spider = build(rules=[Rule()])
        for method in (spider._parse_response, spider.parse_with_rules):
            self.assertEqual(brief(method(page(), None, {})), ["/a", "/b"])
            self.assertEqual(self.collect(method(page(), None, {})), ["/a", "/b"])
        self.assertEqual(self.collect(spider._parse(page())), ["/a", "/b"])

    def test_overrides_of_either_era_are_called(self):
        for name in ("_parse_response", "parse_with_rules"):
            spider = build(**{name: lambda self, response, callback, kwargs, follow: [follow]})
            self.assertEqual(spider._parse(page()), [True])

    def test_parse_applies_the_rules_unless_a_base_defines_it(self):
        class Base(Spider):
            def parse(self, response):
                return ["from the base"]

        self.assertEqual(brief(build(rules=[Rule()]).parse(page())), ["/a", "/b"])
        self.assertEqual(build(bases=(CrawlSpider, Base)).parse(page()), ["from the base"])


class FailureTests(SynchronousTestCase):
    def fail_first_link(self, spider, error):
        failure = Failure(error)
        failure.request = next(spider._parse(page()))
        return list(failure.request.errback(failure))

    def test_the_errback_of_the_rule(self):
        spider = build(rules=[Rule(errback=lambda failure: [failure.request.url])])
        self.assertEqual(self.fail_first_link(spider, OSError()), [f"{SITE}/a"])

    def test_without_one_a_failure_is_logged_and_counted(self):
        spider = build(rules=[Rule()])
        with self.assertLogs("ruled") as log:
            for error in (OSError("reset"), HttpError(page(), "not allowed"), IgnoreRequest()):
                self.assertEqual(self.fail_first_link(spider, error), [])
        self.assertEqual([record.levelname for record in log.records], ["WARNING", "INFO"])
        self.assertEqual(spider.crawler.stats.get_value("crawlspider/failure_count/OSError"), 1)


class WholeCrawlTests(SynchronousTestCase):
    def test_callbacks_of_every_kind_in_one_crawl(self):
        class Mixed(CrawlSpider):
            name = "mixed"
            start_urls = [f"{SITE}/"]
            rules = [
                Rule(LinkExtractor(allow="/a"), "waits", follow=True),
                Rule(LinkExtractor(allow="/b"), "hands_on"),
                Rule(callback="plain"),
            ]

            async def waits(self, response):
                return self.plain(response)

            def hands_on(self, response):
                return self.parse_with_rules(response, self.plain, {})

            def plain(self, response):
                return {"path": response.url.removeprefix(SITE)}

        site = {"/": BODY.decode(), "/a": "<a href=/c>", "/b": "<a href=/d><a href=/gone>"}
        site |= {"/c": "<a href=/too-far>", "/d": "<p>", "/gone": 404}
        result = run_crawl(Mixed, {SITE + path: reply for path, reply in site.items()})
        self.assertEqual(sorted(item["path"] for item in result.items), ["/a", "/b", "/c", "/d"])
        self.assertEqual(len(result.urls), 6)
        self.assertEqual(result.stats["crawlspider/failure_count/HttpError"], 1)
