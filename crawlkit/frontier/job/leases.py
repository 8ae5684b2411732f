"""Leases, and the output that waits for the next commit."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from crawlkit.frontier.codec import stored_url
from crawlkit.frontier.items import ItemContent
from crawlkit.frontier.job.dedupe import CONTENT_SEEN, POSITION_TAKEN, ReplayKeys, purpose_of
from crawlkit.frontier.job.failures import LostItems, StartLosses, add_loss
from crawlkit.frontier.stores.base import Batch, Entry, StoredRequest

if TYPE_CHECKING:
    from twisted.internet.defer import Deferred

    from crawlkit.core.outcomes import Loss
    from crawlkit.frontier.job.frontier import JobFrontier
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
    #: Set if the keys are from `ReplayKeys`, and not the duplicate filter's.
    group: bytes = b""


def group_name(request: Request) -> bytes:
    """What a callback's unfiltered requests are matched by, when it runs again."""
    return f"{request.method} {request.url} ".encode(errors="replace") + request.body


class JobLease:
    """The hold on a stored request, on one that cannot be stored, or on the spider's start.

    A stored request that runs for the first time, and ends before its output has left, commits
    with all of that output at once. In any other case the output carries keys against a replay.
    """

    __slots__ = (
        *(
            "_leases",
            "_replay_keys",
            "atomic",
            "children",
            "expired",
            "failure",
            "has_lost",
            "is_given_back",
            "is_replaced",
        ),
        *("items", "origin", "parents", "rank", "refcount", "replacement", "replayed", "request"),
        *("running", "slot", "stored"),
    )

    def __init__(
        self,
        leases: Leases,
        request: Any = None,
        stored: StoredRequest | None = None,
        origin: bytes = b"",
        replay_keys: ReplayKeys[Output] | None = None,
    ) -> None:
        self._leases = leases
        self._replay_keys = replay_keys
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
        self.refcount = 1
        self.children = 0  # Those that cannot be stored, and have not stopped.
        self.running = True
        #: The store has queued the request again, so this lease cannot finish it.
        self.expired = False
        #: It commits together with all its output, which then needs no replay keys.
        self.atomic = False
        self.items: list[bytes] = []
        self.replacement: Output | None = None
        #: The stored reason, with what the unstorable requests that hold this one lost.
        self.failure: str | None = None
        self.has_lost = self.is_given_back = False
        #: Another stored request stands for its page, as after a retry or a redirect.
        self.is_replaced = False

    @property
    def replay_keys(self) -> ReplayKeys[Output]:
        if self._replay_keys is None:
            identity = self.origin or (b"%d" % self.stored.id if self.stored else os.urandom(8))
            self._replay_keys = ReplayKeys(identity)
        return self._replay_keys

    def begin(self) -> None:
        if self.request is not None:  # A start may never end.
            self._leases.begun.add(self)

    def set_busy(self, is_busy: bool) -> None:
        (self._leases.begun.add if is_busy else self._leases.begun.discard)(self)

    def enqueue(self, request: Request) -> bool:
        return self._leases.frontier.enqueue(self, request, False)

    def hand_over(self, request: Request) -> bool:
        accepted = self._leases.frontier.enqueue(self, request, True)
        self.is_replaced = self.replacement is not None or not accepted
        if accepted:  # What earlier tries left out is now for the new request to bring.
            self._stop(is_whole=not self.replayed)
        return accepted

    def wait_for_room(self) -> Deferred[None] | None:
        return self._leases.frontier.wait_for_room()

    def keep(self, item: Any) -> bool:
        data = self._leases.frontier.pack_item(self, item)
        if data is None:
            return False
        if self.replayed and self._leases.lost_items.stored:
            self._leases.lost_items.delivered(self.replay_keys.identity, item)
        if self.request is None:  # A start may never end, and may bring other items next time.
            self._add_by_content(data)
        else:
            self.items.append(data)
        return True

    def lose(self, loss: Loss) -> None:
        self.has_lost = True
        for lease in self.parents or (self,):
            if lease.stored:
                lease.failure = add_loss(lease.failure, loss, stored_url(lease.stored.data))
            else:
                self._leases.start_losses.add(loss)

    def note_passed(self, item: Any, pipelines: Sequence[str]) -> None:
        self._leases.lost_items.add(self.replay_keys.identity, item, pipelines)

    def had_passed(self, item: Any, pipeline: str) -> bool:
        lost_items = self._leases.lost_items
        return self.replayed and lost_items.had_passed(self.replay_keys.identity, item, pipeline)

    def give_back(self) -> None:
        for lease in (self, *self.parents):
            lease.is_given_back = True
        self._stop(is_whole=False)

    def finish(self, loss: Loss | None) -> None:
        if self.running:
            if loss is not None:
                self.lose(loss)
            self._stop(is_whole=not self.has_lost)

    def _stop(self, is_whole: bool) -> None:
        self.running = False
        self._leases.running.discard(self)
        for parent in self.parents:
            parent.children -= 1
        for lease in (self, *self.parents):
            if not (lease.running or lease.children):
                self._leases.begun.discard(lease)
        if self.replayed or self.failure or self.refcount > 1 or not is_whole:
            self._leases.lost_items.end_try(self.replay_keys.identity, is_whole)
            if self.items:
                self._leases.stopped.append((self, is_whole))
                self._leases.on_change()
                return
        self.release()

    def add_items(self, is_whole: bool = True) -> None:
        """Send the items ahead of the lease's end."""
        items, self.items = self.items, []
        for data in items:
            if is_whole:
                self._leases.add(Output(self, data))
            else:  # It must not take the position of one that a later try will bring.
                self._add_by_content(data)

    def _add_by_content(self, data: bytes) -> None:
        key = self.replay_keys.item_key(self._leases.content.of_record(data))
        self._leases.add(Output(self, data, (key,)))

    def hold(self, causes: Iterable[JobLease]) -> None:
        """Keep open the leases whose replay would bring back this one, which cannot be stored.

        Those between are passed over, so a chain of any length keeps none of its pages.
        """
        self.parents = tuple({each: None for cause in causes for each in cause.parents or (cause,)})
        for parent in self.parents:
            parent.refcount += 1
            parent.children += 1

    def release(self) -> None:
        """Drop one reference. The lease ends with the last."""
        self.refcount -= 1
        if self.refcount:
            return
        if self.is_given_back:
            self._leases.on_change()  # It stays leased until the worker leaves the job.
        elif self.stored and not self.expired:
            self._leases.end(self)
        elif self is self._leases.start:
            self._leases.start_losses.start_ended()
        for parent in self.parents:
            parent.release()


class Leases:
    """A worker's leases and their uncommitted output, from which it fills each batch."""

    #: Called when there is more to send.
    on_change: Callable[[], None]

    def __init__(self, frontier: JobFrontier, trusted: bool) -> None:
        self.frontier = frontier
        self.content = ItemContent(trusted)
        self.start_losses = StartLosses()
        self.lost_items = LostItems(self.content)
        self.start: JobLease | None = None
        #: Whether an earlier run, whose start may have been another, stored the start's positions.
        self.start_may_differ = False
        self.outputs: list[Output] = []
        self.ended: list[JobLease] = []
        #: Leases whose items go ahead of their end, each with whether those are all of them.
        self.stopped: list[tuple[JobLease, bool]] = []
        #: The stored requests that this worker holds, by id.
        self.held: dict[int, JobLease] = {}
        #: The leases that the engine has, but for the start's.
        self.running: set[JobLease] = set()
        #: The leases whose callback is under way, or that wait for a child that cannot be stored.
        self.begun: set[JobLease] = set()
        self.sent: list[Output] = []
        self._sent_ends: list[JobLease] = []
        self._expired: dict[int, JobLease] = {}

    def add(self, output: Output) -> None:
        lease = output.lease
        if lease and lease.replayed and not output.keys:
            self._add_replay_keys(lease, output)
            lease.refcount += 1
        self.outputs.append(output)
        self.on_change()

    def end(self, lease: JobLease) -> None:
        self.ended.append(lease)
        self.on_change()

    def release_stopped(self) -> None:
        stopped, self.stopped = self.stopped, []
        for lease, is_whole in stopped:
            lease.add_items(is_whole)
            lease.release()

    def add_waiting_items(self) -> None:
        """Send the items of every callback that is over, though no lease may end yet."""
        self.release_stopped()
        for lease in self.ended:
            lease.add_items()

    def leave_unfinished(self) -> None:
        """Have the requests done again whose ends are not committed."""
        for lease in self.held.values():
            lease.expired = True
        self.ended, self.stopped = [], []

    def fill(self, batch: Batch, with_ends: bool) -> bool:
        """Move output into a batch. If `with_ends` and it all fits, add the ends and say so."""
        outputs, self.outputs = self.outputs[:BATCH_SIZE], self.outputs[BATCH_SIZE:]
        ended: list[JobLease] = []
        if is_whole := with_ends and not self.outputs:
            ended, self.ended = self.ended, []
        self._sent_ends = ended
        for lease in ended:
            self._commit_end(lease, batch)
        for output in outputs:
            if output.lease and not (output.keys or output.lease.atomic):
                self._add_replay_keys(output.lease, output)
        self.sent = outputs + [lease.replacement for lease in ended if lease.replacement]
        batch.entries = [Entry(each.data, each.keys, each.slot, each.rank) for each in self.sent]
        # These have no keys, so the store never refuses them.
        batch.entries += [Entry(data) for lease in ended for data in lease.items]
        return is_whole

    def handle_refusals(self, refused: dict[int, int]) -> tuple[list[Output], list[Output]]:
        """Return what the store refused of the last batch, and what of that is sent again."""
        sent, self.sent, resent = self.sent, [], []
        for index, seen in refused.items():
            output = sent[index]
            if seen == POSITION_TAKEN and len(output.keys) > 2 and self.start_may_differ:
                # It is a new start request, in the place of an old one.
                resent.append(replace(output, keys=output.keys[1:], lease=None))
            elif output.group and output.lease:
                seen &= POSITION_TAKEN | CONTENT_SEEN
                match = output.lease.replay_keys.rematch(output.group, output, output.keys[0], seen)
                if match and output.lease.replayed:
                    again, position = match
                    again.keys = (position, again.keys[1])
                    output.lease.refcount += 1
                    again.lease = output.lease
                    resent.append(again)
        for output in sent:
            if output.group and output.lease and output.lease.replayed:
                output.lease.release()
        self.outputs += resent
        return [sent[index] for index in refused], resent

    def expire(self, unstarted: list[JobLease]) -> None:
        """The store refused the last batch, having queued this worker's requests again.

        Their output is kept, since a spider or pipeline that remembers would not give it twice.
        Another worker may give it as well, so it is all treated as that of a replay.
        """
        dropped = set(unstarted)
        lost = [lease for lease in (*self._sent_ends, *self.held.values()) if lease not in dropped]
        first_runs = {lease for lease in lost if not lease.replayed}
        replacements = {lease.replacement for lease in self._sent_ends}
        self.outputs[:0] = [output for output in self.sent if output not in replacements]
        self.sent, self._sent_ends, self.ended, self.held = [], [], [], {}
        for lease in lost:
            assert lease.stored is not None
            self._expired[lease.stored.id] = lease
            lease.expired, lease.replayed, lease.atomic = True, True, False
        for output in self.outputs:
            if output.lease in first_runs:
                if not output.keys:
                    self._add_replay_keys(output.lease, output)
                output.lease.refcount += bool(output.group)
        for lease in lost:
            if not lease.refcount:
                lease.refcount = 1
                self.stopped.append((lease, True))

    def take_back(self, number: int) -> bool:
        """Go on with an expired lease on a request that has been leased again, if there is one."""
        lease = self._expired.pop(number, None)
        if lease is not None:
            self.held[number], lease.expired = lease, False
            if not (lease.refcount or lease.is_given_back):
                self.end(lease)
        return lease is not None

    def _commit_end(self, lease: JobLease, batch: Batch) -> None:
        assert lease.stored is not None
        del self.held[lease.stored.id]
        if lease.failure:
            batch.failed.append((lease.stored.id, lease.failure))
        else:
            batch.finished.append(lease.stored.id)
            batch.replaced += lease.is_replaced
            lease.atomic = not lease.replayed

    def _add_replay_keys(self, lease: JobLease, output: Output) -> None:
        replay_keys = lease.replay_keys
        output.group = replay_keys.group(group_name(output.request) if output.request else b"")
        content = output.data if output.request else self.content.of_record(output.data)
        output.keys = (
            replay_keys.position_key(output.group),
            replay_keys.content_key(output.group, content),
        )
        start_request = output.request if lease is self.start else None
        if start_request and (purpose := purpose_of(start_request, self.content)):
            output.keys += (replay_keys.content_key(output.group, purpose),)
