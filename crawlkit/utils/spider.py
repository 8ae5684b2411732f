"""Find spider classes, and read what their callbacks return."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from crawlkit.basespider import Spider
from crawlkit.utils.defer import deferred_from_coro, ensure_awaitable
from crawlkit.utils.misc import arg_to_iter

if TYPE_CHECKING:
    from crawlkit.http import Request
    from crawlkit.spiderloader import SpiderLoaderProtocol

logger = logging.getLogger(__name__)


class DefaultSpider(Spider):
    """The spider of a command that fetches a URL which no spider handles."""

    name = "default"


def iterate_spider_output(result: Any) -> Any:
    """Return a callback's result as an iterable, or a Deferred of one for a coroutine."""
    if inspect.iscoroutine(result):
        return deferred_from_coro(result).addCallback(iterate_spider_output)
    return result if inspect.isasyncgen(result) else arg_to_iter(result)


def iter_spider_classes(module: ModuleType) -> Iterator[type[Spider]]:
    """Yield the spiders that `module` defines and names."""
    for value in list(vars(module).values()):
        is_spider = inspect.isclass(value) and Spider in value.__mro__
        if is_spider and value.__module__ == module.__name__ and getattr(value, "name", None):
            yield value


def spidercls_for_request(
    spider_loader: SpiderLoaderProtocol,
    request: Request,
    default_spidercls: type[Spider] | None = None,
    log_none: bool = False,
    log_multiple: bool = False,
) -> type[Spider] | None:
    """Return the one spider that handles `request`, or else `default_spidercls`."""
    names = spider_loader.find_by_request(request)
    if len(names) == 1:
        return spider_loader.load(names[0])
    if names and log_multiple:
        logger.error("More than one spider can handle %s: %s", request, ", ".join(names))
    if not names and log_none:
        logger.error("Unable to find spider that handles %s", request)
    return default_spidercls


def with_output(result: Any, use: Callable[[list[Any]], Any]) -> Any:
    """Give `use` a list of all that a callback produced, and return what it returns.

    If the callback has to wait, the return value is a coroutine.
    """
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        return _with_awaited_output(result, use)
    return use(list(arg_to_iter(result)))


async def _with_awaited_output(result: Any, use: Callable[[list[Any]], Any]) -> Any:
    while inspect.isawaitable(result):
        result = await ensure_awaitable(result)
    if inspect.isasyncgen(result):
        result = [output async for output in result]
    return use(list(arg_to_iter(result)))
