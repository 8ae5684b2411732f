from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.dupefilters import BaseDupeFilter, RFPDupeFilter
from crawlkit.utils.misc import build_from_crawler
from crawlkit.utils.test import get_crawler
from tests.frontier.support import temporary_folder


class ByLength:
    def fingerprint(self, request):
        return bytes(len(request.url))


def build(cls=RFPDupeFilter, **settings):
    return build_from_crawler(cls, get_crawler(Spider, settings))


def verdicts(dupefilter, *paths):
    return [dupefilter.request_seen(Request(f"http://a.test/{path}")) for path in paths]


class DupeFilterTests(SynchronousTestCase):
    def test_the_base_class_filters_nothing(self):
        self.assertEqual(verdicts(build(BaseDupeFilter), "a", "a"), [False, False])

    def test_equivalent_urls_are_duplicates(self):
        self.assertEqual(verdicts(build(), "?a=1&b=2", "?b=2&a=1#x", "?a=1"), [False, True, False])

    def test_subclasses_of_each_era_get_the_crawlers_fingerprinter(self):
        class Old(RFPDupeFilter):
            def __init__(self, path=None, debug=False):
                super().__init__(path, debug)

        class Passing(RFPDupeFilter):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)

        for cls in (RFPDupeFilter, Old, Passing):
            dupefilter = build(cls, REQUEST_FINGERPRINTER_CLASS=ByLength)
            self.assertEqual(verdicts(dupefilter, "a", "b"), [False, True], cls)

    def test_a_folder_keeps_fingerprints_beside_another_scheduler(self):
        folder = str(temporary_folder(self))
        for paths, expected in [("a", [False]), ("ab", [True, False]), ("b", [True])]:
            dupefilter = build(JOBDIR=folder)
            self.assertEqual(verdicts(dupefilter, *paths), expected)
            dupefilter.close("finished")

    def test_only_the_first_duplicate_is_logged_unless_debugging(self):
        for debug, lines, ending in [(False, 1, "duplicates)"), (True, 2, "(referer: http://r/)")]:
            crawler = get_crawler(Spider, {"DUPEFILTER_DEBUG": debug})
            dupefilter = RFPDupeFilter.from_crawler(crawler)
            spider = Spider.from_crawler(crawler, "s")
            with self.assertLogs("crawlkit.dupefilters", "DEBUG") as logs:
                for _ in range(2):
                    dupefilter.log(Request("http://a/", headers={"Referer": "http://r/"}), spider)
            self.assertEqual([line.endswith(ending) for line in logs.output], [True] * lines)
            self.assertEqual(crawler.stats.get_value("dupefilter/filtered"), 2)
