from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Item, Request
from crawlkit.http import Response
from crawlkit.utils import trackref


class Mine(trackref.object_ref):
    """Opts in to the reports."""


class ReportTests(SynchronousTestCase):
    def setUp(self):
        self.earlier = Mine()
        trackref.live_refs.clear()

    def counts(self, **options):
        rows = trackref.format_live_refs(**options).splitlines()[2:]
        return [tuple(row.split()[:2]) for row in rows]

    def test_counts_what_is_alive(self):
        alive = [Mine(), Request("data:,"), Request("data:,"), Response("data:,"), Item()]
        expected = [("Item", "1"), ("Mine", "1"), ("Request", "2"), ("Response", "1")]
        self.assertEqual(self.counts(), expected)
        del alive[2:]
        self.assertEqual(self.counts(ignore=Mine), [("Request", "1")])

    def test_finds_instances_oldest_first(self):
        alive = [Mine(), Mine()]
        self.assertEqual(trackref.iter_all("Mine"), alive)
        self.assertIs(trackref.get_oldest("Mine"), alive[0])
        self.assertIsNone(trackref.get_oldest("Request"))
        self.assertEqual({cls: len(each) for cls, each in trackref.live_refs.items()}, {Mine: 2})
