import asyncio
from types import SimpleNamespace

from twisted.internet import reactor
from twisted.internet.protocol import Factory
from twisted.internet.task import Clock, deferLater
from twisted.trial.unittest import TestCase

from crawlkit.utils.asyncio import call_later, create_looping_call, run_in_thread, sleep
from crawlkit.utils.reactor import CallLaterOnce, call_soon, listen_tcp


class ReactorTests(TestCase):
    async def test_a_call_is_pending_at_most_once(self):
        calls = []
        once = CallLaterOnce(calls.append, 1)
        once.schedule()
        once.schedule()
        await deferLater(reactor, 0)
        once.schedule()
        once.cancel()
        await deferLater(reactor, 0)
        self.assertEqual(calls, [1])

    def test_a_call_is_made_soon_on_a_running_loop_or_else_by_the_reactor(self):
        calls, clock = [], Clock()
        loop = asyncio.new_event_loop()
        self.addCleanup(loop.close)
        carried = SimpleNamespace(_asyncioEventloop=loop, callLater=clock.callLater)

        def plan(name):
            call_soon(carried, lambda: calls.append(name))
            call_soon(carried, self.fail).cancel()

        plan("reactor")
        loop.call_soon(plan, "loop")
        loop.run_until_complete(asyncio.sleep(0))
        self.assertEqual(calls, ["loop"])
        clock.advance(0)
        self.assertEqual(calls, ["loop", "reactor"])

    def test_a_port_that_is_taken_is_passed_over(self):
        first = listen_tcp([], "127.0.0.1", Factory())
        self.addCleanup(first.stopListening)
        taken = first.getHost().port
        second = listen_tcp([taken, taken + 50], "127.0.0.1", Factory())
        self.addCleanup(second.stopListening)
        self.assertGreater(second.getHost().port, taken)

    async def test_timers_and_threads_for_coroutines(self):
        calls = []

        async def tick():
            calls.append("tick")

        looping = create_looping_call(tick)
        looping.start(1000)
        looping.stop()
        call_later(0, calls.append, "cancelled").cancel()
        call_later(0, calls.append, "later")
        await sleep(0)
        calls.append(await run_in_thread(int, "11", base=2))
        self.assertEqual(calls, ["tick", "later", 3])
