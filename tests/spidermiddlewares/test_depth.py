from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.spidermiddlewares.depth import DepthMiddleware
from crawlkit.testing import run_crawl
from tests.spidermiddlewares.support import async_output, build, output, page


class Endless(Spider):
    name = "endless"
    start_urls = ["http://a.test/"]

    def parse(self, response):
        yield {"depth": response.meta["depth"]}
        yield response.follow("next/")


class AsyncEndless(Endless):
    async def parse(self, response):
        for value in super().parse(response):
            yield value


class DepthTests(SynchronousTestCase):
    def test_the_limit_ends_an_endless_site(self):
        for spider in Endless, AsyncEndless:
            settings = {"DEPTH_LIMIT": 2, "DEPTH_STATS_VERBOSE": True}
            crawl = run_crawl(spider, lambda request: "page", settings)
            self.assertEqual([item["depth"] for item in crawl.items], [0, 1, 2])
            self.assertEqual(
                {name: count for name, count in crawl.stats.items() if "depth" in name},
                {
                    **{f"request_depth_count/{depth}": 1 for depth in range(3)},
                    "request_depth_max": 2,
                    "depth/request_ignored_count": 1,
                    "outcomes/request/filtered/depth": 1,
                },
            )

    def test_priority_falls_with_depth_unless_that_is_reset(self):
        for run in output, async_output:
            links = run(
                build(DepthMiddleware, {"DEPTH_PRIORITY": 2}),
                page(meta={"depth": 2}),
                Request("http://b.test", priority=1, meta={"depth": 9}),
                Request("http://c.test", meta={"depth_reset": True}),
            )
            self.assertEqual(
                [(link.meta, link.priority) for link in links],
                [({"depth": 3}, -5), ({"depth": 0}, 0)],
            )

    def test_a_callback_may_rewrite_its_depth_between_links(self):
        response = page(meta={"depth": 5})

        def callback():
            yield Request("http://a.test/deeper")
            response.meta["depth"] = 0
            yield Request("http://a.test/next-page")

        links = build(DepthMiddleware).process_spider_output(response, callback())
        self.assertEqual([link.meta["depth"] for link in links], [6, 1])

    def test_init_depth_is_overridden_with_or_without_the_spider(self):
        class Older(DepthMiddleware):
            def _init_depth(self, response, spider):
                response.meta["depth"] = 7

        class Newer(DepthMiddleware):
            def _init_depth(self, response):
                response.meta["depth"] = 7

        for cls in Older, Newer:
            self.assertEqual(output(build(cls), page(), Request("data:,"))[0].meta["depth"], 8)
