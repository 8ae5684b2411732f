"""The script and the units of docs/nightly.md, through good and bad nights."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.commands.support import FolderTestCase
from tests.frontier.support import wait_until
from tests.support import ROOT, child_environment, require_program
from tests.support.servers import reply, serve_raw
from tests.test_docs import DEMO_SITE, examples


class NightlyTests(FolderTestCase):
    def setUp(self):
        super().setUp()
        require_program("flock")
        self.night, self.refusals, self.is_stalled = "first", 0, False
        self.site = serve_raw(self, self.answer)
        self.addCleanup(setattr, self, "is_stalled", False)
        guide = (ROOT / "docs" / "nightly.md").read_text(encoding="utf-8")
        guide = guide.replace(DEMO_SITE + "/", self.site.url())
        for name, _, text in examples(guide.replace("/srv/teas", str(self.folder))):
            if name:
                self.write(name, text)
        (self.folder / "nightly.sh").chmod(0o700)
        self.write("teas.py", self.read("teas.py") + "    custom_settings = {'RETRY_TIMES': 0}\n")

    def answer(self, visit):
        if visit.target == "/":
            return reply(b"<html><li class=tea><a href=/a></a><li class=tea><a href=/b></a>")
        if visit.target == "/b":
            wait_until(lambda: not self.is_stalled)
            if self.refusals:
                self.refusals -= 1
                return reply(b"", status=500)
        return reply(f"<html><h1>{self.night}{visit.target}</h1>".encode())

    def spawn(self, command="./nightly.sh"):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=self.folder,
            env=child_environment(PATH=path, RETRY_WAIT="0"),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.addCleanup(process.communicate)
        return process

    def by_cron(self):
        """What cron would mail."""
        command = self.read("crontab").splitlines()[-1].split(maxsplit=5)[-1]
        return self.spawn(command.replace("\\%", "%")).stdout.read()

    def teas(self, name="teas.jsonl"):
        return sorted(json.loads(line)["name"] for line in self.read(name).splitlines())

    def test_a_loss_is_retried_and_one_that_stays_is_mailed_and_keeps_the_last_good_file(self):
        self.refusals = 1
        self.assertEqual(self.by_cron(), "")
        self.assertEqual(self.teas(), ["first/a", "first/b"])

        self.night, self.refusals = "second", 2
        self.assertRegex(self.by_cron(), r"(?s)^Exit status 3\n.*HTTP 500")
        self.assertEqual(self.teas(), ["second/a"])
        self.assertEqual(self.teas("teas.previous.jsonl"), ["first/a", "first/b"])

        self.night = "third"
        self.assertEqual(self.by_cron(), "")
        self.assertEqual(self.teas(), ["third/a", "third/b"])
        self.assertFalse((self.folder / "teas.previous.jsonl").exists())

    def test_runs_do_not_overlap_and_a_stopped_one_is_resumed(self):
        self.is_stalled = True
        self.write("teas.py", self.read("teas.py").replace("{'RE", "{'SHUTDOWN_TIMEOUT': 0.1, 'RE"))
        first = self.spawn()
        wait_until(lambda: len(self.site.visits) >= 3 and self.read("teas.jsonl"))
        self.assertEqual(self.spawn().wait(60), 75)
        self.crawlkit("job", "stop", "-s", "JOBDIR=job", "--wait")
        self.assertEqual(first.wait(60), 3)

        self.night, self.is_stalled = "second", False
        self.assertEqual(self.spawn().wait(60), 0)
        self.assertEqual(self.teas(), ["first/a", "second/b"])
        self.assertEqual(Counter(each.target for each in self.site.visits)["/"], 1)

    def test_systemd_has_nothing_to_say_about_the_units(self):
        units = ["./teas.service", "./teas.timer", "./alert@.service"]
        command = [require_program("systemd-analyze"), "verify", "--man=no", *units]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        about_ours = [
            line for line in done.stderr.splitlines() if "teas" in line or "alert" in line
        ]
        self.assertEqual((done.returncode, about_ours), (0, []), done.stderr)
