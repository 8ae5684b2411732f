import logging

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from tests.extensions.support import Counting, start_counting
from tests.support import run_python


class Grumbling(Counting):
    def parse(self, response):
        self.logger.warning("grumble")
        logging.getLogger("someone.else").warning("not ours")
        return super().parse(response)


class LogCountTests(SynchronousTestCase):
    def test_crawls_side_by_side_count_their_own_and_leave_no_handler(self):
        loggers = [logging.getLogger(name) for name in ("", "crawlkit", "counting")]
        before = [list(logger.handlers) for logger in loggers]
        clock = Clock()
        crawls = [start_counting(spider=Grumbling, clock=clock, pages=n) for n in (2, 5)]
        self.assertEqual(logging.root.handlers, before[0])
        self.assertEqual([crawl.finish().stats["log_count/WARNING"] for crawl in crawls], [2, 5])
        self.assertEqual([logger.handlers for logger in loggers], before)

    def test_records_below_the_level_are_not_counted(self):
        crawl = start_counting({"LOG_LEVEL": "ERROR"}, Grumbling, pages=1).finish()
        self.assertEqual([name for name in crawl.stats if name.startswith("log_count")], [])

    def run_grumbling(self, preamble):
        return run_python(
            f"{preamble}\n"
            "from tests.extensions.test_logcount import Grumbling, start_counting\n"
            "print(start_counting(spider=Grumbling, pages=1).finish().stats['log_count/WARNING'])"
        )

    def test_a_program_with_no_logging_set_up_still_sees_warnings(self):
        done = self.run_grumbling("")
        self.assertEqual((done.stdout, done.stderr), ("1\n", "grumble\nnot ours\n"))

    def test_every_logger_counts_where_crawlkit_set_up_logging(self):
        done = self.run_grumbling("import crawlkit.utils.log as log; log.configure_logging()")
        self.assertEqual(done.stdout, "2\n")
