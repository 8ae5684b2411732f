import random
from math import inf

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.net.timers import Deadlines


class DeadlinesTests(SynchronousTestCase):
    def test_jobs_expire_on_time_with_one_timer(self):
        rng, clock = random.Random(1), Clock()
        expired, expected = {}, {}
        deadlines = Deadlines(clock, lambda job: expired.setdefault(job, clock.seconds()))
        for job in range(500):
            expected[job] = clock.seconds() + rng.randrange(1, 30)
            deadlines.add(job, expected[job])
            if (early := rng.randrange(job + 1)) not in expired:
                deadlines.remove(early)
                expected.pop(early, None)
            self.assertLessEqual(len(clock.getDelayedCalls()), 1)
            clock.advance(rng.randrange(2))
        clock.pump([1] * 30)
        self.assertEqual(expired, expected)
        self.assertEqual(clock.getDelayedCalls(), [])

    def test_an_expiry_may_remove_another_late_job(self):
        clock, expired = Clock(), []
        deadlines = Deadlines(clock, lambda job: (expired.append(job), deadlines.remove("b")))
        deadlines.add("a", 1)
        deadlines.add("b", 1)
        clock.advance(1)
        self.assertEqual(expired, ["a"])

    def test_clear_gives_back_the_jobs_and_stops_the_timer(self):
        clock = Clock()
        deadlines = Deadlines(clock, self.fail)
        deadlines.add("endless", inf)
        deadlines.add("brief", 1)
        self.assertEqual(deadlines.clear(), ["endless", "brief"])
        self.assertEqual(clock.getDelayedCalls(), [])
