"""A parsed file, and what the doctor finds in one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from crawlkit.compat.doctor.absent import REMEDIES

NodeT = TypeVar("NodeT", bound=ast.AST)

_CATCHES_MISSING = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception"}


class Finding(NamedTuple):
    file: Path
    line: int
    #: False if the code runs, but not as it does under Scrapy.
    breaks: bool
    problem: str
    remedy: str


class Source:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._nodes = list(ast.walk(ast.parse(file.read_bytes(), str(file))))
        self._imported = {
            local: dotted
            for node in self._nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for local, dotted in _bindings(node)
        }

    def nodes(self, kind: type[NodeT]) -> Iterator[NodeT]:
        return (node for node in self._nodes if isinstance(node, kind))

    def dotted_name(self, node: ast.expr) -> str | None:
        """Return the full name of an imported name, or of an attribute of one."""
        if isinstance(node, ast.Attribute):
            owner = self.dotted_name(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._imported.get(node.id) if isinstance(node, ast.Name) else None

    def optional_nodes(self) -> set[ast.AST | None]:
        """Return the places where a missing name does no harm."""
        blocks: list[ast.AST] = []
        for attempt in self.nodes(ast.Try):
            if any(_catches_missing(handler.type) for handler in attempt.handlers):
                blocks += [*attempt.body, *attempt.handlers]
        for block in self.nodes(ast.With):
            context = block.items[0].context_expr
            if "suppress(" in ast.unparse(context) and _catches_missing(context):
                blocks += block.body
        for branch in self.nodes(ast.If):
            if "TYPE_CHECKING" in ast.unparse(branch.test):
                blocks += branch.body
        optional: set[ast.AST | None] = {node for block in blocks for node in ast.walk(block)}
        for mapping in self.nodes(ast.Dict):  # Disabling a missing component.
            for key, value in zip(mapping.keys, mapping.values, strict=True):
                if isinstance(value, ast.Constant) and value.value is None:
                    optional.add(key)
        return optional

    def breaks(self, node: ast.AST, problem: str, remedy: str) -> Finding:
        return Finding(self.file, getattr(node, "lineno", 1), True, problem, remedy)

    def differs(self, node: ast.AST, problem: str, remedy: str) -> Finding:
        return self.breaks(node, problem, remedy)._replace(breaks=False)


def _catches_missing(caught: ast.expr | None) -> bool:
    return caught is None or any(name in ast.unparse(caught) for name in _CATCHES_MISSING)


def _bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            top = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif not node.level:
            yield alias.asname or alias.name, f"{node.module}.{alias.name}"


def is_ours(dotted: str) -> bool:
    return dotted.partition(".")[0] in ("scrapy", "crawlkit")


def resolve(dotted: str) -> Any:
    """Return what a name of ours stands for, or raise LookupError with the part that is missing.

    It stops at the first object that is no module: only modules show all their names, and of a
    class, only the members in `absent` are known to be missing.
    """
    reached, *parts = dotted.split(".")
    found: Any = import_module(reached)
    for part in parts:
        if not isinstance(found, ModuleType):
            if f"{reached.partition('.')[2]}.{part}" in REMEDIES:
                raise LookupError(f"{reached}.{part}")
            break
        reached += f".{part}"
        try:
            found = getattr(found, part)
        except (AttributeError, ImportError) as error:
            lacking = isinstance(error, AttributeError) or is_ours(error.name or "")
            raise LookupError(reached if lacking else f"{reached} ({error})") from error
    return found
