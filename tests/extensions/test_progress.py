"""The live line, on a real pseudo-terminal."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.commands.support import FolderTestCase
from tests.support import child_environment
from tests.support.servers import reply, serve_raw

pyte = pytest.importorskip("pyte")

SPIDER = """
    import crawlkit
    from twisted.internet.task import deferLater

    class Slow(crawlkit.Spider):
        name = "slow"
        start_urls = ["data:,1", "data:,2"]
        pause = 0.3

        async def parse(self, response):
            print("printed", response.text)
            yield {"n": response.text}
            await deferLater(self.crawler.reactor, float(self.pause), lambda: None)
            self.logger.warning("logged %s", response.text)
"""
SCRIPT = """
    from crawlkit.crawler import CrawlerProcess, CrawlerRunner
    from slow import Slow
"""
LIVE = re.compile(r"(\d+) pages? \| [\d.]+/s \| \d+ queued \| (\d+) items? \| \d+ errors?")


def emulate(output):
    terminal = pyte.HistoryScreen(200, 24, history=1000)
    pyte.Stream(terminal).feed(output)
    return terminal


def screen(output):
    """The rows that `output` leaves on a terminal, with those that have scrolled away."""
    terminal = emulate(output)
    gone = ["".join(row[x].data for x in range(200)) for row in terminal.history.top]
    return [row.rstrip() for row in gone + terminal.display if row.strip()]


class LiveLineTests(FolderTestCase):
    if os.name != "posix":
        skip = "needs a pseudo-terminal"

    def setUp(self):
        super().setUp()
        self.write("slow.py", SPIDER)

    def start(self, *words, columns=80, stdout=None, **environment):
        import fcntl
        import struct
        import termios

        self.terminal, theirs = os.openpty()
        self.addCleanup(os.close, self.terminal)
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self.process = subprocess.Popen(
            [sys.executable, *words],
            cwd=self.folder,
            env=child_environment(**{"TERM": "xterm", **environment}),
            stdin=theirs,
            stdout=stdout or theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self.addCleanup(self.process.communicate)
        self.addCleanup(self.process.kill)
        self.output = ""

    def read_terminal(self, until=None):
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
            while not (until and until in self.output) and (data := os.read(self.terminal, 4096)):
                self.output += data.decode()
        return self.output

    def crawl(self, *options, **named):
        self.start("-m", "crawlkit", "runspider", "slow.py", *options, **named)
        return self.read_terminal()

    def script(self, body):
        self.write("script.py", SCRIPT + body)
        self.start("script.py")
        return self.read_terminal()

    def assert_terminal_restored(self, output):
        self.assertEqual([row for row in screen(output) if "queued |" in row], [])
        self.assertIsNone(emulate(output).margins)

    def test_it_stays_under_the_log_a_feed_and_prints_and_leaves_no_trace(self):
        for unbuffered in ("", "1"):
            output = self.crawl("-o", "-:jsonlines", PYTHONUNBUFFERED=unbuffered)
            self.assertIn(("2", "2"), LIVE.findall(output))
            self.assertRegex(emulate(output.partition("logged 2")[0]).display[-1], LIVE)
            self.assert_terminal_restored(output)
            rows = screen(output)
            self.assertLessEqual({"printed 1", '{"n": "1"}', '{"n": "2"}'}, set(rows))
            self.assertRegex(rows[-1], r"^slow finished in \S+ s: 2 pages, 2 items, 0 errors$")
            self.assertEqual(output.count("slow finished"), 1)

    def test_it_shows_how_far_a_long_download_has_come(self):
        server = serve_raw(self, reply(bytes(2_000_000))[:-500_000])
        request = f"crawlkit.Request({server.url()!r}, meta=dict(download_to='file'))"
        self.write("slow.py", f"{SPIDER}        async def start(self): yield {request}\n")
        self.start("-m", "crawlkit", "runspider", "slow.py", "-s", "DOWNLOAD_TIMEOUT=10")
        self.assertIn(shown := "| 1 file 1.5 MB of 2.0 MB", self.read_terminal(until=shown))

    def test_with_a_log_file_the_summary_goes_to_both(self):
        output = self.crawl("--logfile", "log", columns=20)
        self.assertIn("H2 pages | ", output)
        self.assertEqual({len(text) for text in re.findall("24H(.*?)\x1b", output)}, {19})
        self.assertIn("slow finished", output)
        self.assertIn("slow finished", self.read("log"))

    def test_it_gives_way_to_a_pipe_whose_reader_may_print(self):
        output = self.crawl("-o", "-:jsonlines", stdout=subprocess.PIPE, PYTHONUNBUFFERED="1")
        self.assertNotIn("\x1b", output)
        self.assertNotIn(b"\x1b", self.process.stdout.read())

    def test_ways_to_be_without_it(self):
        self.assertNotIn("\x1b", self.crawl("-s", "PROGRESS_ENABLED=0", "-a", "pause=0"))
        self.assertNotIn("\x1b", self.crawl("-a", "pause=0", TERM="dumb"))
        self.assertEqual(self.crawl("--nolog", "-a", "pause=0"), "printed 1\r\nprinted 2\r\n")

    def test_a_prompt_gets_a_clean_row(self):
        self.write("slow.py", SPIDER.replace('print("printed", response.text)', 'input("Code? ")'))
        self.start("-m", "crawlkit", "runspider", "slow.py", "-L", "ERROR")
        self.assertEqual(screen(self.read_terminal(until="Code? "))[0], "Code?")
        self.assertRegex(self.output, LIVE)

    def test_a_forced_stop_clears_it(self):
        self.start("-m", "crawlkit", "runspider", "slow.py", "-a", "pause=600")
        self.read_terminal(until="2 items |")
        self.process.send_signal(signal.SIGINT)
        self.read_terminal(until="| closing")
        self.process.send_signal(signal.SIGINT)
        self.assert_terminal_restored(self.read_terminal())

    def test_a_forced_stop_clears_it_while_a_callback_blocks(self):
        blocking = 'print("blocked"); import time; time.sleep(600)'
        self.write("slow.py", f"{SPIDER}            {blocking}")
        self.start("-m", "crawlkit", "runspider", "slow.py")
        self.assertRegex(self.read_terminal(until="blocked"), LIVE)
        self.process.send_signal(signal.SIGINT)
        self.process.send_signal(signal.SIGTERM)
        self.assert_terminal_restored(self.read_terminal())

    def test_ctrl_z_gives_the_row_back(self):
        self.start("-m", "crawlkit", "runspider", "slow.py", "-a", "pause=600")
        self.read_terminal(until="2 items |")
        self.process.send_signal(signal.SIGTSTP)
        self.assert_terminal_restored(self.read_terminal(until="\x1b[r\x1b8\x1b[J"))

    def test_the_standard_streams_are_left_as_they_are(self):
        look = """
            import sys
            out = sys.stdout
            files = out, out.buffer, out.buffer.raw, sys.stderr.buffer.raw
            print([f for f in files if {"write", "flush"} & set(vars(f))], out is sys.__stdout__)
        """
        self.write("slow.py", SPIDER + look)
        self.assertIn("[] True", screen(self.crawl(PYTHONUNBUFFERED="")))

    def test_the_crawls_of_one_script_share_it(self):
        output = self.script("""
    process = CrawlerProcess({"LOG_LEVEL": "ERROR"})
    process.crawl(Slow)
    process.crawl(Slow, pause=0.5)
    process.start()
        """)
        self.assertIn(("4", "4"), LIVE.findall(output))
        self.assertEqual(output.count("slow finished"), 2)
        self.assert_terminal_restored(output)

    def test_a_host_program_gets_neither_line_nor_summary(self):
        output = self.script("""
    from twisted.internet.task import react
    react(lambda reactor: CrawlerRunner().crawl(Slow, pause=0))
        """)
        self.assertIn("printed 2", output)
        self.assertNotIn("pages", output)
