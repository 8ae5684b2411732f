"""`crawlkit run SCRIPT` and `crawlkit run -m MODULE`"""

from __future__ import annotations

import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from crawlkit import compat
from crawlkit.commands import ScrapyCommand
from crawlkit.exceptions import UsageError

# Holds a sitecustomize module that turns the alias on, and a `scrapy` program.
CHILD_FOLDER = Path(compat.__file__).with_name("child")


class Command(ScrapyCommand):
    standalone = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "(<script> | -m <module> | -c <code>) [its arguments]"

    def short_desc(self) -> str:
        return "Run a Python program in which `import scrapy` means crawlkit"

    def long_desc(self) -> str:
        return (
            f"{self.short_desc()}, in its child processes too. A script that is not in this "
            "folder is looked for on PATH."
        )

    def add_options(self, parser: ArgumentParser) -> None:
        """Every option belongs to the program."""

    def _split_words(self, parser: ArgumentParser, words: list[str]) -> tuple[Namespace, list[str]]:
        own_words = words[:1] if words[:1] in (["-h"], ["--help"]) else []
        return parser.parse_args(own_words), words

    def run(self, args: list[str], opts: Namespace) -> None:
        if not args or args in (["-m"], ["-c"]):
            raise UsageError("Name the program to run.")
        environment = child_environment()
        script = Path(args[0])
        if args[0].startswith("-") or script.is_file() or (script / "__main__.py").is_file():
            command = [sys.executable, *args]
        elif program := shutil.which(args[0], path=environment["PATH"]):
            command = [program, *args[1:]]
        else:
            raise UsageError(f"File not found, here or on PATH: {args[0]}")
        sys.stdout.flush()
        os.execve(command[0], command, environment)


def child_environment() -> dict[str, str]:
    """Return this process's environment, changed so that Python starts with the alias on."""
    python_path = [str(CHILD_FOLDER), os.environ.get("PYTHONPATH")]
    path = [str(CHILD_FOLDER), os.environ.get("PATH"), os.path.dirname(sys.executable)]
    return {
        **os.environ,
        "CRAWLKIT_PYTHON": sys.executable,
        "PATH": os.pathsep.join(filter(None, path)),
        "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
    }
