"""Find the packages that spiders import and that are not installed."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from crawlkit.compat.doctor.source import Finding, Source, is_ours

# Some Scrapy release requires these, and crawlkit does not.
_CAME_WITH_SCRAPY = (
    *("aiohttp", "charset_normalizer", "defusedxml", "packaging", "pkg_resources"),
    *("platformdirs", "queuelib", "setuptools", "tldextract"),
)


def examine(sources: list[Source]) -> Iterator[Finding]:
    """Follow imports from the spiders' files, so that a script beside them may need anything."""
    by_path = {_module_path(source.file): source for source in sources}
    waiting = [source for source in sources if _has_spiders(source)]
    seen = set(waiting)
    while waiting:
        source = waiting.pop()
        branches = (node for branch in source.nodes(ast.If) for node in ast.walk(branch))
        optional = source.optional_nodes().union(branches)
        for node, dotted, level in _imports(source):
            if node in optional:
                continue
            top, *rest = dotted.split(".")
            folders = source.file.absolute().parents
            homes = [
                folder / top
                for folder in ([folders[level - 1]] if 0 < level <= len(folders) else folders)
                if folder / top in by_path or (folder / top).is_dir()
            ][:1]
            paths = (home.joinpath(*rest[:n]) for home in homes for n in range(len(rest) + 1))
            own = {by_path[path] for path in paths if path in by_path}
            waiting += own - seen
            seen |= own
            if not (level or own or _is_installed(top)):
                origin = " It came with Scrapy." if top in _CAME_WITH_SCRAPY else ""
                remedy = f"Install its package, and add that to the requirements.{origin}"
                yield source.breaks(node, f"The module {top} is not installed.", remedy)


def _module_path(file: Path) -> Path:
    file = file.absolute()
    return file.parent if file.stem == "__init__" else file.with_suffix("")


def _has_spiders(source: Source) -> bool:
    bases = (base for definition in source.nodes(ast.ClassDef) for base in definition.bases)
    names = (source.dotted_name(base) or ast.unparse(base) for base in bases)
    return _module_path(source.file).parent.name == "spiders" or any(
        name.endswith("Spider") for name in names
    )


def _imports(source: Source) -> Iterator[tuple[ast.AST, str, int]]:
    for plain in source.nodes(ast.Import):
        yield from ((plain, alias.name, 0) for alias in plain.names)
    for node in source.nodes(ast.ImportFrom):
        for alias in node.names:
            yield node, ".".join(filter(None, (node.module, alias.name))), node.level


def _is_installed(module: str) -> bool:
    return is_ours(module) or module in sys.modules or find_spec(module) is not None
