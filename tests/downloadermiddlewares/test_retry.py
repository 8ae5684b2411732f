import errno
import logging
from unittest import TestCase

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.downloadermiddlewares.retry import RetryMiddleware, get_retry_request, retry_after
from crawlkit.exceptions import SetupError
from crawlkit.http import Response
from crawlkit.net.errors import CertificateError
from crawlkit.testing import Page, Refused, Reset, Timeout
from tests.downloadermiddlewares.support import answer, build, open_middleware, visit

URL = "http://a.test/"
LOGGER = "crawlkit.downloadermiddlewares.retry"


def busy(wait, status=429):
    return Page(status=status, headers={"Retry-After": wait})


class RetryTests(SynchronousTestCase):
    def test_statuses_and_errors_are_retried(self):
        result = visit({URL: [Reset, Refused, Timeout, 500, "ok"]}, {"RETRY_TIMES": 4})
        [page] = result.spider.pages
        self.assertEqual((page.meta["retry_times"], page.request.priority), (4, -4))
        self.assertEqual(result.stats["retry/count"], 4)
        self.assertEqual(result.stats["retry/reason_count/500 Internal Server Error"], 1)

    def test_the_last_failure_reaches_the_errback(self):
        result = visit({URL: 500})
        self.assertEqual((len(result.urls), result.stats["retry/max_reached"]), (3, 1))
        self.assertEqual(result.spider.failures[0].response.status, 500)

    def test_running_out_of_files_is_retried_without_an_import(self):
        error = OSError(errno.EMFILE, "Too many open files")
        self.patch(RetryMiddleware, "exceptions_to_retry", property(lambda _: self.fail("loaded")))
        self.assertEqual(len(visit({URL: [error, "ok"]}).spider.pages), 1)

    def test_what_is_not_retried(self):
        for reply, meta in [
            (404, {}),
            (CertificateError("expired"), {}),
            (500, {"dont_retry": True}),
            (Reset, {"dont_retry": True}),
            (500, {"max_retry_times": 0}),
        ]:
            result = visit({URL: reply}, urls=[Request(URL, meta=meta)])
            self.assertEqual((len(result.urls), len(result.spider.failures)), (1, 1))

    def test_a_bad_exception_path_fails_the_start(self):
        settings = {"RETRY_EXCEPTIONS": ["no.such.Error"]}
        error = self.assertRaises(SetupError, build, RetryMiddleware, settings)
        self.assertIn("RETRY_EXCEPTIONS", str(error))

    def test_subclasses_of_either_era(self):
        class Older(RetryMiddleware):
            EXCEPTIONS_TO_RETRY = (*RetryMiddleware.EXCEPTIONS_TO_RETRY, KeyError)

            def _retry(self, request, reason, spider):
                return super()._retry(request, reason, spider).replace(flags=[spider.name])

        class Newer(RetryMiddleware):
            def _retry(self, request, reason):
                return super()._retry(request, reason).replace(flags=[reason])

        self.assertEqual(build(Older).process_exception(Request(URL), KeyError()).flags, ["test"])
        self.assertEqual(answer(build(Newer), Request(URL), 502).flags, ["502 Bad Gateway"])
        self.assertIsNone(build(Newer).process_exception(Request(URL), KeyError()))

    def test_a_subclass_with_a_factory_of_its_own_still_pauses(self):
        class Own(RetryMiddleware):
            @classmethod
            def from_crawler(cls, crawler):
                return cls(crawler.settings)

        settings = {"DOWNLOADER_MIDDLEWARES": {RetryMiddleware: None, Own: 550}}
        self.assertEqual(visit({URL: [busy("7"), "ok"]}, settings).times[URL], [0, 7])

    def test_an_override_is_given_no_deferred_and_still_waits(self):
        class Own(RetryMiddleware):
            def process_response(self, request, response, spider):
                return super().process_response(request, response, spider).replace(flags=["own"])

        settings = {"DOWNLOADER_MIDDLEWARES": {RetryMiddleware: None, Own: 550}}
        self.assertEqual(visit({URL: [503, 503, "ok"]}, settings).times[URL], [0, 0.5, 1.5])


class PauseTests(SynchronousTestCase):
    def times(self, replies, **settings):
        return visit({URL: [*replies, "ok"]}, {"RETRY_TIMES": 9, **settings}).times[URL]

    def test_retry_after_is_obeyed_up_to_the_cap(self):
        times = self.times([busy("7"), busy("0"), busy("86400", 503)])
        self.assertEqual(list(map(round, times)), [0, 7, 7, 307])
        self.assertEqual(self.times([busy("7")], RETRY_AFTER_MAX=0, RETRY_BACKOFF=0), [0, 0])

    def test_backoff_doubles_up_to_its_cap_for_overload_only(self):
        self.assertEqual(
            self.times([503, 429, busy("soon"), 503], RETRY_BACKOFF_MAX=3), [0, 0.5, 1.5, 3.5, 6.5]
        )
        self.assertEqual(self.times([500, Reset]), [0, 0, 0])

    def test_a_pause_holds_the_whole_host_and_no_other(self):
        slow = [f"{URL}{number}" for number in range(40)]
        fast = [f"http://b.test/{number}" for number in range(40)]
        site = {URL: [busy("100"), "ok"], **dict.fromkeys(slow + fast, Page(delay=1))}
        times = visit(site, urls=[URL, *slow, *fast]).times
        self.assertTrue(all(not 0 < times[url][0] < 100 for url in slow))
        self.assertGreaterEqual(max(times[url][0] for url in slow), 100)
        self.assertLess(max(times[url][0] for url in fast), 50)

    def test_forms_of_retry_after(self):
        date = "Sun, 06 Nov 1994 08:49:37 GMT"
        for value, seconds in {
            " 12 ": 12,
            "1.5": 1.5,
            "Sun, 06 Nov 1994 08:50:07 GMT": 30,
            "Sunday, 06-Nov-94 08:50:07 GMT": 30,
            "Sun Nov  6 08:50:07 1994": 30,
            "Sat, 05 Nov 1994 08:49:37 GMT": 0,
            "-1": None,
            "nan": None,
            "": None,
            "Sun, 06 Nov 99999999999 08:50:07 GMT": None,
        }.items():
            response = Response(URL, headers={"Retry-After": value, "Date": date})
            self.assertEqual(retry_after(response), seconds, value)


class GetRetryRequestTests(SynchronousTestCase):
    def setUp(self):
        _, self.crawler = open_middleware(RetryMiddleware, {"RETRY_TIMES": "1"})

    def retry(self, request, **options):
        return get_retry_request(request, spider=self.crawler.spider, **options)

    def test_an_argument_beats_meta_which_beats_the_setting(self):
        once = self.retry(Request(URL, meta={"priority_adjust": 3}), reason=KeyError())
        self.assertEqual((once.priority, once.dont_filter), (3, True))
        self.assertIsNone(self.retry(once))
        once.meta["max_retry_times"] = 2
        self.assertEqual(self.retry(once, priority_adjust=0).priority, 3)
        self.assertIsNone(self.retry(once, max_retry_times=1, stats_base_key="own"))
        stats = self.crawler.stats
        self.assertEqual(stats.get_value("retry/reason_count/builtins.KeyError"), 1)
        self.assertEqual(stats.get_value("own/max_reached"), 1)

    def test_giving_up_is_logged_without_the_password(self):
        request = Request("http://ann:sesame@a.test/", meta={"give_up_log_level": "warning"})
        with TestCase().assertLogs(LOGGER) as log:
            self.retry(request, max_retry_times=0, reason="100% empty")
        self.assertEqual(log.records[0].levelno, logging.WARNING)
        self.assertIn("(failed 1 times): 100% empty", log.output[0])
        self.assertNotIn("sesame", log.output[0])
