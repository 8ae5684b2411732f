"""Find methods that crawlkit will never call, and inherited ones that it does not have."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from difflib import get_close_matches

from crawlkit.compat.doctor.source import Finding, Source, is_ours, resolve
from crawlkit.middleware.hooks import ARGUMENTS

_HOOKS = (*ARGUMENTS, "from_crawler", "from_settings", "start_requests")


def examine(sources: list[Source]) -> Iterator[Finding]:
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
