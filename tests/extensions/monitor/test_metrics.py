import socket
from http.client import HTTPConnection

from crawlkit.core.outcomes import Loss
from crawlkit.exceptions import SetupError
from crawlkit.testing import run_crawl, start_crawl
from tests.commands.support import FolderTestCase
from tests.extensions.monitor.support import Shop, samples, shop
from tests.extensions.support import start_counting
from tests.support import require_module
from tests.support.servers import free_port


def scrape(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


class MetricsTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        require_module("prometheus_client")
        self.settings = {"METRICS_FILE": self.folder / "m.prom"}
        self.port = free_port(self)
        self.listener = socket.create_server(("127.0.0.1", self.port))
        self.addCleanup(self.listener.close)

    def assert_has(self, expected, spider="shop"):
        found = samples(self.read("m.prom"), spider)
        self.assertEqual({name: found.get(name) for name in expected}, expected)

    def test_the_file_has_the_final_figures_of_the_last_run(self):
        for _ in range(2):
            start_crawl(Shop, shop, self.settings).finish(allow_errors=True)
        self.assert_has(
            {
                "pages_total": 12,
                "items_total done": 10,
                "requests_total done": 10,
                "requests_total filtered": 1,
                "requests_total lost": 1,
                "losses_total HTTP 500 request": 1,
                "responses_total 500": 3,
                "retries_total": 2,
                "download_latency_seconds_bucket 0.1": 0,
                "download_latency_seconds_bucket 0.25": 14,
                "download_latency_seconds_bucket +Inf": 14,
                "download_latency_seconds_count": 14,
                "running": 0,
                "exit_status": 3,
            }
        )
        self.assertNotIn(".test", self.read("m.prom"))

    def test_causes_are_bounded_and_counters_never_fall(self):
        crawl = start_counting(self.settings, items=3, pages=9)
        crawl.advance(5)
        for number in range(100):
            crawl.crawler.outcomes.lose(Loss("item", "", f'"\n{number}'), was_done=True)
        crawl.advance(2)
        expected = {"items_total done": 3, "losses_total other item": 70, "exit_status": None}
        self.assert_has(expected, "counting")
        crawl.finish(allow_errors=True)
        self.assert_has({"items_total done": 0, "exit_status": 3}, "counting")

    def test_crawls_share_the_file_and_the_port_which_closes_with_the_last(self):
        self.listener.close()
        settings = self.settings | {"METRICS_PORT": str(self.port)}
        first, second = start_counting(settings, pages=3), start_counting(settings, pages=5)
        start_crawl(Shop, shop, settings).finish(allow_errors=True)
        first.finish()
        served = scrape(self.port)
        self.assertEqual(samples(served)["exit_status"], 3)
        self.assertEqual(samples(served, "counting")["running"], 1)
        with self.assertRaises(OSError):
            socket.create_server(("127.0.0.1", self.port))
        second.finish()
        self.assert_has({"items_total done": 8, "running": 0, "exit_status": 0}, "counting")
        self.assert_has({"items_total done": 10})
        socket.create_server(("127.0.0.1", self.port)).close()

    def test_a_busy_port_stops_the_start_and_the_file_says_so(self):
        with self.assertRaisesRegex(SetupError, f"METRICS_PORT.*{self.port} of 127.0.0.1.*in use"):
            run_crawl(Shop, shop, self.settings | {"METRICS_PORT": self.port})
        self.assert_has({"exit_status": 1, "pages_total": 0})

    def test_a_port_must_be_a_number(self):
        for port in ("localhost:9410", 70_000, -1, True):
            with self.assertRaisesRegex(SetupError, "METRICS_PORT is"):
                run_crawl(Shop, shop, {"METRICS_PORT": port})

    def test_the_test_kit_leaves_a_spiders_own_files_alone(self):
        class Own(Shop):
            custom_settings = self.settings | {"REPORT_FILE": self.folder / "r.html"}

        start_crawl(Own, shop).finish(allow_errors=True)
        self.assertEqual(list(self.folder.iterdir()), [])
