"""Every command, with nobody left to read its output, as under `| head`."""

import os
import subprocess
import sys

from crawlkit.cmdline import command_names
from crawlkit.settings import Settings
from tests.commands.support import FolderTestCase
from tests.support import child_environment

SPIDERS = '''
    class Teas(scrapy.Spider):
        name = "teas"
        start_urls = ["data:,1", "data:,2"]

        def parse(self, response):
            """
            @url data:,1
            @returns items 1
            """
            if hasattr(self, "chatty"):
                print("x" * 200_000)  # More than Python buffers.
            yield from ({"n": n, "text": "x" * 200} for n in range(100))
'''
#: Each is run in this order, in one project.
LINES = [
    "",
    "bench -h",
    "chain",
    "check -l",
    "check -v",
    "crawl teas -s JOBDIR=job -o -:jsonlines",
    "demo",
    "doctor",
    "edit -h",
    "export teas -s JOBDIR=job -o -:csv",
    "fetch data:,1",
    "genspider more more.test",
    "job status -s JOBDIR=job",
    "list",
    "parse data:,1 --spider teas",
    "run -h",
    "runspider shop/spiders.py -o -:xml",
    "settings --get BOT_NAME",
    "shell ./scrapy.cfg -c response",
    "site -h",
    "startproject other",
    "trace data:,1 --spider teas",
    "version -v",
    "view -h",
]


class ClosedPipeTests(FolderTestCase):
    if os.name != "posix":
        skip = "needs POSIX pipes"

    def setUp(self):
        super().setUp()
        self.write_project(spiders=SPIDERS)

    def cut_off(self, line, unbuffered=""):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "wb") as pipe:
            done = subprocess.run(
                [sys.executable, "-m", "crawlkit", *line.split()],
                cwd=self.folder,
                env=child_environment(PYTHONUNBUFFERED=unbuffered),
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=subprocess.PIPE,
                text=True,
                timeout=120,
            )
        self.assertNotRegex(done.stderr, "Traceback|Exception ignored|usage:|Usage:", line)
        return done

    def test_every_command_is_listed(self):
        self.assertEqual({line.split()[0] for line in LINES[1:]}, set(command_names(Settings())))

    def test_when_the_last_flush_fails(self):
        for line in LINES:
            self.cut_off(line)

    def test_when_the_first_write_fails(self):
        for line in LINES:
            self.cut_off(line, unbuffered="1")

    def test_a_feed_that_is_cut_off_fails_the_crawl_and_says_why(self):
        for options in ("-o -:json", "-o -:csv", "-o -:jsonlines --workers 2"):
            done = self.cut_off(f"crawl teas {options}")
            self.assertEqual(done.returncode, 1, done.stderr)
            self.assertRegex(done.stderr, "Cannot (write|store) the feed stdout.*Broken pipe")

    def test_a_spiders_print_is_reported_in_one_line(self):
        done = self.cut_off("crawl teas -a chatty=1")
        self.assertIn("the reader of standard output has gone", done.stderr)

    def test_another_broken_pipe_keeps_its_traceback(self):
        self.write_project("raise BrokenPipeError")
        self.assertIn("Traceback", self.crawlkit("list", status=1).stderr)
