"""Refuse a pipeline that would write the same file in each of `--workers`.

Two looks cover for each other. Reading the source finds a file that is written late, before any
request is sent. Watching what is opened finds one whichever library opens it.
"""

from __future__ import annotations

import ast
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

from crawlkit.core.engine import State
from crawlkit.exceptions import SetupError
from crawlkit.utils.conf import build_component_list
from crawlkit.utils.misc import load_setting

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.settings import BaseSettings

#: Methods that run once in each worker, and so cannot be writing a file for each item.
_ONCE = re.compile(r"__init__|from_crawler|from_settings|(open|close)_spider|spider_(open|clos)ed")
_WRITING_MODE = re.compile(r"[wax][bt+]{0,2}(:\w+)?")
_WRITERS = ("write_text", "write_bytes", "to_csv", "to_excel", "to_json", "to_parquet", "to_pickle")
#: What these write on a pipeline's behalf is not its output.
_NOT_OUTPUT = ("crawlkit", "importlib", "logging", "tempfile", "filelock")


def refuse_file_writers(settings: BaseSettings) -> None:
    """Raise if a pipeline's source writes a file as it opens or closes, or keeps one open."""
    for pipeline in _own_pipelines(settings):
        for cls in filter(_is_own, pipeline.__mro__):
            with suppress(OSError, TypeError, SyntaxError):  # It has no source to read.
                source = textwrap.dedent(inspect.getsource(cls))
                if "getpid" not in source and (method := next(_writing(ast.parse(source)), None)):
                    raise _refusal(pipeline, f"a file in {method}")


def watch_file_writers(crawler: Crawler) -> None:
    """In a worker, stop a pipeline from opening a file to write while the crawl opens or closes."""
    pipelines = tuple(_own_pipelines(crawler.settings))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        if not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if crawler.engine is not None and crawler.engine.state in (State.OPEN, State.DRAINING):
            return
        path = os.fsdecode(arguments[0])
        if str(os.getpid()) in path or (os.path.exists(path) and not os.path.isfile(path)):
            return
        if pipeline := _caller_among(pipelines, sys._getframe(1)):
            error = _refusal(pipeline, path)
            crawler.failures.append(str(error))  # The pipeline may catch it.
            raise error

    if pipelines:
        sys.addaudithook(audit)


def _refusal(pipeline: type, what: str) -> SetupError:
    return SetupError(
        f"{pipeline.__name__} writes {what}, which all of --workers would do at once. Use a feed "
        "(-o), or leave out --workers, or if that is safe set `safe_with_workers = True` on it."
    )


def _own_pipelines(settings: BaseSettings) -> Iterator[type]:
    for name in build_component_list(settings.getwithbase("ITEM_PIPELINES")):
        cls = load_setting(name, "ITEM_PIPELINES")
        if isinstance(cls, type) and _is_own(cls) and not getattr(cls, "safe_with_workers", False):
            yield cls


def _is_own(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("crawlkit", "builtins")


def _writing(tree: ast.AST) -> Iterator[str]:
    for method in ast.walk(tree):
        if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes = list(ast.walk(method))
            closed_at_once = [node.context_expr for node in nodes if isinstance(node, ast.withitem)]
            for call in (node for node in nodes if isinstance(node, ast.Call)):
                name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
                opens = name == "open" and _has_writing_mode(call)
                if _ONCE.match(method.name):
                    writes = opens or (name in _WRITERS and bool(call.args))
                elif opens and _rewrites_one_file(call):
                    writes = True
                else:
                    writes = opens and call not in closed_at_once and _outlives(call, nodes)
                if writes:
                    yield method.name


def _has_writing_mode(call: ast.Call) -> bool:
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    texts = (each.value for each in given if isinstance(each, ast.Constant))
    return any(isinstance(text, str) and _WRITING_MODE.fullmatch(text) for text in texts)


def _rewrites_one_file(call: ast.Call) -> bool:
    name, mode, *_ = (*(getattr(each, "value", None) for each in call.args), None, None)
    return isinstance(name, str) and isinstance(mode, str) and mode.startswith("w")


def _outlives(call: ast.Call, nodes: list[ast.AST]) -> bool:
    """Whether the method leaves open the file that `call` opens."""
    is_used_once = any(isinstance(node, ast.Attribute) and node.value is call for node in nodes)
    return not (is_used_once or any(getattr(node, "attr", None) == "close" for node in nodes))


def _caller_among(pipelines: tuple[type, ...], frame: FrameType | None) -> type | None:
    """The pipeline whose own code has led to `frame`."""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in _NOT_OUTPUT:
            return None
        code = frame.f_code
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if issubclass(cls := owner if isinstance(owner, type) else type(owner), pipelines):
            return cls
        frame = frame.f_back
    return None
