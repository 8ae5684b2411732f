import unittest

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import FormRequest, Request, Spider
from crawlkit.contracts import Contract, ContractsManager
from crawlkit.exceptions import ContractFail
from crawlkit.http import Response
from crawlkit.settings import Settings
from crawlkit.utils.misc import load_object


class Ok(Contract):
    name = "ok"

    def pre_process(self, response):
        if response.status != 200:
            raise ContractFail("not OK")


class Form(Contract):
    name = "form"
    request_cls = FormRequest

    def adjust_request_args(self, args):
        return {**args, "formdata": {"q": self.args[0]}}


MANAGER = ContractsManager([*map(load_object, Settings()["SPIDER_CONTRACTS_BASE"]), Ok, Form])


def produce(self, response, **kwargs):
    yield {"name": "Assam"}
    yield Request(response.url)


class ContractTests(SynchronousTestCase):
    def requests(self, lines, callback=produce):
        self.results = unittest.TestResult()
        self.patch(callback, "__doc__", "Prose.\n" + lines.replace(" @", "\n    @"))
        spider = type("Tea", (Spider,), {"name": "tea", "parse": callback})()
        return MANAGER.from_spider(spider, self.results)

    def problems(self, lines, callback=produce, status=200):
        for request in self.requests(f"@url http://tea.example {lines}", callback):
            pending = request.callback(Response(request.url, status=status))
            if pending is not None:
                self.assertIsNone(self.successResultOf(Deferred.fromCoroutine(pending)))
        found = self.results.failures + self.results.errors
        return [(str(check), trace.splitlines()[-1].split(": ", 1)[1]) for check, trace in found]

    def test_kept_contracts(self):
        self.assertEqual(self.problems("@ok @returns item 1 1 @returns requests @scrapes name"), [])
        self.assertEqual(self.results.testsRun, 4)

    def test_broken_contracts_are_reported_in_order(self):
        self.assertEqual(
            self.problems(
                "@ok @returns items 2 @returns requests 0 0 @scrapes a name b", status=204
            ),
            [
                ("[tea] produce (@ok pre-hook)", "not OK"),
                ("[tea] produce (@returns post-hook)", "Returned 1 items, expected 2..inf"),
                ("[tea] produce (@returns post-hook)", "Returned 1 requests, expected 0"),
                ("[tea] produce (@scrapes post-hook)", "Missing fields: a, b"),
            ],
        )

    def test_async_callbacks(self):
        async def generator(self, response):
            yield {}

        async def coroutine(self, response):
            return [{}]

        for callback in generator, coroutine:
            [(_, message)] = self.problems("@ok @returns items 0 0", callback)
            self.assertEqual(message, "Returned 1 items, expected 0")

    def test_a_callback_that_raises(self):
        def plain(self, response):
            raise ValueError("spilt")

        async def waiting(self, response):
            raise ValueError("spilt")

        for callback in plain, waiting:
            problems = self.problems("@returns items", callback)
            self.assertEqual(problems, [(f"[tea] {callback.__name__} (callback)", "spilt")])

    def test_a_failed_download(self):
        [request] = self.requests("@url http://tea.example")
        request.errback(Failure(TimeoutError()))
        self.assertEqual(str(self.results.errors[0][0]), "[tea] produce (errback)")

    def test_a_misspelt_contract_is_an_error_and_other_markup_is_ignored(self):
        [(_, message)] = self.problems("@retruns items")
        self.assertIn("@retruns is no contract", message)
        self.assertEqual((self.requests("@param response"), self.results.errors), ([], []))

    def test_the_request(self):
        [request] = self.requests(
            '@url http://tea.example @method PUT @body a b @meta {"m": 1} @cb_kwargs {"k": 2} '
            "@header X-Tea very hot @cookie a 1 @cookie b 2"
        )
        self.assertEqual(
            (request.method, request.body, request.meta, request.cb_kwargs, request.cookies),
            ("PUT", b"a b", {"m": 1}, {"k": 2}, {"a": "1", "b": "2"}),
        )
        self.assertEqual((request.headers["X-Tea"], request.dont_filter), (b"very hot", True))

    def test_a_contract_may_choose_the_request_class(self):
        [request] = self.requests("@url http://tea.example @form assam")
        self.assertEqual((request.method, request.body), ("POST", b"q=assam"))

    def test_no_url_no_request(self):
        self.assertEqual(self.requests("@returns items"), [None])
