"""`crawlkit runspider FILE`"""

from __future__ import annotations

import sys
from argparse import Namespace
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from crawlkit.commands import only_argument
from crawlkit.commands._crawling import CrawlingCommand
from crawlkit.exceptions import SetupError, UsageError
from crawlkit.utils.spider import iter_spider_classes


class Command(CrawlingCommand):
    default_settings = {"SPIDER_LOADER_CLASS": "crawlkit.spiderloader.DummySpiderLoader"}

    def syntax(self) -> str:
        return "[options] <spider_file>"

    def short_desc(self) -> str:
        return "Run the spider in a Python file"

    def long_desc(self) -> str:
        return "Run the spider in a Python file; the last one, if there are several."

    def run(self, args: list[str], opts: Namespace) -> None:
        file = Path(only_argument(args, "spider file"))
        if not file.is_file():
            raise UsageError(f"File not found: {file}")
        if file.suffix not in (".py", ".pyw"):
            raise UsageError(f"Unable to load {file}: it is not a Python source file")
        spiders = list(iter_spider_classes(_import_file(file.resolve())))
        if not spiders:
            raise SetupError(f"No spider found in file: {file}. A Spider subclass needs a name.")
        self._crawl(spiders[-1], opts)


def _import_file(file: Path) -> ModuleType:
    """Import a file as Python runs a script: with its folder first on the path."""
    # A spider in email.py must not replace, or be mistaken for, the module of that name.
    name = f"{file.stem}_spider" if _is_taken(file.stem) else file.stem
    spec = spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    folder = str(file.parent)
    sys.path.insert(0, folder)
    try:
        spec.loader.exec_module(module)
    finally:
        # Last from now on, so that the files beside it shadow nothing that loads later.
        sys.path.remove(folder)
        sys.path.append(folder)
    return module


def _is_taken(name: str) -> bool:
    return name in sys.modules or name in sys.stdlib_module_names or name == "scrapy"
