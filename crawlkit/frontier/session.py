"""A worker's membership of a job: joining, waiting out a lost connection, and leaving."""

from __future__ import annotations

import logging
import math
import os
import secrets
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from twisted.internet.task import deferLater

from crawlkit.exceptions import SetupError
from crawlkit.frontier.link import ParentLink
from crawlkit.frontier.opening import call_store, off_reactor, open_job
from crawlkit.frontier.store import Batch, Reply, SessionLost, StoreBusy, StoreError

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

logger = logging.getLogger(__name__)

T = TypeVar("T")

BUSY_PAUSE = 0.001
BUSY_PATIENCE = 60.0
RECONNECT_PAUSE = 0.25
CLOSING_PATIENCE = 3.0


def worker_name() -> str:
    """A name that no other worker has had."""
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"


class Session:
    """Makes a store's blocking calls without holding the reactor. The constructor blocks."""

    def __init__(self, crawler: Crawler, spider: str) -> None:
        settings = crawler.settings
        lease = settings.getfloat("FRONTIER_LEASE")
        if not 0 < lease < math.inf:
            raise SetupError(f"FRONTIER_LEASE must be a positive number of seconds, not {lease}")
        self._give_up_at = math.inf
        self._reactor = crawler.reactor
        self._link = ParentLink(crawler) if settings["FRONTIER_WORKER"] else None
        self._name = self._link.name if self._link else worker_name()
        self.store, self._close = open_job(settings, spider, is_first=self._link is None)
        #: Whether other workers may be on the same job.
        self.is_shared = self._link is not None or not self.store.local
        # On one machine a death is known for certain, from the folder's lock or by the parent.
        self._lease = math.inf if self.store.local else lease
        try:
            self.status = self.store.status()
            self.store.join(self._name, self._lease)
        except (SessionLost, StoreBusy, StoreError) as error:
            self._close()
            raise StoreError(f"Cannot join {self.store.label}: {error}") from None

    def begin(self, was_finished: bool, reruns: bool) -> bool:
        """Say how far the job had come, and return whether it was over before this run."""
        status, link = self.status, self._link
        left = status.queued + status.leased
        # A worker that is slow to start may find a job that the others have just finished.
        ended = link.ended_before if link else status.ended
        is_over = was_finished and not left and status.ended == ended
        if not (link and link.number):
            self._announce(is_over, reruns, left, ended)
        return is_over

    def _announce(self, is_over: bool, reruns: bool, left: int, ended: int) -> None:
        status, label = self.status, self.store.label
        if is_over and reruns:
            logger.info("Running the start again, as %s had finished", label)
        elif is_over:
            logger.warning(
                "Nothing to resume: %s is already finished (%d requests done, %d failed, %d "
                "items). Only start requests that are new to it will be crawled. To look for "
                "new pages from the start, set FRONTIER_RERUN_START; to crawl everything again, "
                "start a new job.",
                *(label, status.done, status.failed, status.items),
            )
        elif ended or (left and not self._link):
            logger.info("Resuming %s: %d requests left, %d done", label, left, status.done)

    def limit_waiting(self) -> None:
        """The crawl is closing, so a lost connection is waited for only briefly."""
        self._give_up_at = self._reactor.seconds() + CLOSING_PATIENCE

    async def closing(self, reason: str) -> None:
        """Under `--workers`, the one with the feeds waits here for the others' last commits."""
        if self._link:
            await self._link.closing(reason)

    async def exchange(self, batch: Batch) -> Reply | None:
        """The store's reply; None if the worker lost its leases and has joined anew."""
        try:
            return await self._call(self.store.exchange, self._name, batch)
        except SessionLost as error:
            logger.warning("Lost touch with %s (%s). The crawl pauses.", self.store.label, error)
        while True:
            try:
                await self._call(self.store.leave, self._name)
                self._name = worker_name()
                await self._call(self.store.join, self._name, self._lease)
            except SessionLost as error:
                if self._reactor.seconds() > self._give_up_at:
                    raise StoreError(
                        f"Cannot reach {self.store.label} ({error}). What this worker had not "
                        "committed will be done again."
                    ) from None
                await deferLater(self._reactor, RECONNECT_PAUSE)
            else:
                logger.warning("Joined %s again. The crawl goes on.", self.store.label)
                return None

    async def close(self, linger: float) -> None:
        """Give back every lease if the store can be reached, and let go of it."""
        try:
            await self._call(self.store.leave, self._name, False, linger)
        except (SessionLost, StoreError) as error:
            logger.debug("The leases are left to run out: %s", error)
        finally:
            await off_reactor(self._reactor, self._close)
        if self._link:
            self._link.send_stats()

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        give_up = self._reactor.seconds() + BUSY_PATIENCE
        while True:
            try:
                return await call_store(self._reactor, self.store, function, *args)
            except StoreBusy as error:
                if self._reactor.seconds() > give_up:
                    raise StoreError(str(error)) from None
            await deferLater(self._reactor, BUSY_PAUSE)
