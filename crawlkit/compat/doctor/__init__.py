"""Read a Scrapy project and say what will break or differ under crawlkit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from crawlkit.compat.doctor import code, packages, values
from crawlkit.compat.doctor.source import Finding, Source

__all__ = ["Finding", "examine", "python_files"]

_NOT_SOURCE = {"__pycache__", "build", "dist", "node_modules", "site-packages"}


def python_files(root: Path) -> Iterator[Path]:
    """Yield `root` if it is a file, or else its Python files, less environments and builds."""
    if root.is_file():
        yield root
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not (name.startswith(".") or name in _NOT_SOURCE)
            and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".py"))


def examine(files: Iterable[Path]) -> list[Finding]:
    """Return the findings by file and line. The alias must be on."""
    findings, sources = set(), []
    for file in files:
        try:
            sources.append(Source(file))
        except (OSError, SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None) or 1
            problem = f"Python cannot read this file: {getattr(error, 'msg', error)}."
            findings.add(Finding(file, line, True, problem, "Correct it, or port it to Python 3."))
    for source in sources:
        findings.update(code.examine_imports(source), code.examine_keywords(source))
    findings.update(values.examine(sources), packages.examine(sources))
    findings.update(
        code.examine_classes(sources), code.examine_engine(sources), code.examine_loops(sources)
    )
    return sorted(findings)
