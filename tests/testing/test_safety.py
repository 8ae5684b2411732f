"""The kit gives no false pass, and touches no real data."""

import os
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from twisted.internet.defer import Deferred, inlineCallbacks
from twisted.internet.task import deferLater
from twisted.trial.reporter import TestResult as Outcome
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, signals, testing
from crawlkit.testing import run_crawl
from crawlkit.utils.project import get_project_settings
from tests.support import require_module, run_python
from tests.support.crawls import URL, any_page, spider_with


class RealDataTests(SynchronousTestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        real = self.folder / "real"
        self.real = {
            "FEEDS": {str(real / "feed.jsonl"): {"format": "jsonlines"}},
            "JOBDIR": str(real / "job"),
            "HTTPCACHE_ENABLED": True,
            "HTTPCACHE_DIR": str(real / "cache"),
            "FILES_STORE": str(real / "files"),
            "RECORD_FILE": str(real / "recording.jsonl"),
            "ITEM_PIPELINES": {"crawlkit.pipelines.files.FilesPipeline": 1},
        }

    def written_by(self, settings=None, **members):
        spider = spider_with(parse=lambda *_: {"file_urls": [f"{URL}a.txt"]}, **members)
        self.assertEqual(len(run_crawl(spider, any_page, settings).items[0]["files"]), 1)
        return sorted(path.name for path in self.folder.iterdir())

    def test_the_spiders_own_settings_write_nothing(self):
        self.assertEqual(self.written_by(custom_settings=self.real), [])

    def test_nor_do_those_of_an_add_on(self):
        class AddOn:
            def update_settings(_, settings):
                settings.setdict(self.real, "addon")

        self.assertEqual(self.written_by({"ADDONS": {AddOn: 1}}), [])

    def test_nor_do_the_projects_when_the_test_hands_them_on(self):
        module = ModuleType("real_settings")
        vars(module).update(self.real)
        self.patch(os, "environ", {**os.environ, "SCRAPY_SETTINGS_MODULE": "real_settings"})
        sys.modules["real_settings"] = module
        self.addCleanup(sys.modules.pop, "real_settings")
        self.assertEqual(self.written_by(get_project_settings()), [])
        self.assertEqual(self.written_by({**get_project_settings()}), [])
        named = {name: self.real[name] for name in ("FILES_STORE", "ITEM_PIPELINES")}
        self.assertEqual(self.written_by(named), ["real"])

    def test_what_the_test_passes_takes_the_place_of_the_spiders(self):
        settings = {
            "FEEDS": {str(self.folder / "feed.jsonl"): {"format": "jsonlines"}},
            "FILES_STORE": str(self.folder / "files"),
            "HTTPCACHE_ENABLED": True,
        }
        written = self.written_by(settings, custom_settings=self.real)
        self.assertEqual(written, ["feed.jsonl", "files"])


class FalsePassTests(SynchronousTestCase):
    def test_an_exception_in_closed_is_raised(self):
        spider = spider_with(closed=lambda self, reason: {}["total"])
        self.assertRaises(KeyError, run_crawl, spider, any_page)
        self.assertEqual(len(run_crawl(spider, any_page, allow_errors=True).errors), 1)

    def test_an_exception_in_any_receiver_is_raised(self):
        async def later():
            raise KeyError

        for name in ("spider_opened", "response_received", "item_scraped", "engine_stopped"):
            for receiver in (lambda: {}[0], later):

                def extension(crawler, name=name, receiver=receiver):
                    crawler.signals.connect(receiver, getattr(signals, name))

                class Extension:
                    from_crawler = staticmethod(lambda crawler: extension(crawler) or object())

                spider, settings = spider_with(parse=lambda *_: {"a": 1}), {Extension: 1}
                self.assertRaises(KeyError, run_crawl, spider, any_page, {"EXTENSIONS": settings})

    def test_output_that_is_no_item_fails(self):
        self.assertRaises(AssertionError, run_crawl, spider_with(parse=lambda *_: [5]), any_page)

    def test_a_loss_is_listed_even_if_an_errback_heard_of_it(self):
        spider = spider_with(start_requests=lambda _: [Request(URL, errback=lambda failure: None)])
        [failure] = run_crawl(spider, {URL: ValueError()}).errors
        self.assertIsInstance(failure.value, ValueError)

    def test_a_page_that_is_lost_is_among_the_errors(self):
        result = run_crawl(spider_with(), {URL: 503})
        self.assertEqual([(loss.url, loss.status) for loss in result.losses], [(URL, 503)])
        self.assertEqual(len(result.errors), 1)


def sample_cases():
    class Mixin:
        @inlineCallbacks
        def test_inherited_wrong(self):
            yield deferLater(self.clock, 1)
            self.fail()

    class Cases(Mixin, testing.CrawlTestCase):
        @inlineCallbacks
        def setUp(self):
            self.ready = yield deferLater(self.clock, 1, lambda: True)

        @inlineCallbacks
        def test_inline_right(self):
            crawl = self.start_crawl(spider_with(), {URL: testing.Page(delay=5)})
            yield crawl.crawler.finished.wait()
            self.assertEqual((self.ready, crawl.elapsed), (True, 5))

        def test_returned_wrong(self):
            return deferLater(self.clock, 1, self.fail)

        async def test_coroutine_right(self):
            await deferLater(self.clock, 1)

        async def test_coroutine_wrong(self):
            await deferLater(self.clock, 1)
            self.fail()

        async def test_awaited_crawl_wrong(self):
            crawl = self.start_crawl(spider_with(parse=lambda *_: {}[0]), any_page)
            await crawl.crawler.finished.wait()

        def test_never_firing_wrong(self):
            return Deferred()

        def test_cleanup_wrong(self):
            self.addCleanup(deferLater, self.clock, 1, self.fail)

    return Cases


class DeferredTestTests(SynchronousTestCase):
    names = sorted(name for name in dir(sample_cases()) if name.startswith("test_"))

    def test_under_trial(self):
        for name in self.names:
            sample_cases()(name).run(outcome := Outcome())
            self.assertEqual(outcome.wasSuccessful(), name.endswith("right"), name)

    def test_under_pytest(self):
        require_module("pytest")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_it.py").write_text(
                f"from {__name__} import sample_cases\nCases = sample_cases()"
            )
            code = "import pytest; pytest.main(['-q', '-rA', '--tb=no'])"
            lines = run_python(code, cwd=folder).stdout.splitlines()
        verdicts = [line.split()[:2] for line in lines if "::" in line]
        failed = {name.split("::")[-1] for verdict, name in verdicts if verdict != "PASSED"}
        self.assertEqual(failed, {name for name in self.names if name.endswith("wrong")})
        self.assertIn("2 passed", lines[-1])
