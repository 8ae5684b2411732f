"""The chain of item pipelines."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from crawlkit.core.output import is_item
from crawlkit.middleware import MiddlewareManager
from crawlkit.middleware.hooks import Hook
from crawlkit.utils.defer import gather, maybe_deferred_to_future


class Followed(NamedTuple):
    """What a pipeline's Deferred gives to see the item again, once the later ones have had it."""

    item: Any
    #: Is given what the last pipeline returned, and is then treated as a `process_item`.
    afterwards: Callable[[Any], Any]


class ItemPipelineManager(MiddlewareManager):
    """Passes each item through `process_item` in ascending order."""

    component_name = "item pipeline"
    setting = "ITEM_PIPELINES"
    ascending = ("open_spider", "process_item")
    descending = ("close_spider",)

    def __init__(self, *middlewares: Any, crawler: Any = None) -> None:
        super().__init__(*middlewares, crawler=crawler)
        self._steps = self.hooks["process_item"]
        self._never_opened: list[Any] = []
        #: The index of the pipeline that last raised, and the item as it was given to it.
        self.stopped_at: tuple[int, Any] = (0, None)

    @cached_property
    def versions(self) -> list[str]:
        """A name for each pipeline's `process_item`, which changes with its class's source."""
        return [_version(type(step.owner)) for step in self._steps]

    def pass_item(self, item: Any, spider: Any, start: int = 0) -> Any:
        """The processed item, or a Deferred of it if a pipeline has to wait. May raise."""
        if not self._steps:
            return item
        for index in range(start, len(self._steps)):
            try:
                result = self._steps[index].call(item, spider)
            except BaseException:
                self.stopped_at = index, item
                raise
            if result is not item:
                result = self.as_deferred(result)
                if isinstance(result, Deferred):
                    return result.addCallbacks(
                        self._resume, self._stop, (spider, index), errbackArgs=(index, item)
                    )
                item = self._checked(result, index)
        return item

    def _resume(self, item: Any, spider: Any, index: int) -> Any:
        if type(item) is Followed:
            passed = maybeDeferred(self.pass_item, item.item, spider, index + 1)
            return passed.addCallback(self._follow, item.afterwards)
        return self.pass_item(self._checked(item, index), spider, index + 1)

    def _follow(self, item: Any, afterwards: Callable[[Any], Any]) -> Deferred[Any]:
        # A job that overrules a drop goes on after the step named here, and so repeats none.
        return maybeDeferred(afterwards, item).addErrback(self._stop, len(self._steps) - 1, item)

    def _stop(self, failure: Failure, index: int, item: Any) -> Failure:
        self.stopped_at = index, item
        return failure

    def _checked(self, result: Any, index: int) -> Any:
        """What is no item goes on all the same, since many a last pipeline returns nothing."""
        if not is_item(result):
            self.warn_once(
                self._steps[index],
                f"returned {'None' if result is None else type(result).__name__}, so later "
                "pipelines and the feeds get no item. It must return the item or raise DropItem.",
            )
        return result

    def process_item(self, item: Any, spider: Any = None) -> Deferred[Any]:
        return maybeDeferred(self.pass_item, item, self._spider(spider))

    def open_spider(self, spider: Any = None) -> Deferred[Any]:
        def note(failure: Any, hook: Hook) -> Any:
            self._never_opened.append(hook.owner)
            return failure

        hooks = self.hooks["open_spider"]
        return gather(self._call(hook, spider).addErrback(note, hook) for hook in hooks)

    def close_spider(self, spider: Any = None) -> Deferred[Any]:
        return gather(
            self._call(hook, spider)
            for hook in self.hooks["close_spider"]
            if all(hook.owner is not failed for failed in self._never_opened)
        )

    def _call(self, hook: Hook, spider: Any) -> Deferred[Any]:
        return maybeDeferred(lambda: self.as_deferred(hook.call(self._spider(spider))))

    async def process_item_async(self, item: Any) -> Any:
        return await maybe_deferred_to_future(ItemPipelineManager.process_item(self, item))

    async def open_spider_async(self) -> None:
        await maybe_deferred_to_future(ItemPipelineManager.open_spider(self))

    async def close_spider_async(self) -> None:
        await maybe_deferred_to_future(ItemPipelineManager.close_spider(self))


def _version(cls: type) -> str:
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError, SyntaxError):
        source = ""
    return f"{cls.__qualname__} {crc32(source.encode()):x}"
