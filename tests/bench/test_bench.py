import sys
from pathlib import Path
from unittest import SkipTest

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.bench import bigfile, limits, measure, serving, tables
from tests.support import require_program, run_python

COMMAND_LINE = "from crawlkit.cmdline import execute; execute()"


class BenchTests(SynchronousTestCase):
    def test_each_workload_crawls_all_its_pages(self):
        for workload, items in {"fetch": 30, "quotes": 300, "shop": 30, "flood": 29}.items():
            with serving(workload, 30) as site:
                self.assertEqual(measure(site, "crawlkit", sys.executable, {}).items, items)

    def test_pauses_are_measured_under_the_hosts_garbage_collector(self):
        code = """
            import gc, sys
            from crawlkit.bench import spiders
            before, closed = gc.get_threshold(), spiders.Flood.closed
            spiders.Flood.closed = lambda *a: print(closed(*a) or gc.get_threshold() == before)
            spiders.main("flood", int(sys.argv[1]), 30, {})
        """
        with serving("flood", 30) as site:
            report, is_hosts = run_python(code, str(site.port)).stdout.splitlines()
        self.assertRegex(report, r"at most \d+ ms, or \d+ ms without garbage collections")
        self.assertEqual(is_hosts, "True")

    def test_the_broad_crawl_verifies_every_host(self):
        if sys.platform != "linux":
            raise SkipTest("only Linux answers at every loopback address")
        with serving("broad", 30) as site:
            self.assertEqual(measure(site, "crawlkit", sys.executable, {}).items, 30)

    def test_pages_come_from_nginx_over_http2(self):
        require_program("nginx")
        with serving("http2", 30) as site:
            self.assertEqual(measure(site, "crawlkit", sys.executable, {}).items, 30)

    def test_every_page_comes_from_behind_nginxs_rate_limit(self):
        require_program("nginx")
        run = limits.crawl_limited(30, rate=50, burst=0, status=503, settings={})
        self.assertEqual(run.items, 30)
        self.assertGreater(run.refused, 0)

    def test_a_file_that_is_cut_twice_arrives_whole(self):
        got = bigfile.fetch_file(60, {})
        self.assertEqual((got.is_whole, got.cuts), (True, 2))
        self.assertLess(got.fetched_twice, 0.9)  # Starting afresh each time makes it 1.

    def test_a_table_gets_every_item(self):
        self.assertEqual(tables.write_table("parquet", 50, {}).items, 50)

    def test_without_scrapy_crawlkit_runs_alone(self):
        lines = run_python(COMMAND_LINE, "bench", "fetch", "--pages", "5").stdout.splitlines()
        rows = [line.split()[0] for line in lines if line.startswith(" ")]
        self.assertEqual(rows, ["crawlkit"])

    def test_items_are_compared_with_the_peers(self):
        # crawlkit under the alias stands in for Scrapy, which is no dependency of the tests.
        peer = Path(self.mktemp())
        peer.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m crawlkit run "$@"\n')
        peer.chmod(0o755)
        words = ["bench", "quotes", "--pages", "9", "--scrapy", str(peer.absolute())]
        self.assertIn("with the same items", run_python(COMMAND_LINE, *words).stdout)
        cut_short = run_python(COMMAND_LINE, *words, "-s", "DEPTH_LIMIT=1", check=False)
        self.assertIn("with DIFFERENT items", cut_short.stdout)
        self.assertEqual(cut_short.returncode, 1)
