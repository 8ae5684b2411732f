from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tests.support import run_python


class TwistedLogTests(SynchronousTestCase):
    def test_a_crawls_and_its_spiders_records_become_events_with_their_text_untouched(self):
        done = run_python("""
            from twisted.logger import formatEvent, globalLogPublisher
            from crawlkit.testing import run_crawl
            from tests.support.crawls import any_page, spider_with

            def parse(self, response):
                self.logger.info("{braces} stay")
                raise KeyError

            def show(event):
                failure = event.get("log_failure")
                print(event["log_namespace"], event["log_level"].name, formatEvent(event), failure)

            globalLogPublisher.addObserver(show)
            settings = {"LOG_TO_TWISTED": True, "LOG_LEVEL": "INFO"}
            for _ in range(2):
                run_crawl(spider_with(parse=parse), any_page, settings, allow_errors=True)
        """)
        self.assertEqual(done.stdout.count("sample info {braces} stay None"), 2)
        self.assertRegex(done.stdout, "crawlkit.core.scraper error Spider error .*KeyError")
        self.assertNotIn(" debug ", done.stdout)


class LogFileTests(SynchronousTestCase):
    def test_a_new_log_is_private_and_an_old_one_keeps_its_mode(self):
        new, old = (Path(self.mktemp()).absolute() for _ in range(2))
        old.touch()
        old.chmod(0o640)
        run_python(f"""
            import logging, os
            from crawlkit.utils.log import configure_logging

            os.umask(0)
            for path in {str(new)!r}, {str(old)!r}:
                configure_logging({{"LOG_FILE": path}})
                logging.error("secret")
        """)
        self.assertIn("secret", new.read_text())
        self.assertEqual([path.stat().st_mode & 0o777 for path in (new, old)], [0o600, 0o640])
