"""Find code that will break: missing names, dead overrides, engine internals, asyncio loops."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches

from crawlkit.compat.doctor.absent import REMEDIES, remedy_for
from crawlkit.compat.doctor.source import Finding, Source, is_ours, resolve
from crawlkit.compat.doctor.values import settings_in
from crawlkit.middleware.hooks import ARGUMENTS
from crawlkit.testing import run_crawl
from crawlkit.utils.eras import takes_keyword
from crawlkit.utils.spider import DefaultSpider

# Strings such as "scrapy.cfg" and "scrapy.core.engine" name files and loggers.
_CLASS_PATH = re.compile(r"(scrapy|crawlkit)(\.\w+)+\.[A-Z]\w*")

_HOOKS = (*ARGUMENTS, "from_crawler", "from_settings", "start_requests")
_RUNS_A_LOOP = ("asyncio.run", ".run_until_complete", ".sync_playwright")


def examine_imports(source: Source) -> Iterator[Finding]:
    optional = source.optional_nodes()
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


def _remedy(dotted: str) -> str:
    if remedy := remedy_for(dotted):
        return remedy
    if "._" in dotted:
        return "That name is private to Scrapy. Use a public one, or define what you need yourself."
    return "Check the spelling; if it is right, use a name that Scrapy documents."


def examine_keywords(source: Source) -> Iterator[Finding]:
    for call in source.nodes(ast.Call):
        dotted = source.dotted_name(call.func) or ""
        for keyword in call.keywords if is_ours(dotted) else ():
            if keyword.arg and not _takes(dotted, keyword.arg):
                problem = f"crawlkit's {dotted} takes no argument {keyword.arg}."
                yield source.breaks(call, problem, "Leave it out, or give it by position.")


def _takes(dotted: str, keyword: str) -> bool:
    try:
        found = resolve(dotted)
        # `resolve` gives the class for a method.
        is_whole = getattr(found, "__name__", None) == dotted.rpartition(".")[2]
        return not is_whole or takes_keyword(found, keyword)
    except (LookupError, TypeError, ValueError):  # It is missing, or has no signature.
        return True


def examine_classes(sources: list[Source]) -> Iterator[Finding]:
    used = {node.attr for source in sources for node in source.nodes(ast.Attribute)}
    used.update(str(node.value) for source in sources for node in source.nodes(ast.Constant))
    used.update(node.id for source in sources for node in source.nodes(ast.Name))
    for source in sources:
        for definition in source.nodes(ast.ClassDef):
            bases = _our_bases(source, definition)
            yield from _examine_absent_members(source, definition)
            for method in definition.body:
                if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef):
                    is_used = method.name in used or bool(method.decorator_list)
                    yield from _examine_method(source, method, bases, is_used)


def _examine_absent_members(source: Source, definition: ast.ClassDef) -> Iterator[Finding]:
    """Find where a subclass overrides or uses a public member that only Scrapy's class has."""
    members: list[tuple[ast.AST, str]] = [
        (method, method.name)
        for method in definition.body
        if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    attributes = [node for node in ast.walk(definition) if isinstance(node, ast.Attribute)]
    own = {name for _, name in members} | {a.attr for a in attributes if type(a.ctx) is ast.Store}
    members += [
        (a, a.attr) for a in attributes if ast.unparse(a.value) == "self" and a.attr not in own
    ]
    for base in filter(is_ours, (source.dotted_name(base) or "" for base in definition.bases)):
        for node, name in members:
            if remedy := REMEDIES.get(f"{base.partition('.')[2]}.{name}"):
                yield source.breaks(node, f"crawlkit lacks {base}.{name}.", remedy)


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
