from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.spidermiddlewares.offsite import OffsiteMiddleware
from tests.spidermiddlewares.support import async_output, build, output, page


class OffsiteTests(SynchronousTestCase):
    def test_an_exception_for_one_link_does_not_open_its_host(self):
        for run in output, async_output:
            middleware = build(OffsiteMiddleware, allowed_domains=["a.test"])
            kept = [
                {"an": "item"},
                Request("http://www.a.test/1"),
                Request("http://www.a.test/2"),
                Request("http://b.test/1", dont_filter=True),
                Request("http://b.test/2", meta={"allow_offsite": True}),
            ]
            dropped = [Request("http://b.test/3"), Request("http://nota.test/")]
            self.assertEqual(run(middleware, page(), *kept, *dropped), kept)
            self.assertEqual(middleware.stats.get_value("offsite/filtered"), 2)

    def test_a_domain_added_between_links_counts_at_once(self):
        middleware = build(OffsiteMiddleware, allowed_domains=["a.test"])

        def callback():
            yield Request("http://b.test/early")
            middleware.crawler.spider.allowed_domains.append("b.test")
            yield Request("http://b.test/late")

        links = middleware.process_spider_output(page(), callback())
        self.assertEqual([link.url for link in links], ["http://b.test/late"])

    def test_a_subclass_judges_each_link(self):
        class ByPath(OffsiteMiddleware):
            def should_follow(self, request, spider):
                return request.url.endswith("/yes")

        yes, no = Request("http://a.test/yes"), Request("http://a.test/no")
        self.assertEqual(output(build(ByPath), page(), yes, no), [yes])
