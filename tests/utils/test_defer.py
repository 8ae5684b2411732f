import threading

from twisted.internet import reactor
from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.task import Clock
from twisted.trial.unittest import TestCase

from crawlkit.utils.defer import as_deferred, gather, in_thread, iter_errback, parallel
from tests.support import run_python


class DeferTests(TestCase):
    def test_only_awaitables_become_deferreds(self):
        async def answer():
            return await succeed(42)

        self.assertEqual(as_deferred([1], Clock()), [1])
        self.assertEqual(self.successResultOf(as_deferred(answer(), Clock())), 42)

    def test_gather_waits_for_all_before_it_fails(self):
        slow = Deferred()
        both = gather([fail(KeyError()), slow])
        self.assertNoResult(both)
        slow.callback(None)
        self.failureResultOf(both, KeyError)

    def test_parallel_keeps_to_its_count(self):
        waiting = []
        done = parallel(range(3), 2, lambda _: waiting.append(Deferred()) or waiting[-1])
        self.assertEqual(len(waiting), 2)
        for deferred in waiting:
            deferred.callback(None)
        self.assertEqual((len(waiting), done.called), (3, True))

    def test_iter_errback_keeps_what_came_before(self):
        failures = []
        self.assertEqual(list(iter_errback((1 // n for n in (1, 0)), failures.append)), [1])
        self.assertEqual(failures[0].type, ZeroDivisionError)

    async def test_the_thread_is_gone_when_its_result_arrives(self):
        thread = await in_thread(reactor, threading.current_thread)
        self.assertIsNot(thread, threading.current_thread())
        self.assertFalse(thread.is_alive())

    def test_on_the_asyncio_reactor_a_coroutine_awaits_both_kinds_in_a_real_task(self):
        done = run_python("""
            import asyncio
            from twisted.internet import asyncioreactor, task
            asyncioreactor.install()
            from crawlkit.utils.defer import as_deferred

            async def work(reactor):
                await asyncio.sleep(0.001)
                print(await task.deferLater(reactor, 0, lambda: "value"))
                try:
                    await task.deferLater(reactor, 0, lambda: 1 / 0)
                except ZeroDivisionError:
                    print("raised")
                try:
                    await asyncio.wait_for(as_task(reactor), 0.01)
                except asyncio.TimeoutError:
                    print("cancelled", reactor.getDelayedCalls())

            def as_task(reactor):
                async def stall():
                    await task.deferLater(reactor, 1000)
                return as_deferred(stall(), reactor).asFuture(asyncio.get_running_loop())

            async def settle(reactor):
                await work(reactor)
                await asyncio.sleep(0.01)
                print(reactor.getDelayedCalls())

            task.react(lambda reactor: as_deferred(settle(reactor), reactor))
        """)
        lines = done.stdout.splitlines()
        self.assertEqual(
            [*lines[:2], lines[2].split()[0], lines[3]], ["value", "raised", "cancelled", "[]"]
        )
        self.assertEqual(done.stderr, "")
