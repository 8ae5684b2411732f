"""The scheduler's own interface. Order and filtering are in tests/frontier, for every store."""

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.core.scheduler import BaseScheduler, Scheduler
from crawlkit.dupefilters import RFPDupeFilter
from crawlkit.pqueues import DownloaderAwarePriorityQueue, ScrapyPriorityQueue
from crawlkit.squeues import LifoMemoryQueue
from crawlkit.testing import run_crawl
from crawlkit.utils.test import get_crawler
from tests.frontier.support import temporary_folder
from tests.frontier.test_frontiers import ONE_AT_A_TIME, Links, anything, pages


class Minimal:
    def __init__(self):
        self.requests = []

    def enqueue_request(self, request):
        self.requests.append(request)

    def next_request(self):
        return self.requests.pop() if self.requests else None

    def has_pending_requests(self):
        return bool(self.requests)


def drain(scheduler):
    return [request.url[-1] for request in iter(scheduler.next_request, None)]


class InterfaceTests(SynchronousTestCase):
    def test_any_class_with_the_three_methods_is_a_scheduler(self):
        self.assertIsInstance(Minimal(), BaseScheduler)
        self.assertFalse(issubclass(list, BaseScheduler))
        self.assertFalse(issubclass(Minimal, Scheduler))

    def test_the_base_class_has_nothing_to_open_and_no_queue(self):
        self.assertIsNone(BaseScheduler().open(Spider("s")))
        self.assertRaises(NotImplementedError, BaseScheduler().next_request)

    def test_a_subclass_may_replace_everything(self):
        class Own(Minimal, Scheduler):
            def __init__(self, **ignored):
                super().__init__()

            def open(self, spider):
                pass

            def close(self, reason):
                pass

        self.assertEqual(pages(run_crawl(Links, anything, {"SCHEDULER": Own})), ["root"])

    def test_it_works_with_only_a_dupefilter(self):
        scheduler = Scheduler(RFPDupeFilter())
        scheduler.open(Spider("s"))
        for letter in "ab":
            scheduler.enqueue_request(Request(f"http://a/{letter}"))
        self.assertEqual((len(scheduler), drain(scheduler)), (2, ["b", "a"]))

    def test_a_job_can_be_driven_without_an_engine(self):
        settings = {"JOBDIR": str(temporary_folder(self))}

        def opened():
            crawler = get_crawler(Spider, settings, reactor=Clock())
            scheduler = Scheduler.from_crawler(crawler)
            self.successResultOf(scheduler.open(Spider.from_crawler(crawler, "s")))
            return scheduler

        scheduler = opened()
        for letter, priority in zip("abc", (0, 2, 1), strict=True):
            scheduler.enqueue_request(Request(f"http://a/{letter}", priority=priority))
        self.assertEqual(scheduler.next_request().url, "http://a/b")
        self.successResultOf(scheduler.close("shutdown"))

        scheduler = opened()
        self.assertFalse(scheduler.enqueue_request(Request("http://a/b")))
        self.assertEqual((len(scheduler), drain(scheduler)), (2, ["c", "a"]))
        self.assertFalse(scheduler.has_pending_requests())
        self.successResultOf(scheduler.close("finished"))

    def test_state_is_kept_in_a_file_beside_another_scheduler(self):
        class Counting(Links):
            def closed(self, reason):
                self.runs = self.state["runs"]

            def parse(self, response):
                self.state["runs"] = self.state.get("runs", 0) + 1

        settings = {"JOBDIR": str(temporary_folder(self)), "SCHEDULER": Minimal}
        runs = [run_crawl(Counting, anything, settings).spider.runs for _ in range(2)]
        self.assertEqual(runs, [1, 2])


class CustomQueueTests(SynchronousTestCase):
    def order(self, **settings):
        links = {"root": [("x/a", 1), ("x/b", 3), ("x/c", 2), ("x/d", 2)]}
        run = run_crawl(Links, anything, ONE_AT_A_TIME | settings, links=links)
        return "".join(pages(run)[1:])

    def test_a_priority_queue_subclass_decides_the_order(self):
        class Reversed(ScrapyPriorityQueue):
            def __init__(self, crawler, downstream_queue_cls, key, startprios=()):
                super().__init__(crawler, downstream_queue_cls, key, startprios)

            def priority(self, request):
                return request.priority

        self.assertEqual(self.order(SCHEDULER_PRIORITY_QUEUE=Reversed), "adcb")

    def test_a_plain_subclass_keeps_the_default_order(self):
        subclass = type("Same", (DownloaderAwarePriorityQueue,), {})
        self.assertEqual(self.order(SCHEDULER_PRIORITY_QUEUE=subclass), self.order())

    def test_a_memory_queue_subclass_decides_within_a_priority(self):
        class Oldest(LifoMemoryQueue):
            def pop(self):
                return self.q.popleft()

        self.assertEqual(self.order(SCHEDULER_MEMORY_QUEUE=Oldest), "bcda")
