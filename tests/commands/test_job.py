"""`crawlkit job` steers crawls in other processes."""

import json
import subprocess
import sys
import time
from contextlib import closing

from crawlkit.extensions.steering.reports import job_status
from crawlkit.frontier.stores import open_store
from crawlkit.settings import Settings
from tests.frontier.support import RedisServer, wait_until
from tests.support import child_environment
from tests.test_workers import PAGES, ProcessTestCase


class SteeringTests(ProcessTestCase):
    def status(self):
        with closing(open_store(Settings(self.job), "tree")) as store:
            return job_status(store)

    def wait_for(self, condition):
        wait_until(lambda: time.sleep(0.1) or condition(self.status()))

    def check_steering(self, count):
        (job,) = (["-s", f"{name}={value}"] for name, value in self.job.items())
        words = [*job, "--workers", str(count), "-O", "out.json", "-s", "DOWNLOAD_DELAY=0.2"]

        def order(action, *values):
            return self.crawlkit("job", action, "tree", *values, *job).stdout

        process = self.spawn(*words)
        wait_until(lambda: self.site.visits)
        self.wait_for(lambda status: len(status["workers"]) == count and status["done"])
        order("pause")
        wait_until(lambda: self.read("log").count("The job is paused") == count)
        self.assertEqual(json.loads(order("status", "--json"))["state"], "paused")
        order("stop", "--wait")
        self.assertEqual(process.wait(60), 3, self.read("log"))
        stopped = self.status()
        self.assertEqual((stopped["state"], stopped["leased"]), ("stopped", 0))

        process = self.spawn(*words)
        self.wait_for(lambda status: status["done"] > stopped["done"])
        process.kill()
        self.wait_for(lambda status: status["state"] == "stopped")

        order("add", self.site.url() + str(PAGES))
        process = self.spawn(*words)
        watch = subprocess.Popen(
            [sys.executable, "-m", "crawlkit", "job", "status", "tree", "--watch", "--json", *job],
            env=child_environment(),
            stdout=subprocess.PIPE,
        )
        self.addCleanup(watch.communicate)
        self.addCleanup(watch.kill)
        next(line for line in watch.stdout if json.loads(line)["state"] == "running")
        self.assertNotIn("DEBUG: Crawled", self.read("log"))
        order("set", "DOWNLOAD_DELAY=0", "LOG_LEVEL=debug")
        last = json.loads(watch.stdout.readlines()[-1])
        self.assertEqual((process.wait(60), watch.wait(60)), (0, 0))
        self.assertIn("DEBUG: Crawled", self.read("log"))
        self.assertEqual((last["state"], last["done"]), ("finished", PAGES + 1))
        self.assertGreaterEqual(last["stats"]["response_received_count"], PAGES + 1)
        pages = sorted(item["page"] for item in json.loads(self.read("out.json")))
        self.assertEqual(pages, list(range(PAGES + 1)))

    def test_a_lone_process_with_a_folder(self):
        self.job = {"JOBDIR": str(self.folder / "job")}
        self.check_steering(1)

    def test_workers_on_redis(self):
        self.job = {"FRONTIER_URL": RedisServer(self).url}
        self.words += "-s", "FRONTIER_LEASE=5"
        self.check_steering(2)
