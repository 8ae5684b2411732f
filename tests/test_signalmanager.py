from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawlkit import signals
from crawlkit.signalmanager import SignalManager, dispatcher
from crawlkit.testing import CrawlTestCase
from tests.support.crawls import any_page, capture_log, spider_with

SIGNAL = object()


class SignalTests(CrawlTestCase):
    def manager(self, *receivers):
        manager = SignalManager("sender")
        for receiver in receivers:
            manager.connect(receiver, SIGNAL)
        return manager

    def results(self, *receivers, **arguments):
        return [
            result for _, result in self.manager(*receivers).send_catch_log(SIGNAL, **arguments)
        ]

    def test_a_receiver_gets_only_what_it_names(self):
        results = self.results(
            lambda: 0,
            lambda b: b,
            lambda b, a: (a, b),
            lambda *, a, other="default": (a, other),
            lambda sender, signal: (sender, signal),
            lambda **named: sorted(named),
            a=1,
            b=2,
        )
        self.assertEqual(
            results,
            [0, 2, (1, 2), (1, "default"), ("sender", SIGNAL), ["a", "b", "sender", "signal"]],
        )

    def test_a_receiver_is_connected_once_and_can_be_disconnected(self):
        calls = []

        def receiver():
            calls.append(1)

        manager = self.manager(receiver, receiver)
        manager.send_catch_log(SIGNAL)
        manager.disconnect(receiver, SIGNAL)
        manager.send_catch_log(SIGNAL)
        self.assertEqual(calls, [1])

    def test_a_receiver_that_raises_is_logged_and_spares_the_rest(self):
        log = capture_log(self)
        failure, value = self.results(lambda: 1 / 0, lambda: "fine")
        self.assertEqual((failure.type, value), (ZeroDivisionError, "fine"))
        self.assertIn("ZeroDivisionError", log[0])

    def test_a_deferred_send_waits_for_deferreds_and_coroutines(self):
        capture_log(self)
        gate = Deferred()

        async def failing():
            raise KeyError

        sent = self.manager(lambda: gate, failing, lambda: 3).send_catch_log_deferred(SIGNAL)
        self.assertNoResult(sent)
        gate.callback(1)
        first, second, third = (result for _, result in self.successResultOf(sent))
        self.assertEqual((first, type(second), third), (1, Failure, 3))

    def test_receivers_connected_to_the_process_wide_dispatcher_hear_the_crawl(self):
        reasons = []

        def closed(reason):
            reasons.append(reason)

        dispatcher.connect(closed, signal=signals.spider_closed)
        self.addCleanup(dispatcher.disconnect, closed, signal=signals.spider_closed)
        self.crawl(spider_with(), any_page)
        self.assertEqual(reasons, ["finished"])
