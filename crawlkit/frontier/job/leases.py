"""Leases, and the output that waits for the next commit."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from crawlkit.frontier.job.dedupe import Marker
from crawlkit.frontier.stores.base import KEY_SIZE, Batch, Entry, Stored

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred
    from twisted.python.failure import Failure

    from crawlkit.http import Request

#: Bounds the time for which one exchange holds the reactor.
BATCH_SIZE = 600


@dataclass(slots=True, eq=False)
class Output:
    """A request or an item on its way to the store."""

    lease: JobLease | None
    data: bytes
    keys: tuple[bytes, ...] = ()
    request: Request | None = None
    slot: str | None = None
    rank: bytes = b""
    #: Set if the keys are a place and a content (see `replay`), and not the duplicate filter's.
    family: bytes = b""


class Desk(Protocol):
    """What a lease needs from its frontier."""

    def offer(self, lease: JobLease, request: Request, handing_over: bool) -> bool:
        """Pass a request through the scheduler, as the output of a lease."""

    def wait_for_room(self) -> Deferred[None] | None:
        """If far too much output is unsent, a Deferred that fires when it has left."""

    def pack_item(self, item: Any) -> bytes | None:
        """The stored form of an item; None, once reported, if it has none."""


def family_name(request: Request) -> bytes:
    """What a callback's unfiltered requests are matched by, when it runs again."""
    return f"{request.method} {request.url} ".encode(errors="replace") + request.body


class JobLease:
    """The hold on a stored request, on one that cannot be stored, or on the spider's start.

    A stored request that runs for the first time, and ends before its output has left, commits
    with all of that output at once. In any other case the output carries keys against a replay.
    """

    __slots__ = (
        *("_marker", "_outbox", "atomic", "failure", "holds", "items", "origin", "parents"),
        *("rank", "replayed", "request", "running", "slot", "stored", "successor", "void"),
    )

    def __init__(
        self,
        outbox: Outbox,
        request: Any = None,
        stored: Stored | None = None,
        origin: bytes = b"",
        marker: Marker[Output] | None = None,
    ) -> None:
        self._outbox = outbox
        self._marker = marker
        self.request = request
        self.slot = ""
        self.rank = b""
        self.stored = stored
        #: The identity of a replayed request that this one replaced, such as by a retry.
        self.origin = origin
        self.replayed = stored is None or bool(stored.replayed or origin)
        #: Leases that cannot end before this one, which only their replay would bring back.
        self.parents: tuple[JobLease, ...] = ()
        #: The engine, each child that cannot be stored, and each output that may come back.
        self.holds = 1
        self.running = True
        self.void = False
        self.atomic = False
        self.items: list[bytes] = []
        self.successor: Output | None = None
        self.failure: str | None = None

    @property
    def marker(self) -> Marker[Output]:
        if self._marker is None:
            identity = self.origin or (b"%d" % self.stored.id if self.stored else os.urandom(8))
            self._marker = Marker(identity)
        return self._marker

    def enqueue(self, request: Request) -> bool:
        return self.void or self._outbox.desk.offer(self, request, False)

    def hand_over(self, request: Request) -> bool:
        accepted = self.void or self._outbox.desk.offer(self, request, True)
        if accepted:
            self.finish(None)
        return accepted

    def wait_for_room(self) -> Deferred[None] | None:
        return None if self.void else self._outbox.desk.wait_for_room()

    def keep(self, item: Any) -> None:
        data = self._outbox.desk.pack_item(item)
        if data is None:
            self.failure = "An item could not be stored"
        elif self.request is None:  # A start may never end.
            self._outbox.add(Output(self, data))
        else:
            self.items.append(data)

    def finish(self, failure: Failure | None) -> None:
        if not self.running:
            return
        self.running = False
        self._outbox.running.discard(self)
        if failure is not None:
            self.failure = f"{type(failure.value).__name__}: {failure.getErrorMessage()}"
        if self.replayed or self.failure or self.holds > 1:
            for data in self.items:
                # After a failure the items may be an errback's, and must not take the places
                # of those that a later success will bring.
                keys = (self.marker.content_key(self.marker.family(b""), data),) if failure else ()
                self._outbox.add(Output(self, data, keys))
            self.items = []
        self.release()

    def release(self) -> None:
        """Drop one hold. The lease ends with the last."""
        if self.holds > 1:
            self.holds -= 1
            return
        pending = [self]
        while pending:  # A chain of requests that cannot be stored may be any length.
            lease = pending.pop()
            lease.holds -= 1
            if lease.holds:
                continue
            if lease.stored and not lease.void:
                self._outbox.end(lease)
            for parent in lease.parents:
                parent.failure = parent.failure or lease.failure
                pending.append(parent)


class Outbox:
    """Collects output and ended leases, makes batches of them, and hears the store's verdicts."""

    #: Called when there is more to send.
    on_change: Callable[[], None]

    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self.outputs: list[Output] = []
        self.ended: list[JobLease] = []
        #: The stored requests that this worker holds, by id.
        self.held: dict[int, JobLease] = {}
        #: The leases that the engine has, but for the start's.
        self.running: set[JobLease] = set()
        self.sent: list[Output] = []

    def add(self, output: Output) -> None:
        lease = output.lease
        if lease is None:
            # A key of its own, so that it can be sent again over a new connection.
            output.keys = output.keys or (os.urandom(KEY_SIZE),)
        elif lease.void:
            return
        elif lease.replayed and not output.keys:
            self._mark(lease, output)
            lease.holds += 1
        self.outputs.append(output)
        self.on_change()

    def end(self, lease: JobLease) -> None:
        self.ended.append(lease)
        self.on_change()

    def fill(self, batch: Batch, with_ends: bool) -> None:
        """Move output into a batch, and if `with_ends` and it all fits, the ended leases too."""
        outputs, self.outputs = self.outputs[:BATCH_SIZE], self.outputs[BATCH_SIZE:]
        ended: list[JobLease] = []
        if with_ends and not self.outputs:
            ended, self.ended = self.ended, []
        for lease in ended:
            self._close(lease, batch)
        for output in outputs:
            if output.lease and not (output.keys or output.lease.atomic):
                self._mark(output.lease, output)
        self.sent = outputs + [lease.successor for lease in ended if lease.successor]
        batch.entries = [Entry(each.data, each.keys, each.slot, each.rank) for each in self.sent]
        # These have no keys, so no verdict comes for them.
        batch.entries += [Entry(data) for lease in ended for data in lease.items]

    def answered(self, refused: dict[int, int]) -> tuple[list[Output], list[Output]]:
        """Take the verdict on the last batch. Return what was refused, and what is sent again."""
        sent, self.sent, resent = self.sent, [], []
        for index, seen in refused.items():
            output = sent[index]
            if output.family and output.lease:
                match = output.lease.marker.rematch(output.family, output, output.keys[0], seen)
                if match and output.lease.replayed:
                    again, place = match
                    again.keys = (place, again.keys[1])
                    output.lease.holds += 1
                    again.lease = output.lease
                    resent.append(again)
        for output in sent:
            if output.family and output.lease and output.lease.replayed:
                output.lease.release()
        self.outputs += resent
        return [sent[index] for index in refused], resent

    def disown(self) -> None:
        """The store has queued this worker's requests again: drop what came of them."""
        for lease in self.held.values():
            lease.void = True
        unsure = self.sent + self.outputs
        self.outputs = [each for each in unsure if not (each.lease and each.lease.stored)]
        self.sent, self.ended, self.held = [], [], {}

    def _close(self, lease: JobLease, batch: Batch) -> None:
        assert lease.stored is not None
        del self.held[lease.stored.id]
        if lease.failure:
            reason = lease.failure[:500].encode(errors="replace").decode()
            batch.failed.append((lease.stored.id, reason))
        else:
            batch.finished.append(lease.stored.id)
            lease.atomic = not lease.replayed

    def _mark(self, lease: JobLease, output: Output) -> None:
        marker = lease.marker
        output.family = marker.family(family_name(output.request) if output.request else b"")
        output.keys = (
            marker.place_key(output.family),
            marker.content_key(output.family, output.data),
        )
