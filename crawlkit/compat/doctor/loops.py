"""Find spiders and components that run an asyncio loop of their own."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from crawlkit.compat.doctor.source import Finding, Source, is_ours
from crawlkit.compat.doctor.values import settings_in
from crawlkit.middleware.hooks import ARGUMENTS

_RUNS_A_LOOP = ("asyncio.run", ".run_until_complete", ".sync_playwright")


def examine(sources: list[Source]) -> Iterator[Finding]:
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
