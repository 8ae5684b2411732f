"""What each worker notes in the store about itself, and the sum of that: the job's status.

A report is two lines of JSON. The first is the worker's activity, and the second its stats, which
are written anew with each commit, so that those of a killed worker cover all that it finished.
"""

from __future__ import annotations

import heapq
import json
import math
import os
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from crawlkit import signals
from crawlkit.core.outcomes import DONE, ITEM, LOST, REQUEST
from crawlkit.extensions.mergestats import merge_stats
from crawlkit.extensions.steering.orders import NOTE, Orders
from crawlkit.extensions.summary import are_at_hand
from crawlkit.extensions.wording import LEARNT_RATE, learnt_rates
from crawlkit.frontier.job.commits import FINISHED
from crawlkit.frontier.job.failures import StartLosses, Unwritten
from crawlkit.frontier.stores.base import Store, StoreError

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.http import Request

Report = dict[str, Any]

#: Rates are those of the last so many seconds.
RATE_WINDOW = 10.0
RATES = ("pages", "items", "errors")
#: How many of its busiest hosts a worker reports, and how many it keeps a count for.
MAX_HOSTS, COUNTED_HOSTS = 20, 2_000
#: More stats than these would slow each commit, so they are written only with the activity.
MAX_STATS_IN_COMMIT = 300

_PREFIX = "report "
_EARLIER = _PREFIX + "of earlier runs"
#: These describe the end of one run. The job's own counts take their place.
_OF_ONE_RUN = ("outcomes/", "scheduler/left_queued", "elapsed_time_seconds")


class Reporter:
    """Makes one worker's reports. Each method gives the notes to write, if there is news."""

    def __init__(self, crawler: Crawler, worker: str, keeps_time: bool) -> None:
        self._crawler = crawler
        self._name = _PREFIX + worker
        self._began = crawler.reactor.seconds()
        self._keeps_time = keeps_time  # Of several at once, one does.
        self._stats = crawler.stats if are_at_hand(crawler.stats) else None
        # Responses by host: since the last sample, within the window, and in all.
        self._fresh: dict[Any, int] = {}
        self._recent: Counter[Any] = Counter()
        self._in_all: Counter[Any] = Counter()
        self._samples: deque[tuple[float, list[int], dict[Any, int]]] = deque()
        self._activity: Report = {}
        self._has_ended = False
        self._first_line = self._second_line = b""
        crawler.signals.connect(self._downloaded, signals.response_downloaded)

    def _downloaded(self, request: Request) -> None:
        host = request.meta.get("download_slot")
        self._fresh[host] = self._fresh.get(host, 0) + 1

    def with_commit(self) -> dict[str, bytes]:
        is_cheap = self._stats and len(self._stats.get_stats()) <= MAX_STATS_IN_COMMIT
        return self._notes(self._stats_line()) if is_cheap and self._first_line else {}

    def sample(self) -> dict[str, bytes]:
        activity, stats = self._observe(), self._stats_line()
        if (activity, stats) == (self._activity, self._second_line):
            return {}
        self._activity, now = activity, self._crawler.reactor.seconds()
        times = {"time": now, "seconds": now - self._began if self._keeps_time else 0}
        self._first_line = json.dumps(activity | times).encode()
        return self._notes(stats)

    def last(self) -> dict[str, bytes]:
        self._has_ended = True
        return self.sample()

    def _notes(self, stats: bytes) -> dict[str, bytes]:
        self._second_line = stats
        return {self._name: b"%b\n%b" % (self._first_line, stats)}

    def _stats_line(self) -> bytes:
        stats = self._stats.get_stats() if self._stats else {}
        numbers = {name: value for name, value in stats.items() if type(value) in (int, float)}
        return json.dumps(numbers, skipkeys=True).encode()

    def _observe(self) -> Report:
        now, account = self._crawler.reactor.seconds(), self._crawler.outcomes
        counts = [account.total(DONE, REQUEST), account.total(DONE, ITEM), account.total(LOST)]
        fresh, self._fresh, samples = self._fresh, {}, self._samples
        self._in_all.update(fresh)
        if samples:
            self._recent.update(fresh)
        samples.append((now, counts, fresh))
        while len(samples) > 2 and samples[1][0] <= now - RATE_WINDOW:
            samples.popleft()
            self._recent -= Counter(samples[0][2])
        if len(self._in_all) > COUNTED_HOSTS:
            self._in_all = Counter(dict(self._in_all.most_common(COUNTED_HOSTS // 2)))
        then, earlier, _ = samples[0]
        span = now - then or math.inf
        rates = [
            round(max(new - old, 0) / span, 2) for new, old in zip(counts, earlier, strict=True)
        ]
        return {
            "pid": os.getpid(),
            "in_flight": len(self._crawler.engine.in_flight),
            "rates": dict(zip(RATES, rates, strict=True)),
            "hosts": self._hosts(span),
            "has_ended": self._has_ended,
        }

    def _hosts(self, span: float) -> dict[str, Report]:
        slots = getattr(self._crawler.engine.downloader, "slots", {})
        recent, in_all = self._recent, self._in_all
        # A host that has not answered yet may be the one that holds the crawl up.
        waited_for = {each.meta.get("download_slot") for each in self._crawler.engine.in_flight}
        known = (recent.keys() | in_all.keys() | waited_for) - {None}
        hosts = {}
        for key in heapq.nlargest(MAX_HOSTS, known, lambda key: (recent[key], in_all[key])):
            slot = slots.get(key)
            hosts[str(key)] = {
                "responses": in_all[key],
                "rate": round(recent[key] / span, 2),
                "in_flight": len(getattr(slot, "transferring", ())),
                "delay": max(getattr(slot, "delay", 0), getattr(slot, "min_delay", 0)),
            }
        return hosts


def _pack(report: Report) -> bytes:
    stats = report.pop("stats")
    return f"{json.dumps(report)}\n{json.dumps(stats)}".encode()


def _unpack(note: bytes) -> Report:
    try:
        activity, stats = map(json.loads, note.split(b"\n"))
        return {**activity, "stats": stats}
    except (ValueError, TypeError) as error:
        raise StoreError(f"A worker's report cannot be read: {error!r}") from None


def _reports(notes: Mapping[str, bytes]) -> dict[str, Report]:
    """By the name of the note, the oldest first."""
    found = [(name, _unpack(note)) for name, note in notes.items() if name.startswith(_PREFIX)]
    return dict(sorted(found, key=lambda pair: pair[1]["time"]))


def _add_up(reports: list[Report]) -> Report:
    responses: Counter[str] = Counter()
    for report in reports:
        responses.update({name: host["responses"] for name, host in report["hosts"].items()})
    return {
        "time": max((report["time"] for report in reports), default=0),
        "seconds": sum(report["seconds"] for report in reports),
        "hosts": {name: {"responses": n} for name, n in responses.most_common(COUNTED_HOSTS)},
        "stats": merge_stats(report["stats"] for report in reports),
        "has_ended": True,
    }


def fold(store: Store) -> None:
    """Make one report of those that are final, so that a job does not grow with each run."""
    notes = store.notes()
    ended = {name: report for name, report in _reports(notes).items() if report.get("has_ended")}
    if len(ended) > 1:
        total = {_EARLIER: _pack(_add_up(list(ended.values())))}
        expected = {name: notes.get(name, b"") for name in (*ended, _EARLIER)}
        store.write_notes(dict.fromkeys(ended, b"") | total, expected)


def unended_workers(store: Store) -> list[str]:
    """Those that have not closed, be they at work, frozen or dead."""
    reports = _reports(store.notes()).items()
    return [name.removeprefix(_PREFIX) for name, report in reports if not report.get("has_ended")]


def job_status(store: Store) -> dict[str, Any]:
    """What `crawlkit job status --json` prints."""
    # In this order, a crawl that ends meanwhile is running or finished, and never stopped.
    live, counts, notes = store.live_workers(), store.status(), store.notes()
    orders, reports = Orders.parse(notes.get(NOTE, b"")), _reports(notes)
    queued, leased = counts.queued, counts.leased
    if live is not None:
        state = "paused" if orders.paused else "running"
    else:
        queued, leased = queued + leased, 0  # The next run takes back what a killed one held.
        state = "finished" if not queued and store.values(FINISHED) else "stopped"
    at_work = {name: reports.get(_PREFIX + name, {}) for name in live or ()}
    at_work = {name: report for name, report in at_work.items() if not report.get("has_ended")}
    total = _add_up(list(reports.values()))
    stats = {
        name: value
        for name, value in total["stats"].items()
        if math.isfinite(value) and not name.startswith((*_OF_ONE_RUN, LEARNT_RATE))
    }
    unwritten = sum(each.total for each in Unwritten.among(notes))
    stats |= {"item_scraped_count": counts.items, "elapsed_time_seconds": total["seconds"]}
    return {
        "state": state,
        "queued": queued,
        "leased": leased,
        "done": counts.done,
        "failed": counts.failed + len(store.values(StartLosses.prefix)) + unwritten,
        "items": counts.items,
        "rates": _rates(at_work.values()),
        "hosts": _hosts(total, list(at_work.values()), list(reports.values())[-1:]),
        "workers": [_worker(name, report) for name, report in at_work.items()],
        "paused": orders.paused,
        "settings": orders.settings,
        "stats": dict(sorted(stats.items())),
    }


def _worker(name: str, report: Report) -> Report:
    """One that has only just joined has no report."""
    in_flight, rates = report.get("in_flight", 0), _rates([report])
    return {"name": name, "pid": report.get("pid"), "in_flight": in_flight, "rates": rates}


def _rates(reports: Iterable[Report]) -> dict[str, float]:
    rates = [report["rates"] for report in reports if report]
    return {name: round(sum(each[name] for each in rates), 2) for name in RATES}


def _hosts(total: Report, at_work: list[Report], last: list[Report]) -> dict[str, Report]:
    """The busiest first. A rate that only earlier runs tell of has since been given up."""
    learnt = learnt_rates(merge_stats(each.get("stats", {}) for each in (*at_work, *last)))
    idle = {"responses": 0, "rate": 0, "in_flight": 0, "delay": None}
    hosts: dict[str, Report] = {
        name: idle | total["hosts"].get(name, {}) | {"learnt_rate": learnt.get(name)}
        for name in (*total["hosts"], *learnt)
    }
    for report in at_work:
        for name, now in report.get("hosts", {}).items():
            if host := hosts.get(name):
                host["rate"] = round(host["rate"] + now["rate"], 2)
                host["in_flight"] += now["in_flight"]
                host["delay"] = max(host["delay"] or 0, now["delay"])
    return dict(sorted(hosts.items(), key=lambda pair: -pair[1]["rate"]))
