import textwrap

from twisted.trial.unittest import SynchronousTestCase

from tests.support import run_python

PRELUDE = """
import logging, logging.config, sys, crawlkit.compat
logging.basicConfig(stream=sys.stdout, level="DEBUG", format="%(message)s")
early = logging.getLogger("crawlkit.core.early")
"""
INSTALL = "crawlkit.compat.install()"
EMIT = """
for logger in early, logging.getLogger("crawlkit.late"):
    logger.info(logger.name + " info")
    logger.error(logger.name + " error")
"""
ERRORS = ["crawlkit.core.early error", "crawlkit.late error"]


class LoggerTests(SynchronousTestCase):
    def check(self, configure, expected):
        configure = textwrap.dedent(configure)
        for steps in ([configure, INSTALL], [INSTALL, configure]):
            output = run_python("\n".join([PRELUDE, *steps, EMIT])).stdout
            self.assertEqual(output.splitlines(), expected)

    def test_level(self):
        self.check("logging.getLogger('scrapy').setLevel('ERROR')", ERRORS)

    def test_a_childs_filter_and_propagate(self):
        configure = """
            logging.getLogger("scrapy.core").propagate = False
            logging.getLogger("scrapy.late").addFilter(lambda record: "info" in record.msg)
        """
        self.check(configure, ["crawlkit.late info"])

    def test_handler(self):
        configure = """
            logging.root.handlers.clear()
            logging.getLogger("scrapy.late").addHandler(logging.StreamHandler(sys.stdout))
        """
        self.check(configure, ["crawlkit.late info", "crawlkit.late error"])

    def test_a_logger_held_from_before_stays_in_control(self):
        steps = ["held = logging.getLogger('scrapy')", INSTALL, "early.info('a')"]
        output = run_python("\n".join([PRELUDE, *steps, "held.setLevel('ERROR')", EMIT])).stdout
        self.assertEqual(output.splitlines(), ["a", *ERRORS])

    def test_a_dict_config_that_names_scrapy_spares_its_children(self):
        config = "logging.config.dictConfig({'version': 1, 'loggers': {'scrapy': {'level': 40}}})"
        output = run_python("\n".join([PRELUDE, INSTALL, config, EMIT])).stdout
        self.assertEqual(output.splitlines(), ERRORS)
