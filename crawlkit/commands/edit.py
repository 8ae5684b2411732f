"""`crawlkit edit SPIDER`"""

from __future__ import annotations

import inspect
import shlex
import subprocess
from argparse import Namespace
from pathlib import Path

from crawlkit.commands import ScrapyCommand, only_argument
from crawlkit.commands._spiders import load_spider
from crawlkit.exceptions import SetupError
from crawlkit.spiderloader import get_spider_loader


class Command(ScrapyCommand):
    requires_project = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "<spider>"

    def short_desc(self) -> str:
        return "Open a spider in the editor that EDITOR names"

    def run(self, args: list[str], opts: Namespace) -> None:
        spider = load_spider(get_spider_loader(self.settings), only_argument(args, "spider name"))
        self.exitcode = open_editor(self.settings["EDITOR"], Path(inspect.getfile(spider)))


def open_editor(editor: str, file: Path) -> int:
    """Edit `file` and return the editor's exit status."""
    try:
        return subprocess.call([*shlex.split(editor), str(file)])
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot run {editor!r}, which EDITOR names: {error}") from error
