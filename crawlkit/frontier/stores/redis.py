"""A job in Redis, for workers on any number of machines. `redis.lua` does the work."""

from __future__ import annotations

import re
import secrets
import struct
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import resources
from itertools import chain, islice
from typing import Any
from urllib.parse import urlsplit

from crawlkit.frontier.stores.base import (
    FORMAT,
    KEY_SIZE,
    SUSPECT_AT,
    WHOLE_SLOT,
    Batch,
    Choice,
    Entry,
    LookupKey,
    Reply,
    SessionLost,
    Status,
    Store,
    StoreDown,
    StoredRequest,
    StoreError,
    any_reason,
    check_format,
)
from crawlkit.settings import BaseSettings
from crawlkit.utils.misc import require

TIMEOUT = 20.0
RETRY_PAGE = 500

#: Seconds between a worker's heartbeats, and without one before it is no longer shown as live.
HEARTBEAT, SILENCE = 0.5, 2.0

#: Refusals that pass, or that an operator can end. Before Redis 7 a script wraps them in ERR.
_PASSING = re.compile(
    r"(^|: +-)(BUSY|CLUSTERDOWN|LOADING|MASTERDOWN|MISCONF|NOREPLICAS|OOM|READONLY|TRYAGAIN)\b"
)
#: The library takes the code off those that have a class, and its versions differ in which do.
_PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "ClusterDownError", "MasterDownError"),
    *("OutOfMemoryError", "ReadOnlyError", "TryAgainError"),
}
_DURABLE = "Run Redis with appendonly yes, appendfsync always and maxmemory-policy noeviction."

_RECORD = struct.Struct(f">{KEY_SIZE}sQ?B")


class RedisStore(Store):
    """The store that `FRONTIER_URL` names. Each spider name is one job in the database."""

    local = False

    def __init__(self, settings: BaseSettings, spider: str | None, create: bool = False) -> None:
        if spider is None:
            raise StoreError("Give the spider's name: one Redis database can hold many jobs")
        self._redis = require("redis", "FRONTIER_URL")
        self._client, address = _client(self._redis, str(settings["FRONTIER_URL"]))
        self.label = f"the job {spider!r} in {address}"
        self._prefix = f"crawlkit:{{{spider}}}:"
        source = resources.files(__package__).joinpath("redis.lua").read_text("utf-8")
        self._script = self._client.register_script(source)
        self._leases: dict[str, float] = {}
        self._commits: Counter[str] = Counter()
        self._closing = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="crawlkit-job", daemon=True)
        try:
            self._identify(spider, address, create)
        except BaseException:
            self.close()
            raise

    def _identify(self, spider: str, address: str, create: bool) -> None:
        try:
            if create:
                self._check_policy(address)
                self.job_id = secrets.token_hex(8)
                self._run("create", FORMAT)
            with self._translate_errors():
                job_id, found = self._client.hmget(self._prefix + "job", "id", "format")
        except StoreDown as error:
            raise StoreError(f"Cannot reach FRONTIER_URL {address}: {error}") from None
        if job_id is None:
            raise StoreError(f"There is no job {spider!r} in {address}")
        check_format(int(found), f"The job {spider!r} in {address}")
        self.job_id = job_id.decode()

    def _check_policy(self, address: str) -> None:
        policy = ""
        with self._translate_errors():
            # Hosted servers disable one command or the other. `redis.lua` notices lost keys.
            with suppress(self._redis.ResponseError):
                policy = self._client.info("memory").get("maxmemory_policy", "")
            with suppress(self._redis.ResponseError):
                name = "maxmemory-policy"
                policy = policy or self._client.config_get(name).get(name, "")
        if policy.startswith("allkeys"):  # The others evict only keys that expire, as none does.
            raise StoreError(
                f"The Redis at {address} has maxmemory-policy {policy}, so it would delete parts "
                "of the job when it is full. Set maxmemory-policy to noeviction."
            )

    def join(self, worker: str, lease: float) -> None:
        self._run("join", lease, worker)
        self._leases[worker] = lease
        if self._renewer.ident is None:
            self._renewer.start()

    def exchange(self, worker: str, batch: Batch) -> Reply:
        query = batch.query
        arguments: list[Any] = [self._leases[worker], worker, self._commits[worker] + 1]
        arguments += batch.suspect, *_flat_entries(batch.entries)
        arguments += len(batch.finished), *batch.finished, batch.replaced
        arguments += len(batch.failed), *chain.from_iterable(batch.failed)
        arguments += len(batch.released), *batch.released
        arguments += batch.version, *_flat(batch.values), *_flat(batch.notes), *_flat(batch.claims)
        arguments += query.total, query.per_slot, *_flat(query.overrides), query.slots
        arguments += query.limit, *_flat(query.limits)
        refused, records, values, *counts = self._run("exchange", *arguments)
        self._commits[worker] += 1
        named = {name.decode(): data for name, data in values}
        return Reply(dict(refused), [_stored(record) for record in records], named, *counts)

    def leave(self, worker: str, crashed: bool = False, linger: float = 0) -> None:
        self._leases.pop(worker, None)
        self._run("leave", worker, int(crashed), linger)

    def probe(self) -> None:
        self._run("renew", 0, "")

    def refusal(self, error: Exception) -> StoreError:
        return StoreError(
            f"Redis answers, but refuses a commit to {self.label}: {error}. It may hold an item "
            "or request too large for proto-max-bulk-len, client-query-buffer-limit or maxmemory."
        )

    def items(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        with self._translate_errors():
            found = self._client.lrange(self._prefix + "items", after, after + limit - 1)
        return list(enumerate(found, after + 1))

    def status(self) -> Status:
        return Status(*self._run("status"))

    def values(self, prefix: str) -> list[bytes]:
        with self._translate_errors():
            found = self._client.hscan_iter(self._prefix + "values", prefix + "*", RETRY_PAGE)
            return [data for data in dict(found).values() if data]

    def failures(self, limit: int, choose: Choice = any_reason) -> list[tuple[bytes, str]]:
        with self._translate_errors():
            found = islice(self._failed(choose), limit)
            return [(_stored(_split(held)[1]).data, reason) for _, reason, held in found]

    def retry(self, choose: Choice = any_reason) -> int:
        retried = 0
        with self._translate_errors():
            failed = self._failed(choose)
            while page := [number for number, _, _ in islice(failed, RETRY_PAGE)]:
                retried += self._run("retry", len(page), *page)
        return retried

    def _failed(self, choose: Choice) -> Iterator[tuple[bytes, str, bytes]]:
        for number, failure in self._client.hscan_iter(self._prefix + "failed", count=RETRY_PAGE):
            reason, held = _split(failure)
            if choose(reason.decode()):
                yield number, reason.decode(), held

    def add(self, entries: list[Entry]) -> int:
        return len(entries) - len(self._run("add", *_flat_entries(entries)))

    def live_workers(self) -> list[str] | None:
        return sorted(name.decode() for name in self._run("live", SILENCE)) or None

    def note(self, name: str) -> bytes:
        with self._translate_errors():
            return self._client.hget(self._prefix + "notes", name) or b""

    def notes(self) -> dict[str, bytes]:
        with self._translate_errors():
            found = self._client.hgetall(self._prefix + "notes")
        return {name.decode(): data for name, data in found.items()}

    def write_notes(self, notes: Mapping[str, bytes], expected: Mapping[str, bytes]) -> bool:
        return bool(self._run("write_notes", *_flat(expected), *_flat(notes)))

    def close(self) -> None:
        self._closing.set()
        if self._renewer.is_alive():
            self._renewer.join(1)  # A frozen server holds it until its socket is closed.
        self._client.close()

    def _run(self, action: str, *arguments: Any) -> Any:
        with self._translate_errors():
            return self._script(
                [self._prefix], [SUSPECT_AT, WHOLE_SLOT, self.job_id, action, *arguments]
            )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        errors = self._redis.exceptions
        try:
            yield
        except errors.AuthenticationError:
            raise StoreError(
                "Redis refused the password or user in FRONTIER_URL, or wants one: "
                "redis://:password@host:6379/0"
            ) from None
        except errors.RedisError as error:
            classes = {kind.__name__ for kind in type(error).__mro__}
            if classes & _PASSING_CLASSES or _PASSING.search(str(error)):
                raise StoreDown(str(error).partition(" script: ")[0]) from None
            code, _, detail = str(error).partition(" ")
            if code == "EXPIRED":
                raise SessionLost("its leases ran out") from None
            if code == "GONE":
                raise StoreError(
                    f"Redis no longer has {detail} of {self.label}: keys were deleted or evicted, "
                    f"or the server restarted without its data. {_DURABLE} Then delete what is "
                    f"left of {self._prefix}* and crawl afresh."
                ) from None
            if code == "BEHIND":
                raise StoreError(
                    f"Redis has lost commits to {self.label}, as after a restart or a failover. "
                    f"Run the crawl again to resume from what it kept. {_DURABLE}"
                ) from None
            if code == "Protocol":
                raise self.refusal(error) from None
            raise StoreError(f"Redis cannot keep {self.label}: {error}") from None

    def _renew(self) -> None:
        """Keep leases alive from a thread, so that a callback that blocks does not lose them."""
        while not self._closing.wait(min([*self._leases.copy().values(), 4 * HEARTBEAT]) / 4):
            for worker, lease in self._leases.copy().items():
                with suppress(Exception):  # The next exchange meets it, if there is one.
                    self._run("renew", lease, worker)


def _client(redis: Any, url: str) -> tuple[Any, str]:
    """A client, and its address with no credentials."""
    # The library would send a batch twice, and some versions do not check the host name.
    options = {"retry": redis.retry.Retry(redis.backoff.NoBackoff(), 0)}
    if url.startswith("rediss:"):
        options["ssl_check_hostname"] = True
    try:
        parts = urlsplit(url)
        database = parts.path.strip("/") if parts.scheme != "unix" else ""
        if database and not database.isdecimal():  # The library would use database 0.
            raise ValueError
        client = redis.Redis.from_url(
            url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, **options
        )
        client.connection_pool.make_connection()  # Refuses unknown options.
    except (ValueError, TypeError, redis.RedisError):
        raise StoreError(
            "FRONTIER_URL must look like redis://host:6379/0 or rediss://:password@host:6379/0, "
            "with any / ? # in the password percent-encoded"
        ) from None
    return client, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _flat(mapping: Mapping[str, Any]) -> list[Any]:
    return [len(mapping), *chain.from_iterable(mapping.items())]


def _flat_entries(entries: list[Entry]) -> list[Any]:
    flat: list[Any] = [len(entries)]
    for data, keys, slot, rank in entries:
        added = sum(not isinstance(key, LookupKey) for key in keys)  # These come first.
        flat += data, b"".join(keys), added, slot or "", rank
    return flat


def _split(packed: bytes) -> tuple[bytes, bytes]:
    end = 4 + int.from_bytes(packed[:4], "big")
    return packed[4:end], packed[end:]


def _stored(record: bytes) -> StoredRequest:
    rank, number, replayed, crashes = _RECORD.unpack_from(record)
    return StoredRequest(number, rank, record[_RECORD.size :], replayed, crashes)
