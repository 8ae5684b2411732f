from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.spidermiddlewares.httperror import HttpError
from crawlkit.testing import run_crawl


class Asker(Spider):
    name = "asker"
    meta = None
    errback = None

    def start_requests(self):
        for status in 204, 403, 404:
            yield Request(f"http://a.test/{status}", meta=self.meta, errback=self.errback)

    def parse(self, response):
        yield {"status": response.status}


def crawl(settings=None, **arguments):
    return run_crawl(Asker, lambda request: int(request.url[-3:]), settings, **arguments)


class HttpErrorTests(SynchronousTestCase):
    def assert_parsed(self, statuses, settings=None, **arguments):
        self.assertEqual(sorted(i["status"] for i in crawl(settings, **arguments).items), statuses)

    def test_errors_are_dropped_and_counted(self):
        result = crawl()
        self.assertEqual(result.items, [{"status": 204}])
        self.assertEqual(result.stats["httperror/response_ignored_count"], 2)
        self.assertEqual(result.stats["httperror/response_ignored_status_count/404"], 1)

    def test_an_errback_gets_the_response(self):
        errors = []
        crawl(errback=lambda failure: errors.append(failure.value))
        self.assertEqual({type(error) for error in errors}, {HttpError})
        self.assertEqual({error.response.status for error in errors}, {403, 404})

    def test_codes_may_come_from_the_command_line(self):
        self.assert_parsed([204, 404], {"HTTPERROR_ALLOWED_CODES": "404,410"})

    def test_the_nearer_choice_wins(self):
        self.assert_parsed(
            [204, 403], {"HTTPERROR_ALLOWED_CODES": [404]}, handle_httpstatus_list=[403]
        )
        self.assert_parsed(
            [204, 403, 404], {"HTTPERROR_ALLOW_ALL": True}, handle_httpstatus_list=[]
        )
        self.assert_parsed(
            [204], {"HTTPERROR_ALLOW_ALL": True}, meta={"handle_httpstatus_list": []}
        )
        self.assert_parsed([204, 403, 404], meta={"handle_httpstatus_all": True})
        self.assert_parsed([204], meta={"handle_httpstatus_all": False})
