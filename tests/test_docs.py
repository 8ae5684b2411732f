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

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.M | re.S)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")
HEADING = re.compile(r"^#+ (.*)", re.M)
FENCED = re.compile(r"^```.*?^```$", re.M | re.S)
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


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub and the built site give to the page's headings."""
    titles = HEADING.findall(prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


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
        if "scrapy_magicfields" in text and not os.environ.get("CRAWLKIT_TEST_PLUGINS"):
            self.skipTest("`tox -e plugins` runs this page")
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
        broken = []
        for page in PAGES:
            for path, anchor in LINK.findall(prose(page)):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
        self.assertEqual(broken, [])

    def test_the_readme_lists_every_guide(self):
        listed = {ROOT / path for path, _ in LINK.findall(prose(ROOT / "README.md"))}
        guides = {page for page in (ROOT / "docs").glob("*.md") if page.stem != "index"}
        self.assertEqual(guides - listed, set())


for _page in PAGES:
    if any(examples(_page.read_text(encoding="utf-8"))):
        _name = re.sub(r"\W", "_", f"test_{_page.relative_to(ROOT).with_suffix('')}".lower())
        setattr(DocsTests, _name, lambda self, page=_page: self.run_page(page))
