from twisted.trial.unittest import SynchronousTestCase

from tests.extensions.support import Counting, start_counting


class Faulty(Counting):
    def parse(self, response):
        yield from super().parse(response)
        raise ValueError("a bug")


class CloseSpiderTests(SynchronousTestCase):
    def assert_closes(self, limit, value, seconds, **arguments):
        crawl = start_counting({f"CLOSESPIDER_{limit.upper()}": value}, **arguments)
        crawl.finish(allow_errors=True)
        self.assertEqual((crawl.finish_reason, crawl.elapsed), (f"closespider_{limit}", seconds))
        self.assertEqual(crawl.clock.getDelayedCalls(), [])

    def test_counts(self):
        self.assert_closes("pagecount", "3", 3)
        self.assert_closes("itemcount", 4, 4)
        self.assert_closes("errorcount", 2, 2, spider=Faulty)

    def test_the_page_under_way_finishes_after_a_timeout(self):
        self.assert_closes("timeout", 6.5, 7)

    def test_droughts_are_counted_from_the_last_item(self):
        self.assert_closes("pagecount_no_item", 3, 13, items=10)
        self.assert_closes("timeout_no_item", 2.5, 13, items=10)

    def test_a_crawl_that_ends_first_leaves_no_timer(self):
        limits = {"CLOSESPIDER_TIMEOUT": 99, "CLOSESPIDER_TIMEOUT_NO_ITEM": 99}
        crawl = start_counting(limits, pages=2).finish()
        self.assertEqual((crawl.finish_reason, crawl.clock.getDelayedCalls()), ("finished", []))
