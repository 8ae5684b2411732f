"""Feeds of real jobs: killed and resumed, shared by workers, and exported."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys
import time
from xml.etree import ElementTree

from tests.extensions.feedexport.support import FeedCase
from tests.frontier.support import RedisServer
from tests.support import child_environment

PAGES = 400
SPIDER = f"""
import datetime, decimal, time
import scrapy

class Tea(scrapy.Item):
    n = scrapy.Field()
    price = scrapy.Field(serializer="€{{}}".format)
    picked = scrapy.Field()

class Teas(scrapy.Spider):
    name = "teas"
    start_urls = ["data:,0"]
    pause = 0

    def parse(self, response):
        n = int(response.text)
        time.sleep(float(self.pause))
        if n % 2:
            yield Tea(n=n, price=decimal.Decimal(n) / 10, picked=datetime.date(2020, 1, 2))
        else:
            yield {{"n": n, f"late{{n // 100}}": ("=", n)}}
        for child in range(2 * n + 1, min(2 * n + 3, {PAGES})):
            yield scrapy.Request(f"data:,{{child}}")
"""
FEEDS = "x.jsonl", "x.json", "x.csv", "x.xml", "x.json.gz"


def items_in(name, data):
    """Each item in a form that does not depend on the order of items and columns."""
    if ".jsonl" in name:
        return sorted(data.splitlines())
    if ".json" in name:
        return sorted(map(json.dumps, json.loads(data)))
    if ".xml" in name:
        return sorted(map(ElementTree.tostring, ElementTree.fromstring(data)))
    return sorted(sorted(row.items()) for row in csv.DictReader(io.StringIO(data.decode(), "")))


class JobFeedTests(FeedCase):
    def setUp(self):
        super().setUp()
        (self.folder / "teas.py").write_text(SPIDER, encoding="utf-8")

    def launch(self, *words, flag="-O", prefix=""):
        outputs = [word for name in FEEDS for word in (flag, prefix + name)] if flag else []
        process = subprocess.Popen(
            [sys.executable, "-m", "crawlkit", *words, *outputs, "-L", "WARNING"],
            cwd=self.folder,
            env=child_environment(),
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def crawlkit(self, *words, status=0, **options):
        process = self.launch(*words, **options)
        log = process.communicate(timeout=120)[1]
        self.assertEqual(process.returncode, status, log)
        return log

    def assert_as_without_a_job(self, *prefixes):
        self.crawlkit("runspider", "teas.py", prefix="plain-")
        for name in FEEDS:
            expected = items_in(name, self.read(f"plain-{name}"))
            self.assertEqual(len(expected), PAGES)
            for prefix in prefixes:
                self.assertEqual(items_in(name, self.read(prefix + name)), expected)

    def test_killed_resumed_and_exported(self):
        command = "runspider", "teas.py", "-s", "JOBDIR=job"
        lines, dice = self.folder / "x.jsonl", random.Random(5)
        for _ in range(2):
            before = lines.stat().st_size if lines.exists() else 0
            process = self.launch(*command, "-a", "pause=0.01", flag="-o")
            while not lines.exists() or lines.stat().st_size <= before:
                self.assertIsNone(process.poll())
                time.sleep(0.01)
            time.sleep(dice.uniform(0, 0.1))
            process.kill()
            process.wait()
        self.crawlkit(*command, flag="-o")
        self.crawlkit("export", "teas", "-s", "JOBDIR=job", prefix="export-")
        self.assert_as_without_a_job("", "export-")

    def test_workers_write_one_set_of_feeds(self):
        self.crawlkit("runspider", "teas.py", "--workers", "2")
        self.assert_as_without_a_job("")

    def test_export_from_redis_needs_no_project(self):
        setting = f"FRONTIER_URL={RedisServer(self).url}"
        self.crawlkit("runspider", "teas.py", "-s", setting)
        self.crawlkit("export", "teas", "-s", setting, prefix="export-")
        self.assert_as_without_a_job("", "export-")

    def test_export_of_no_job_leaves_the_file(self):
        (self.folder / "x.json.gz").write_bytes(gzip.compress(b"old"))
        log = self.crawlkit("export", "teas", "-s", "JOBDIR=nowhere", status=1)
        self.assertIn("nowhere", log)
        self.assertNotIn("Traceback", log)
        self.assertEqual(self.names(), ["teas.py", "x.json.gz"])
        self.assertEqual(self.read("x.json.gz"), b"old")

    def test_export_needs_a_file(self):
        self.assertIn("-O FILE", self.crawlkit("export", "teas", flag=None, status=2))
