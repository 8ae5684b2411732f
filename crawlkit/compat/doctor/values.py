"""Find settings, URLs and headers that crawlkit treats differently."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crawlkit.compat.doctor.source import Finding, Source, is_ours
from crawlkit.settings import Settings, nearest_setting
from crawlkit.utils.misc import load_object

_DEFAULTS = Settings()
_CREDENTIAL_WORDS = _DEFAULTS.getlist("REDIRECT_CREDENTIAL_HEADERS")

# The beginnings of the names of settings that nothing reads, and why.
_IGNORED = {
    "DOWNLOADER_HTTPCLIENTFACTORY": "crawlkit has its own HTTP client",
    "HTTP2_": "crawlkit's HTTP/2 has its own limits, and takes frames of up to 1 MiB",
    "HTTPX_": "crawlkit has its own HTTP client",
    "LOG_COLOR": "crawlkit does not colour its log",
    "LOG_VERSIONS": "`crawlkit version -v` lists the versions",
    "MEMDEBUG_NOTIFY": "crawlkit mails no memory report",
    "REMOTE_CONTROL_": "crawlkit listens on no port",
    "TELNETCONSOLE_": "crawlkit listens on no port",
    "TWISTED_REACTOR_ENABLED": "crawlkit runs with or without an installed reactor",
    "WARN_ON_GENERATOR_RETURN_VALUE": "output that a generator returns always counts as lost",
}
# Settings of crawlkit's whose names Scrapy projects also use for their own.
_TAKEN = {
    "PROXIES": "sends each request that has no proxy through one of these URLs",
    "USER_AGENTS": "uses these in turn in place of USER_AGENT",
}
_PATH_IS_THE_VALUE = ("DOWNLOAD_HANDLERS", "FEED_EXPORTERS", "FEED_STORAGES")


def examine(sources: list[Source]) -> Iterator[Finding]:
    modules = [source for source in sources if _is_settings_module(source)]
    in_project = not modules or any(_has_cookies(module, True) for module in modules)
    for source in sources:
        yield from _examine_file(source, _has_cookies(source, in_project))


def _is_settings_module(source: Source) -> bool:
    return any(name == "SPIDER_MODULES" for _, name, _ in settings_in(source))


def _has_cookies(source: Source, default: bool) -> bool:
    given = [_literal(value) for _, name, value in settings_in(source) if name == "COOKIES_ENABLED"]
    return any(value not in (False, "False", "false", "0") for value in given or [default])


def _examine_file(source: Source, has_cookies: bool) -> Iterator[Finding]:
    is_settings_module = _is_settings_module(source)
    for node, name, value in settings_in(source):
        yield from _examine_setting(source, node, name, value)
        if name in _TAKEN and (is_settings_module or isinstance(node, ast.Constant)):
            problem = f"crawlkit reads {name} too, and {_TAKEN[name]}."
            yield source.differs(node, problem, "If it is only for your own code, rename it.")
    for constant in source.nodes(ast.Constant):
        if isinstance(constant.value, str) and constant.value.startswith("gs://"):
            problem = "crawlkit reaches gs:// through gcsfs, not google-cloud-storage."
            yield source.differs(constant, problem, "pip install fsspec gcsfs")
    for key, name, _ in _entries(source):
        yield from _examine_header(source, key, name, has_cookies)


def _entries(source: Source) -> Iterator[tuple[ast.AST, str, ast.expr]]:
    """Yield the string keys of dicts, with their values."""
    for mapping in source.nodes(ast.Dict):
        for key, value in zip(mapping.keys, mapping.values, strict=True):
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                yield key, key.value, value


def settings_in(source: Source) -> Iterator[tuple[ast.AST, str, ast.expr]]:
    """Yield what may be a setting: an upper-case variable or dict key."""
    for assignment in source.nodes(ast.Assign):
        for target in assignment.targets:
            if isinstance(target, ast.Name) and target.id.isupper():
                yield target, target.id, assignment.value
    yield from (entry for entry in _entries(source) if entry[1].isupper())


def _examine_setting(
    source: Source, node: ast.AST, name: str, value: ast.expr
) -> Iterator[Finding]:
    literal = _literal(value)
    for start, reason in _IGNORED.items():
        if name.startswith(start) and literal is not False:
            yield source.differs(node, f"{name} has no effect: {reason}.", "Remove it.")
            return
    if name not in _DEFAULTS:
        if name.isupper() and (near := nearest_setting(name)):
            yield source.differs(node, f"{name} is not a setting.", f"Did you mean {near}?")
    elif f"{name}_BASE" in _DEFAULTS or name == "ADDONS":
        yield from _examine_components(source, name, value)
    elif name == "JOBDIR" and isinstance(literal, str) and Path(literal, "requests.queue").exists():
        problem = f"Scrapy wrote the job in {literal}, and crawlkit cannot resume it."
        yield source.breaks(node, problem, "Finish it with Scrapy, or choose another JOBDIR.")
    elif name == "ROBOTSTXT_OBEY" and literal is True:
        problem = "crawlkit also obeys a Crawl-delay in robots.txt, which can slow the crawl."
        yield source.differs(node, problem, "ROBOTSTXT_MAX_CRAWL_DELAY = 0 ignores it.")
    elif name == "HTTPCACHE_POLICY" and "RFC2616Policy" in ast.unparse(value):
        problem = "crawlkit's RFC2616Policy obeys Vary, so fewer requests may hit the cache."
        yield source.differs(node, problem, "HTTPCACHE_OBEY_VARY = False ignores it.")


def _examine_components(source: Source, name: str, value: ast.expr) -> Iterator[Finding]:
    """Import the project's and plugins' components, as the crawl will."""
    if not isinstance(value, ast.Dict):
        return
    for key, order in zip(value.keys, value.values, strict=True):
        path = _literal(order if name in _PATH_IS_THE_VALUE else key)
        if not isinstance(path, str) or is_ours(path) or _literal(order) is None:
            continue
        try:
            load_object(path)
        except Exception as error:
            remedy = "Install its package, correct the path, or fix what it imports."
            yield source.breaks(order, f"{path} does not load: {error}.", remedy)


def _examine_header(
    source: Source, node: ast.AST, name: str, has_cookies: bool
) -> Iterator[Finding]:
    if name == "Cookie" and has_cookies:
        problem = "crawlkit sends a Cookie header, where Scrapy drops it while cookies are enabled."
        yield source.differs(node, problem, "COOKIES_MERGE_HEADER = False drops it.")
    elif name.lower().startswith("x-") and any(word in name.lower() for word in _CREDENTIAL_WORDS):
        problem = f"crawlkit drops {name} when a redirect leads to another origin."
        yield source.differs(
            node, problem, "If that origin needs it, see REDIRECT_CREDENTIAL_HEADERS."
        )


def _literal(node: ast.expr | None) -> Any:
    """Return the value of a constant, or ... for anything else."""
    return node.value if isinstance(node, ast.Constant) else ...
