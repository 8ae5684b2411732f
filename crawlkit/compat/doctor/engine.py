"""Find code that reaches into parts of Scrapy's engine that crawlkit's does not have."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from crawlkit.compat.doctor.source import Finding, Source, is_ours
from crawlkit.testing import run_crawl
from crawlkit.utils.spider import DefaultSpider


def examine(sources: list[Source]) -> Iterator[Finding]:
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
