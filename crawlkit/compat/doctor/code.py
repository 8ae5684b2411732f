"""Find code that will break: missing names, dead overrides, engine internals, asyncio loops."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches

from crawlkit.compat.doctor.source import Finding, Source, is_ours, resolve
from crawlkit.compat.doctor.values import settings_in
from crawlkit.middleware.hooks import ARGUMENTS
from crawlkit.testing import run_crawl
from crawlkit.utils.spider import DefaultSpider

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
_HOOKS = (*ARGUMENTS, "from_crawler", "from_settings", "start_requests")
_RUNS_A_LOOP = ("asyncio.run", ".run_until_complete", ".sync_playwright")


def examine_imports(source: Source) -> Iterator[Finding]:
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


def examine_classes(sources: list[Source]) -> Iterator[Finding]:
    used = {node.attr for source in sources for node in source.nodes(ast.Attribute)}
    used.update(str(node.value) for source in sources for node in source.nodes(ast.Constant))
    used.update(node.id for source in sources for node in source.nodes(ast.Name))
    for source in sources:
        for definition in source.nodes(ast.ClassDef):
            bases = _our_bases(source, definition)
            for method in definition.body:
                if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef):
                    is_used = method.name in used or bool(method.decorator_list)
                    yield from _examine_method(source, method, bases, is_used)


def _our_bases(source: Source, definition: ast.ClassDef) -> list[type]:
    """Return the class's bases if all are crawlkit's. Others could define or call anything."""
    names = [source.dotted_name(base) or "" for base in definition.bases]
    try:
        return [resolve(name) for name in names] if all(map(is_ours, names)) else []
    except LookupError:  # Reported with the imports.
        return []


def _examine_method(
    source: Source, method: ast.FunctionDef | ast.AsyncFunctionDef, bases: list[type], used: bool
) -> Iterator[Finding]:
    def inherited(name: str) -> bool:
        return any(hasattr(base, name) for base in bases)

    name = method.name
    for node in ast.walk(method) if bases else ():
        if isinstance(node, ast.Attribute) and _is_super(node.value) and not inherited(node.attr):
            problem = f"crawlkit's {bases[0].__name__} has no {node.attr}."
            yield source.breaks(node, problem, "Override one of its documented methods.")
    if used or name in _HOOKS or inherited(name):
        return
    if near := get_close_matches(name, _HOOKS, n=1, cutoff=0.9):
        yield source.differs(method, f"{name} is never called.", f"Did you mean {near[0]}?")
    elif any(name in getattr(base, "_never_called", ()) for base in bases):
        problem = f"{name} overrides a private method of Scrapy's that crawlkit never calls."
        yield source.breaks(method, problem, "Move its work to a documented method.")
    elif bases and name.startswith("_") and not name.startswith("__"):
        problem = f"Neither the project nor crawlkit's {bases[0].__name__} calls {name}."
        remedy = "If it overrides a private method of Scrapy's, override a documented one."
        yield source.differs(method, problem, remedy)


def _is_super(node: ast.expr) -> bool:
    return (
        isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "super"
    )


def examine_engine(sources: list[Source]) -> Iterator[Finding]:
    attributes = [(source, node) for source in sources for node in source.nodes(ast.Attribute)]
    assigned = {node.attr for _, node in attributes if isinstance(node.ctx, ast.Store)}
    # Attributes are set as a crawl runs, so only a real one shows them. This one fetches nothing.
    engine = run_crawl(DefaultSpider, {}).crawler.engine
    for source, node in attributes:
        _, found, path = f".{ast.unparse(node.value)}".partition(".crawler.engine")
        if not found or path[:1] not in ("", ".") or node.attr in assigned:
            continue
        owner: object = engine
        for name in path.split(".")[1:]:
            owner = None if name == "spider" else getattr(owner, name, None)
        if is_ours(type(owner).__module__) and not hasattr(owner, node.attr):
            problem = f"crawlkit has no crawler.engine{path}.{node.attr}."
            yield source.breaks(node, problem, "Use signals, stats or a documented engine method.")


def examine_loops(sources: list[Source]) -> Iterator[Finding]:
    if any(name == "TWISTED_REACTOR" for source in sources for _, name, _ in settings_in(source)):
        return
    for source in sources:
        for definition in source.nodes(ast.ClassDef):
            if _runs_in_the_crawl(source, definition):
                yield from _examine_calls(source, definition)


def _runs_in_the_crawl(source: Source, definition: ast.ClassDef) -> bool:
    has_hook = any(getattr(member, "name", None) in ARGUMENTS for member in definition.body)
    return has_hook or any(is_ours(source.dotted_name(base) or "") for base in definition.bases)


def _examine_calls(source: Source, definition: ast.ClassDef) -> Iterator[Finding]:
    for node in ast.walk(definition):
        if isinstance(node, ast.Call):
            name = source.dotted_name(node.func) or ast.unparse(node.func)
            if name.endswith(_RUNS_A_LOOP):
                problem = f"{name} fails while the default reactor's own asyncio loop runs."
                remedy = "Set TWISTED_REACTOR = None, or await in an `async def` method."
                yield source.differs(node, problem, remedy)
