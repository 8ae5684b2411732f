"""Run the examples of every page of the manual, in order, in a folder of their own.

A `python` block is a script. A block with `file=NAME` is saved under that name. In a `console`
block, each `$ ` line is a shell command. Blocks in other languages are only shown.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase

from tests.support import ROOT, child_environment, require_module, require_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.M | re.S)
LINK = re.compile(r"\]\((?!\w+:)([^)#]+)")
DEMO_SITE = "http://127.0.0.1:8000"


def examples(text):
    """Each example as (file name or None, command or None, text)."""
    for language, name, body in BLOCK.findall(text):
        if name:
            yield name, None, body
        elif language == "python":
            yield "example.py", "python example.py", body
        elif language == "console":
            for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", body, re.M):
                yield None, command, command


class DocsTests(SynchronousTestCase):
    def serve_demo_site(self):
        command = [sys.executable, "-m", "crawlkit", "demo", "--serve", "--port", "0"]
        server = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        return re.search(r"http://[\d.:]+", server.stdout.readline())[0]

    def run_page(self, page):
        text = page.read_text(encoding="utf-8")
        if re.search(r'import.*selenium|selenium.*import|"browser":', text):
            require_module("selenium")
            require_program("chromium")
            require_program("chromedriver")
        if DEMO_SITE in text:
            text = text.replace(DEMO_SITE, self.serve_demo_site())
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        folder = Path(scratch.name)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = child_environment(PATH=path, PYTHONPATH="")
        for name, command, body in examples(text):
            if name:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(body, encoding="utf-8")
            if command and re.fullmatch(r"cd \S+", command):
                folder /= command[3:]
            elif command:
                done = subprocess.run(
                    command,
                    shell=True,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    timeout=120,
                )
                self.assertEqual(done.returncode, 0, f"{body}\n{done.stdout}{done.stderr[-4000:]}")

    def test_links_lead_somewhere(self):
        for page in PAGES:
            prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
            for target in LINK.findall(prose):
                self.assertTrue((page.parent / target).exists(), f"{page.name} links to {target}")

    def test_the_readme_lists_every_page(self):
        listed = set(LINK.findall(PAGES[0].read_text(encoding="utf-8")))
        self.assertEqual({f"docs/{page.name}" for page in PAGES[1:]} - listed, set())


for _page in PAGES:
    if any(examples(_page.read_text(encoding="utf-8"))):
        _name = f"test_{_page.stem.lower().replace('-', '_')}"
        setattr(DocsTests, _name, lambda self, page=_page: self.run_page(page))
