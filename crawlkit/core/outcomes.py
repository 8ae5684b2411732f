"""The one account of how each request, item and file ended: done, filtered, lost or left."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from twisted.python.reflect import safe_str

from crawlkit.exceptions import IgnoreRequest, RequestLost, StopDownload
from crawlkit.http.urls import mask_url

REQUEST, ITEM, FILE = KINDS = ("request", "item", "file")
DONE, FILTERED, LOST, LEFT = "done", "filtered", "lost", "left"

#: The exit status of a crawl that ran, but lost something or was stopped short of its end.
INCOMPLETE = 3
#: Past so many reasons and causes, new ones are counted as "other".
MAX_REASONS = 200
_STATS = "outcomes/"


@dataclass(frozen=True)
class Loss:
    """A request, item or file that the crawl should have delivered, and did not."""

    #: "request", "item" or "file".
    kind: str
    #: The request's or file's URL, or that of the item's page. It is empty for a start item.
    url: str
    #: What losses are grouped by, such as "HTTP 503" or "ValueError".
    cause: str
    message: str = ""
    #: The HTTP status, if that was the trouble.
    status: int | None = None
    exception: BaseException | None = field(default=None, compare=False)

    @classmethod
    def of(cls, kind: str, url: str, error: Any) -> Loss:
        """The loss that `error` caused."""
        if isinstance(error, IncompleteItem):
            return cls(kind, mask_url(url), error.part.cause, str(error), error.part.status)
        status = _refused_status(error)
        message = "" if status else safe_str(error)
        return cls(kind, mask_url(url), _reason(error), message, status, error)

    def __str__(self) -> str:
        return f"{self.cause}: {self.message}" if self.message else self.cause


class IncompleteItem(Exception):
    """Raised by a pipeline to hold back an item because `part` of it, such as a file, was lost."""

    def __init__(self, part: Loss) -> None:
        detail = f" ({part.message})" if part.message else ""
        super().__init__(f"an item lacks the {part.kind} {part.url}{detail}")
        self.part = part


def is_answer(error: BaseException) -> bool:
    """Whether a download that ended in `error` was answered or filtered, and so is no loss."""
    if status := _refused_status(error):
        return status < 500 and status != 429
    return isinstance(error, IgnoreRequest | StopDownload) and not isinstance(error, RequestLost)


def _refused_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None) if isinstance(error, IgnoreRequest) else None
    status = getattr(response, "status", None)
    return status if isinstance(status, int) and not 200 <= status < 300 else None


def _reason(error: BaseException) -> str:
    if status := _refused_status(error):
        return f"HTTP {status}"
    given = error.reason if isinstance(error, IgnoreRequest) else None
    return given if isinstance(given, str) else type(error).__name__


class Outcomes:
    """A crawl's account, `crawler.outcomes`. Whatever reports on a crawl reads it."""

    def __init__(self, announce: Callable[[Loss], object] = lambda loss: None) -> None:
        #: How many there are of each (kind, outcome, reason or cause).
        self.counts: Counter[tuple[str, str, str]] = Counter()
        #: The first loss of each (kind, cause).
        self.examples: dict[tuple[str, str], Loss] = {}
        #: The URL or message of the first that was filtered for each (kind, reason).
        self.first_filtered: dict[tuple[str, str], str] = {}
        #: The failed and the done requests in the job's store, over all its runs and workers.
        self.job_failed = self.job_done = 0
        #: A message for each check on the result as a whole that has failed.
        self.failed_checks: list[str] = []
        #: Whether such checks have yet to be made. Until then, feeds hold the items back.
        self.checks_pending = False
        self._announce = announce

    # Recording

    def done(self, kind: str) -> None:
        self.counts[kind, DONE, ""] += 1

    def filter(self, kind: str, reason: str, example: str = "", count: int = 1) -> None:
        """Something was left out on purpose, or the site's answer was no."""
        reason = self._count(kind, FILTERED, reason, count)
        if example and (kind, reason) not in self.first_filtered:
            self.first_filtered[kind, reason] = example

    def unfilter(self, kind: str, reason: str, count: int = 1) -> None:
        """What was counted as filtered has another outcome after all."""
        key = kind, FILTERED, reason if (kind, FILTERED, reason) in self.counts else "other"
        if taken := min(count, self.counts[key]):
            self.counts[key] -= taken

    def lose(self, loss: Loss, was_done: bool = False) -> None:
        """Record a loss. With `was_done` it takes the place of what was counted as done."""
        if was_done and self.counts[loss.kind, DONE, ""]:
            self.counts[loss.kind, DONE, ""] -= 1
        self.examples.setdefault((loss.kind, self._count(loss.kind, LOST, loss.cause)), loss)
        self._announce(loss)

    def fail(self, kind: str, url: str, error: Any) -> Loss | None:
        """Record a download that ended in `error`, as filtered or as the loss that is returned."""
        if is_answer(error):
            self.filter(kind, _reason(error), mask_url(url))
            return None
        self.lose(loss := Loss.of(kind, url, error))
        return loss

    def leave(self, kind: str, count: int = 1) -> None:
        """The crawl closed before it came to these. A job keeps them."""
        self.counts[kind, LEFT, ""] += count

    def _count(self, kind: str, outcome: str, reason: str, count: int = 1) -> str:
        if len(self.counts) >= MAX_REASONS and (kind, outcome, reason) not in self.counts:
            reason = "other"
        self.counts[kind, outcome, reason] += count
        return reason

    # Reading

    def total(self, outcome: str, kind: str | None = None) -> int:
        """How many had this outcome, of one kind or of all."""
        return sum(n for (k, _), n in self.by_reason(outcome).items() if kind in (None, k))

    def by_reason(self, outcome: str) -> dict[tuple[str, str], int]:
        """The counts of an outcome by (kind, reason or cause), the largest first."""
        ranked = self.counts.most_common()
        return {(kind, why): n for (kind, each, why), n in ranked if each == outcome and n}

    def lost_share(self) -> float:
        """Lost over lost and done, for the kind that fared worst, or for the job as a whole."""
        pairs = [(self.total(LOST, kind), self.total(DONE, kind)) for kind in KINDS]
        pairs.append((self.job_failed, self.job_done))
        return max(lost / (lost + done) if lost else 0.0 for lost, done in pairs)

    def is_complete(self, finish_reason: str | None, tolerance: float = 0) -> bool:
        """Whether the crawl came to its end, or to a CLOSESPIDER_* limit, within `tolerance`."""
        if self.failed_checks:
            return False
        if finish_reason == "finished":
            return self.lost_share() <= tolerance and not self.total(LEFT)
        return str(finish_reason).startswith("closespider_") and self.lost_share() <= tolerance

    def as_stats(self) -> dict[str, int]:
        """The counts under names such as `outcomes/request/lost/HTTP 503`."""
        return {_STATS + "/".join(filter(None, key)): n for key, n in self.counts.items() if n}

    @classmethod
    def from_stats(cls, stats: Mapping[str, Any]) -> Outcomes:
        """The account behind the stats of a closed crawl, without its examples."""
        outcomes = cls()
        for name, count in stats.items():
            if str(name).startswith(_STATS):
                _, kind, outcome, *reason = name.split("/", 3)
                outcomes.counts[kind, outcome, "".join(reason)] = count
        return outcomes
