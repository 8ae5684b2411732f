"""The interface of a job's store: one transaction, `exchange`, and a few calls around it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from crawlkit.exceptions import SetupError

if TYPE_CHECKING:
    from pathlib import Path

    from crawlkit.settings import BaseSettings

#: The version of everything a job stores: tables, Redis keys, requests, items and values.
FORMAT = 1

KEY_SIZE = 16

#: So many claims take a whole slot, whatever its limit.
WHOLE_SLOT = 1_000_000

#: A request held by so many crashed workers is a suspect. From then on a crash counts against
#: it only if the worker had named it in `Batch.suspect`.
SUSPECT_AT = 2


class StoreError(SetupError):
    """The store cannot be used; the message says why."""


class StoreBusy(Exception):
    """Another process is writing. Nothing was done, and the call may be repeated."""


class SessionLost(Exception):
    """The worker's leases ran out, and its batch was not committed. It must `join` again."""


class StoreDown(SessionLost):
    """The store cannot be reached, or takes no writes for now. The call may have taken effect.

    It is safe to repeat: the same batch, sent again, commits once and gets the same reply.
    """


class LookupKey(bytes):
    """An entry's key that is looked for and not added. For a store that cannot tell `has_seen`."""


class Entry(NamedTuple):
    """A request or an item. It is stored only if the seen set has none of its keys."""

    data: bytes
    keys: tuple[bytes, ...] = ()
    slot: str | None = None  # None for an item.
    rank: bytes = b""  # KEY_SIZE bytes. The lowest leaves first.


class StoredRequest(NamedTuple):
    """A leased request."""

    id: int
    rank: bytes
    data: bytes
    replayed: bool  # It was leased before, so some of its output may be stored.
    crashes: int


@dataclass
class LeaseQuery:
    """What a worker would like to lease.

    The total is split evenly among the slots with the best requests that can give any.
    """

    total: int = 0
    per_slot: int = 1
    overrides: dict[str, int] = field(default_factory=dict)  # Exceptions to `per_slot`.
    slots: int = 1_000  # The most slots to split it among.
    #: If set, the most claims that all workers together may hold in a slot.
    limit: int = 0
    limits: dict[str, int] = field(default_factory=dict)  # Exceptions to `limit`.


@dataclass
class Batch:
    """Everything a worker has to tell the store. It commits whole or not at all."""

    entries: list[Entry] = field(default_factory=list)
    finished: list[int] = field(default_factory=list)
    #: How many of `finished` were retried or redirected, and so are no pages.
    replaced: int = 0
    failed: list[tuple[int, str]] = field(default_factory=list)
    released: list[int] = field(default_factory=list)
    values: dict[str, bytes] = field(default_factory=dict)
    notes: dict[str, bytes] = field(default_factory=dict)
    #: All the slot claims that the worker now holds. Leasing from a slot adds a claim for each
    #: request, or the whole slot if nobody had a claim there.
    claims: dict[str, int] = field(default_factory=dict)
    suspect: int = 0
    version: int = 0  # Of the last reply, so that only newer values are sent.
    query: LeaseQuery = field(default_factory=LeaseQuery)


class Reply(NamedTuple):
    """The store's answer to a batch."""

    refused: dict[int, int]  # An entry's index, and a bit for each of its keys that was seen.
    leased: list[StoredRequest]
    values: dict[str, bytes]
    version: int
    queued: int
    unfinished: int  # Queued, or leased to any worker.
    last_id: int


class Status(NamedTuple):
    """How far a job has come. A request is done once, whatever its retries and redirects."""

    queued: int
    leased: int
    done: int
    failed: int
    items: int
    workers: int

    @property
    def ended(self) -> int:
        return self.done + self.failed


Choice = Callable[[str], bool]


def any_reason(reason: str) -> bool:
    return True


class Store(ABC):
    """A job's queue, seen set, item log and named values. Calls block, and raise `StoreError`."""

    job_id: str
    #: Where the job is, for messages. It holds no password.
    label: str
    #: Whether the store is a local file: only its owner writes it, and calls wait for no network.
    local: bool
    #: The job folder, if the store has one.
    folder: Path | None = None

    @abstractmethod
    def __init__(self, settings: BaseSettings, spider: str | None, create: bool = False) -> None:
        """Open the spider's job where the settings say. A store may know its own spider."""

    @classmethod
    def start_run(cls, settings: BaseSettings, spider: str) -> Store:
        """Open the job for the first process of a run, and create it if it is new."""
        return cls(settings, spider, create=True)

    @abstractmethod
    def join(self, worker: str, lease: float) -> None:
        """Admit a worker. It counts as crashed after `lease` seconds with no sign of life."""

    @abstractmethod
    def exchange(self, worker: str, batch: Batch) -> Reply:
        """Commit a batch, queue what crashed workers held, and lease more requests."""

    @abstractmethod
    def leave(self, worker: str, crashed: bool = False, linger: float = 0) -> None:
        """Queue what a worker holds. Its slot claims last for `linger` seconds."""

    def probe(self) -> None:  # noqa: B027
        """Raise `StoreDown` unless the store takes a small write."""

    def refusal(self, error: StoreDown) -> StoreError:
        """The error for a call that keeps failing, though `probe` does not."""
        return StoreError(f"Cannot use {self.label}: {error}")

    def has_seen(self, key: bytes) -> bool:
        """Whether the key is in the seen set; False also if finding out would mean a wait."""
        return False

    @abstractmethod
    def items(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        """Committed items with their positions, which count from 1."""

    @abstractmethod
    def status(self) -> Status:
        """The job's counts."""

    @abstractmethod
    def values(self, prefix: str) -> list[bytes]:
        """The named values whose names start with a word and a space, but for deleted ones."""

    @abstractmethod
    def failures(self, limit: int, choose: Choice = any_reason) -> list[tuple[bytes, str]]:
        """Some of the failed requests whose reason is chosen, each with that reason."""

    @abstractmethod
    def retry(self, choose: Choice = any_reason) -> int:
        """Queue the failed requests whose reason is chosen, and return how many there were."""

    @abstractmethod
    def add(self, entries: list[Entry]) -> int:
        """Queue requests from outside the crawl, and return how many of them were new."""

    @abstractmethod
    def live_workers(self) -> list[str] | None:
        """Who is at work now, without waiting for a lease to run out. None if no crawl runs."""

    @abstractmethod
    def note(self, name: str) -> bytes:
        """A note, or nothing. Unlike a named value it goes to no worker, and anyone writes it."""

    @abstractmethod
    def notes(self) -> dict[str, bytes]:
        """All the notes, by name."""

    @abstractmethod
    def write_notes(self, notes: Mapping[str, bytes], expected: Mapping[str, bytes]) -> bool:
        """Write them all if those in `expected` are as given, and say so. Empty means absent."""

    @abstractmethod
    def close(self) -> None:
        """Let go of files, sockets and threads."""


def check_format(found: int, label: str) -> None:
    """Refuse a job that this version cannot read."""
    if found > FORMAT:
        raise StoreError(
            f"{label} was written by a newer crawlkit (job format {found}; this one reads "
            f"{FORMAT}). Upgrade crawlkit, or start a new job elsewhere."
        )
