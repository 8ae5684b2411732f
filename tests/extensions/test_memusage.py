from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.extensions.memusage import MIB, MemoryUsage
from crawlkit.mail import MailSender
from tests.extensions.support import Counting, start_counting


class Leaking(MemoryUsage):
    def get_virtual_size(self):
        return int(self.crawler.reactor.seconds()) * MIB


class Watched(Counting):
    @classmethod
    def update_settings(cls, settings):
        settings.set("MEMUSAGE_ENABLED", True, "cmdline")


LEAKING = {
    "EXTENSIONS": {MemoryUsage: None, Leaking: 0},
    "MEMUSAGE_CHECK_INTERVAL_SECONDS": 10,
    "MEMUSAGE_WARNING_MB": 5,
    "MEMUSAGE_LIMIT_MB": 25,
}


class MemoryUsageTests(SynchronousTestCase):
    def test_the_real_size_is_in_bytes(self):
        stats = start_counting(spider=Watched, pages=1).finish().stats
        self.assertTrue(
            10 * MIB < stats["memusage/startup"] <= stats["memusage/max"] < 10_000 * MIB
        )

    def test_one_warning_and_then_the_limit(self):
        with self.assertLogs("crawlkit.extensions.memusage") as logs:
            crawl = start_counting(LEAKING, Watched).finish()
        self.assertEqual([record.levelname for record in logs.records], ["WARNING", "ERROR"])
        self.assertEqual((crawl.finish_reason, crawl.elapsed), ("memusage_exceeded", 30))
        self.assertEqual(crawl.stats["memusage/limit_reached"], 1)
        self.assertEqual(crawl.clock.getDelayedCalls(), [])

    def test_a_limit_below_the_size_at_the_start(self):
        crawl = start_counting({"MEMUSAGE_LIMIT_MB": 1}, Watched).finish()
        self.assertEqual((crawl.finish_reason, crawl.urls), ("memusage_exceeded", []))
        self.assertEqual(crawl.clock.getDelayedCalls(), [])

    def test_the_crawl_waits_for_its_mail(self):
        sending = []
        self.patch(MailSender, "_sendmail", lambda *_: sending.append(Deferred()) or sending[-1])
        crawl = start_counting({**LEAKING, "MEMUSAGE_NOTIFY_MAIL": "me@a.test"}, Watched)
        crawl.advance(100)
        self.assertEqual((len(sending), crawl.crawler.crawling), (2, True))
        for mail in sending:
            mail.callback({})
        self.assertFalse(crawl.crawler.crawling)
