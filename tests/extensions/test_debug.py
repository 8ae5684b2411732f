import signal
from pdb import Pdb

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.extensions.debug import Debugger, StackTraceDump
from tests.extensions.support import start_counting


class DebugTests(SynchronousTestCase):
    def signal_a_crawl(self, extension):
        for number in signal.SIGUSR2, signal.SIGQUIT:
            self.addCleanup(signal.signal, number, signal.getsignal(number))
        crawl = start_counting({"EXTENSIONS": {extension: 0}}, pages=1)
        signal.raise_signal(signal.SIGUSR2)
        crawl.finish()

    def test_a_signal_logs_the_engine_live_objects_and_stacks(self):
        with self.assertLogs("crawlkit.extensions.debug") as logs:
            self.signal_a_crawl(StackTraceDump)
        for part in "downloader", "Request", "Thread MainThread", "signal_a_crawl":
            self.assertIn(part, logs.output[0])

    def test_a_signal_stops_in_the_interrupted_frame(self):
        frames = []
        self.patch(Pdb, "set_trace", lambda _, frame: frames.append(frame.f_code.co_name))
        self.signal_a_crawl(Debugger)
        self.assertEqual(frames, ["signal_a_crawl"])
