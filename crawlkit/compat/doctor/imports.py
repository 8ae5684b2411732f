"""Find uses of Scrapy's names that crawlkit lacks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from crawlkit.compat.doctor.source import Finding, Source, is_ours, resolve

# Strings such as "scrapy.cfg" and "scrapy.core.engine" name files and loggers.
_CLASS_PATH = re.compile(r"(scrapy|crawlkit)(\.\w+)+\.[A-Z]\w*")
_CATCHES_MISSING = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception"}

_REMEDIES = {
    "ftp": "Fetch or store over HTTP, S3 or local files, or bring your own FTP component.",
    "gcs": "Store in S3 or local files, or bring your own storage class.",
    "http2": "Use the default handler, which speaks HTTP/1.1.",
    "telnet": "Remove it: crawlkit listens on no port.",
    "._": "That name is private to Scrapy. Use a public one, or define what you need yourself.",
}


def examine(source: Source) -> Iterator[Finding]:
    optional = _optional_nodes(source)
    reported = set()
    for node, dotted in sorted(_uses(source), key=lambda use: getattr(use[0], "lineno", 0)):
        if not is_ours(dotted):
            continue
        try:
            resolve(dotted)
        except LookupError as error:
            missing = error.args[0]
            if node not in optional and missing not in reported:
                yield source.breaks(node, f"crawlkit lacks {missing}.", _remedy(dotted))
            reported.add(missing)


def _uses(source: Source) -> Iterator[tuple[ast.AST, str]]:
    for plain in source.nodes(ast.Import):
        yield from ((plain, alias.name) for alias in plain.names)
    for node in source.nodes(ast.ImportFrom):
        if not node.level:
            yield from ((a, f"{node.module}.{a.name}".removesuffix(".*")) for a in node.names)
    for attribute in source.nodes(ast.Attribute):
        if isinstance(attribute.ctx, ast.Load) and (dotted := source.dotted_name(attribute)):
            yield attribute, dotted
    for constant in source.nodes(ast.Constant):
        if isinstance(constant.value, str) and _CLASS_PATH.fullmatch(constant.value):
            yield constant, constant.value


def _optional_nodes(source: Source) -> set[ast.AST | None]:
    """Return the places where a missing name does no harm."""
    optional: set[ast.AST | None] = set()
    for attempt in source.nodes(ast.Try):
        if any(map(_catches_missing, attempt.handlers)):
            blocks = (*attempt.body, *attempt.handlers)
            optional.update(node for block in blocks for node in ast.walk(block))
    for branch in source.nodes(ast.If):
        if "TYPE_CHECKING" in ast.unparse(branch.test):
            optional.update(node for statement in branch.body for node in ast.walk(statement))
    for mapping in source.nodes(ast.Dict):  # Disabling a missing component.
        entries = zip(mapping.keys, mapping.values, strict=True)
        optional.update(k for k, v in entries if isinstance(v, ast.Constant) and v.value is None)
    return optional


def _catches_missing(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(
        name in ast.unparse(handler.type) for name in _CATCHES_MISSING
    )


def _remedy(dotted: str) -> str:
    for word, remedy in _REMEDIES.items():
        if word in dotted.lower():
            return remedy
    return "Check the spelling; if it is right, use a name that Scrapy documents."
