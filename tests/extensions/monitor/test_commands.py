"""The report, the metrics and the JSON log of real processes."""

import json

from tests.commands.support import FolderTestCase
from tests.extensions.monitor.support import samples, table, tiles
from tests.support import require_module

SPIDER = """
    import os, signal, sys, threading, warnings
    import crawlkit
    from twisted.internet.defer import fail
    from twisted.logger import Logger

    warnings.warn("on import")

    class Shop(crawlkit.Spider):
        name = "shop"
        start_urls = [f"data:,{number}" for number in range(40)]
        stop = noisy = None

        def parse(self, response):
            if response.text == "7":
                raise ValueError("no\\nprice for swordfish99")
            if response.text == "9" and self.stop:
                os.kill(os.getpid(), signal.SIGTERM)
            if response.text == "9" and self.noisy:
                Logger().critical("from Twisted")
                fail(KeyError("unhandled"))
                thread = threading.Thread(target=int, args=["x"])
                thread.start()
                thread.join()
            if self.noisy:
                self.logger.info("long %s", "é" * 30_000)
            yield {"text": response.text}

        def closed(self, reason):
            watching = ("monitor", "prometheus", "jsonlog")
            print([name for name in sys.modules if any(word in name for word in watching)])
"""


class CommandTests(FolderTestCase):
    def run_shop(self, *words, status=3):
        self.write("shop.py", SPIDER)
        return self.crawlkit("runspider", "shop.py", *words, status=status)

    def test_nothing_is_imported_when_off(self):
        self.assertEqual(self.run_shop("-s", "METRICS_PORT=0").stdout, "[]\n")

    def test_fetch_leaves_the_projects_files_alone(self):
        self.write_project("REPORT_FILE = 'r.html'; METRICS_FILE = 'm.prom'")
        self.assertEqual(self.crawlkit("fetch", "data:,page").stdout.strip(), "page")
        self.assertEqual([*self.folder.glob("*.html"), *self.folder.glob("*.prom")], [])

    def test_workers_have_one_report_one_metrics_file_and_one_json_log(self):
        require_module("prometheus_client")
        done = self.run_shop(
            *("--workers", "2", "--report", "r.html", "-s", "METRICS_FILE=m.prom"),
            *("-s", "LOG_JSON=1", "-a", "noisy=1", "-a", "password=swordfish99"),
        )
        html, metrics = self.read("r.html"), samples(self.read("m.prom"))
        self.assertEqual(
            [tiles(html)[name] for name in ("Pages", "Items", "Errors")], ["40", "39", "1"]
        )
        self.assertEqual(table(html, "Hosts"), [["data:", "40", "200 40", ""]])
        self.assertEqual(table(html, "Fields")[0][2:], ["100%", "39 of 39"])
        self.assertIn("price for ***", table(html, "Losses")[0][2])
        self.assertEqual((metrics["items_total done"], metrics["exit_status"]), (39, 3))

        records = [json.loads(line) for line in done.stderr.splitlines()]
        self.assertEqual({each.get("worker") for each in records}, {None, 0, 1})
        for text in ("on import", "from Twisted"):
            self.assertTrue(any(text in each["message"] for each in records), text)
        errors = {each["exception"][:14]: each for each in records if "exception" in each}
        self.assertEqual(set(errors), {"ValueError: no", "KeyError: 'unh", "ValueError: in"})
        error = errors["ValueError: no"]
        self.assertEqual(
            (error["level"], error["spider"], error["url"]), ("ERROR", "shop", "data:,7")
        )
        dump, summary = records[-2:]
        self.assertEqual(dump["stats"]["item_scraped_count"], 39)
        self.assertEqual(summary["spider"], "shop")
        self.assertIn("40 pages, 39 items", summary["message"])

    def test_the_metrics_have_the_exit_status_after_a_signal(self):
        require_module("prometheus_client")
        self.run_shop("-s", "METRICS_FILE=m.prom", "-a", "stop=1", status=143)
        self.assertEqual(samples(self.read("m.prom"))["exit_status"], 143)

    def test_an_error_of_the_setup_is_json_too(self):
        done = self.run_shop("--workers", "2", "--report", ".", "-s", "LOG_JSON=1", status=1)
        records = [json.loads(line) for line in done.stderr.splitlines()]
        self.assertEqual(records[-1]["message"], "REPORT_FILE: . is not a regular file")
