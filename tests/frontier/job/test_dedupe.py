import random

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.frontier.job.dedupe import Occurrences, digest


class OccurrencesTests(SynchronousTestCase):
    def test_a_key_depends_only_on_the_digest_and_how_often_it_came(self):
        dice = random.Random(2)
        keys = [digest(b"%d" % dice.randrange(9000)) for _ in range(20_000)]
        first = list(map(Occurrences().next_key, keys))
        self.assertEqual(len(set(first)), len(keys))
        dice.shuffle(keys)
        self.assertEqual(set(map(Occurrences().next_key, keys)), set(first))
