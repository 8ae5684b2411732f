from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.dupefilters import BaseDupeFilter, RFPDupeFilter
from crawlkit.testing import Page, run_crawl
from crawlkit.utils.misc import build_from_crawler
from crawlkit.utils.request import fingerprint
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


class Accounts(Spider):
    """Each of `jars` asks for each of `paths`."""

    name = "accounts"
    jars, paths = ("ann", "bob", 0, None), ("orders", "orders")

    def start_requests(self):
        for jar in self.jars:
            for path in self.paths:
                yield Request(f"http://a.test/{path}", meta={"cookiejar": jar})

    def parse(self, response):
        yield {"jar": response.meta["cookiejar"], "page": response.url.rpartition("/")[2]}


def moved(location):
    return Page(status=302, headers={"Location": location})


class CookieJarTests(SynchronousTestCase):
    def askers(self, site=lambda request: "ok", settings=None, **arguments):
        return [item["jar"] for item in run_crawl(Accounts, site, settings, **arguments).items]

    def test_each_jar_asks_once(self):
        self.assertCountEqual(self.askers(), Accounts.jars)
        job = {"JOBDIR": str(temporary_folder(self))}
        self.assertEqual(self.askers(settings=job, jars=["ann"]), ["ann"])
        self.assertCountEqual(self.askers(settings=job), ["bob", 0, None])

    def test_jars_can_be_left_out(self):
        self.assertEqual(self.askers(settings={"DUPEFILTER_SEPARATE_JARS": False}), ["ann"])

    def test_the_default_jar_keeps_the_fingerprint(self):
        request = Request("http://a.test/", meta={"cookiejar": None})
        self.assertEqual(build().request_fingerprint(request), fingerprint(request).hex())

    def test_each_jar_follows_a_redirect_once(self):
        def site(request):
            return "ok" if request.url.endswith("home") else moved("/home")

        self.assertCountEqual(self.askers(site, paths=["a", "b"]), Accounts.jars)

    def test_one_jars_page_is_still_a_hop_for_another(self):
        def site(request):
            page, jar = request.url.rpartition("/")[2], request.meta["cookiejar"]
            if page == "gate" and jar == "bob":
                return moved(request.meta["redirect_urls"][0] + "-page")
            return moved("/gate") if len(page) == 1 else "ok"

        for jars in ("ann", "bob"), ("bob", "ann"):
            crawl = run_crawl(Accounts, site, jars=jars, paths="abc")
            pages = [(item["jar"], item["page"]) for item in crawl.items]
            self.assertCountEqual(pages, [("ann", "gate"), *(("bob", f"{p}-page") for p in "abc")])
