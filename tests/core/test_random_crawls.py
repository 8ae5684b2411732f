import gc

from twisted.trial.unittest import SynchronousTestCase

from tests.support.chaos import AsyncioTime, Chaos, ClockTime


class RandomCrawlTests(SynchronousTestCase):
    def check(self, time):
        for seed in range(150):
            self.assertEqual(Chaos(seed, time()).run().faults(), [], f"seed {seed}")
        gc.collect()  # An error that no errback took is logged when its Deferred goes.
        self.assertEqual(self.flushLoggedErrors(), [])

    def test_the_engine_keeps_its_promises_on_a_clock(self):
        self.check(ClockTime)

    def test_the_engine_keeps_its_promises_on_asyncio(self):
        self.check(AsyncioTime)
