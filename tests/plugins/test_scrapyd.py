"""A project deployed to scrapyd as an egg, with scrapyd started by `crawlkit run`."""

import json
import zipfile
from http.client import HTTPConnection
from urllib.parse import urlencode

from tests.frontier.support import wait_until
from tests.plugins.support import TEAS, PluginTestCase, names, shop
from tests.support import ROOT
from tests.support.servers import free_port

CONFIG = """[scrapyd]
bind_address = 127.0.0.1
http_port = {port}
poll_interval = 0.1
items_dir = items
"""


class ScrapydTests(PluginTestCase):
    settings = {"SPIDER_MODULES": ["teashop.spiders"]}

    def setUp(self):
        super().setUp()
        self.port = free_port(self)
        # scrapyd reads this file last, so no other can bind it to another address.
        (self.folder / "scrapy.cfg").write_text(CONFIG.format(port=self.port))
        daemon = self.launch("run", "scrapyd")
        self.addCleanup(daemon.wait, 60)
        self.addCleanup(daemon.terminate)  # It ends its jobs, as it could not if it were killed.
        wait_until(lambda: "Site starting" in self.output() or daemon.poll() is not None)
        self.assertIsNone(daemon.poll(), self.output())
        self.deployed = self.call("POST", "addversion", version="1", egg=self.build_egg())

    def build_egg(self):
        files = {
            "EGG-INFO/PKG-INFO": "Metadata-Version: 1.0\nName: teashop\nVersion: 1\n",
            "EGG-INFO/entry_points.txt": "[scrapy]\nsettings = teashop.settings\n",
            "teashop/__init__.py": "",
            "teashop/settings.py": self.settings_module(),
            "teashop/spiders/__init__.py": "",
            "teashop/spiders/shop.py": (ROOT / "tests/plugins/spiders/shop.py").read_text(),
        }
        path = self.folder / "teashop.egg"
        with zipfile.ZipFile(path, "w") as egg:
            for name, text in files.items():
                egg.writestr(name, text)
        return path.read_bytes()

    def call(self, method, action, **arguments):
        query = urlencode({"project": "teashop", **arguments})
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        self.addCleanup(connection.close)
        connection.request(method, f"/{action}.json?{query}")
        answer = json.load(connection.getresponse())
        self.assertEqual(answer["status"], "ok", answer)
        return answer

    def schedule(self, **arguments):
        return self.call("POST", "schedule", spider="shop", url=self.site.url(), **arguments)[
            "jobid"
        ]

    def finish_job(self, job, ending="Process finished"):
        """What the witness saw, and the items in the feed that scrapyd asked for."""
        wait_until(lambda: self.call("GET", "status", job=job)["currstate"] == "finished")
        self.assertIn(ending, self.output())
        crawl = self.witnessed((self.folder / f"logs/teashop/shop/{job}.log").read_text())
        feed = (self.folder / f"items/teashop/shop/{job}.jl").read_text()
        return crawl, [json.loads(line) for line in feed.splitlines()]

    def test_a_deployed_spider_is_listed_and_run(self):
        self.assertEqual(self.deployed["spiders"], 3)
        self.assertEqual(self.call("GET", "listspiders")["spiders"], ["async", "items", "shop"])
        crawl, feed = self.finish_job(self.schedule(setting="USER_AGENT=teabot"))
        self.assertEqual(names(feed), TEAS)
        self.assertIn("Spider closed (finished)", crawl.log)
        self.assertEqual({visit.headers["user-agent"] for visit in self.site.visits}, {"teabot"})

    def test_a_cancelled_job_closes_in_good_order(self):
        self.pages.update(shop([f"tea{number}" for number in range(1000)]))
        job = self.schedule(setting="DOWNLOAD_DELAY=0.1")
        wait_until(lambda: len(self.site.visits) > 3)
        self.assertEqual(self.call("POST", "cancel", job=job)["prevstate"], "running")
        crawl, feed = self.finish_job(job, "Process died: exitstatus=130")
        self.assertEqual(crawl.stats["finish_reason"], "shutdown")
        self.assertGreater(len(feed), 0)
        self.assertEqual(feed, crawl.items)
