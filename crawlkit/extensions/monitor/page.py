"""Draw a report: HTML and SVG that run no script and load nothing."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from html import escape
from importlib.resources import files
from itertools import pairwise
from string import Template
from typing import Any, NamedTuple

from crawlkit.core.outcomes import FILTERED, LEFT
from crawlkit.extensions.monitor.figures import (
    NO_ANSWER,
    Figures,
    Snapshot,
    Tally,
    is_failure,
    quantile,
)
from crawlkit.extensions.wording import counted, duration, learnt_rates

MAX_HOSTS = MAX_CAUSES = 50
MAX_FIELDS = 100
MAX_STATUSES = 8
MAX_FAILURES = 5
_WIDTH, _HEIGHT = 1000, 200
_TEMPLATE = Template(files("crawlkit.extensions.monitor").joinpath("page.html").read_text("utf-8"))

#: Makes text from outside fit for the page.
Text = Callable[[str], str]


class Point(NamedTuple):
    """The totals after so many seconds of crawling."""

    time: float
    pages: int
    items: int
    errors: int
    failed_tries: int
    latencies: list[int]


class LossRow(NamedTuple):
    """The losses of one cause, and the first of them."""

    number: int
    kind: str
    cause: str
    url: str
    message: str
    place: str


class _Line(NamedTuple):
    label: str
    colour: str
    #: One for each span between two points.
    values: Sequence[float | None]


def render(
    spider: str,
    snapshot: Snapshot,
    points: Sequence[Point],
    resumed: Sequence[float],
    figures: Figures,
    losses: Sequence[LossRow],
    history: Any,
    safe: Text,
) -> str:
    def text(value: str) -> str:
        return escape(safe(value))

    last, status = points[-1], snapshot.exit_status
    when = datetime.fromtimestamp(snapshot.now, timezone.utc)
    facts = [f"{duration(last.time)} of crawling"]
    facts += [f"resumed {counted(len(resumed), 'time')}"] * bool(resumed)
    if workers := snapshot.stats.get("workers/count"):
        died = snapshot.stats.get("workers/crashed")
        facts.append(counted(workers, "worker") + (f" ({died:,} died)" if died else ""))
    facts.append(f"{'as of' if status is None else 'ended'} {when:%Y-%m-%d %H:%M:%S} UTC")
    lost = sum(row.number for row in losses)
    waiting = snapshot.queued if status is None else snapshot.outcomes.total(LEFT)
    tiles = [
        ("Pages", f"{last.pages:,}", ""),
        ("Items", f"{last.items:,}", ""),
        ("Errors", f"{lost:,}", "bad" if lost else ""),
        ("Queued" if status is None else "Left undone", f"{waiting:,}", ""),
        ("Median latency", _seconds(quantile(last.latencies, 0.5)), ""),
    ]
    state, tone = "running", "live"
    if status is not None:
        state = f"{text(str(snapshot.finish_reason))}, exit status {status}"
        tone = {0: "good", 1: "bad"}.get(status, "warn")
    stored = json.dumps(history, separators=(",", ":")).replace("<", "\\u003c")
    return _TEMPLATE.substitute(
        refresh='<meta http-equiv="refresh" content="10">' * (status is None),
        spider=text(spider),
        state=state,
        tone=tone,
        facts=" · ".join(facts),
        failures="".join(
            f'<p class="failure">{text(each)}</p>'
            for each in [*snapshot.failures, *snapshot.outcomes.failed_checks][:MAX_FAILURES]
        ),
        tiles="".join(
            f'<div><dt>{name}</dt><dd class="{style}">{value}</dd></div>'
            for name, value, style in tiles
        ),
        plots="".join(_plots(points, resumed)),
        losses=_losses(losses, text),
        hosts=_hosts(figures.hosts, learnt_rates(snapshot.stats), text),
        fields=_fields(figures.fields, figures.classes, text),
        filtered=_filtered(snapshot, text),
        history=f'<script type="application/json" id="history">{stored}</script>' * bool(history),
    )


# Plots


def _plots(points: Sequence[Point], resumed: Sequence[float]) -> Iterator[str]:
    points = list(points)
    if len(points) > 2 and points[-1].time - points[-2].time < points[-1].time / len(points) / 2:
        del points[-2]  # A rate over an instant would dwarf the others.
    spans = [(a, b) for a, b in pairwise(points) if b.time > a.time]

    def rate(label: str, colour: str, name: str) -> _Line:
        rises = [max(getattr(b, name) - getattr(a, name), 0) / (b.time - a.time) for a, b in spans]
        return _Line(label, colour, rises)

    def latency(label: str, colour: str, share: float) -> _Line:
        new = ([y - x for x, y in zip(a.latencies, b.latencies, strict=True)] for a, b in spans)
        return _Line(label, colour, [quantile(each, share) for each in new])

    def plot(title: str, unit: Callable[[float], str], *lines: _Line) -> str:
        return _plot(title, unit, lines, [(a.time, b.time) for a, b in spans], resumed)

    yield plot("Pages a second", _number, rate("", "blue", "pages"))
    yield plot("Items a second", _number, rate("", "good", "items"))
    tries, lost = rate("failed tries", "warn", "failed_tries"), rate("lost", "bad", "errors")
    yield plot("Errors a second", _number, tries, lost)
    slow, median = latency("95th percentile", "faint", 0.95), latency("median", "violet", 0.5)
    yield plot("Latency", _seconds, slow, median)


def _plot(
    title: str,
    unit: Callable[[float], str],
    lines: Sequence[_Line],
    spans: Sequence[tuple[float, float]],
    resumed: Sequence[float],
) -> str:
    """The drawing stretches to any width, so its labels are HTML."""
    end = spans[-1][1] if spans else 1.0
    top = _round_up(max((value or 0 for line in lines for value in line.values), default=0) or 1)
    shapes = [f'<path class="grid" d="M0 0H{_WIDTH}M0 {_HEIGHT // 2}H{_WIDTH}"/>']
    shapes += (f'<path class="mark" d="M{t / end * _WIDTH:.0f} 0V{_HEIGHT}"/>' for t in resumed)
    for line in lines:
        known = [
            ((start + stop) / 2 / end * _WIDTH, _HEIGHT * (1 - value / top))
            for (start, stop), value in zip(spans, line.values, strict=True)
            if value is not None
        ]
        if any(line.values):
            known = [(0, known[0][1]), *known, (_WIDTH, known[-1][1])]
            path = "M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in known)
            shapes.append(
                f'<g class="{line.colour}"><path class="area" d="{path}V{_HEIGHT}H0Z"/>'
                f'<path class="line" d="{path}"/></g>'
            )
    keys = "".join(f'<span><i class="{c}"></i>{label}</span>' for label, c, _ in lines if label)
    return (
        f"<figure><figcaption><b>{title}</b>{keys}</figcaption>"
        f'<div class="y"><span>{unit(top)}</span><span>{unit(top / 2)}</span><span>0</span></div>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img" '
        f'aria-label="{title}, over time">{"".join(shapes)}</svg><div class="x"><span>0</span>'
        f"<span>{duration(end / 2)}</span><span>{duration(end)}</span></div></figure>"
    )


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * power >= value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _seconds(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{_number(value)} s" if value >= 1 else f"{_number(round(value * 1000, 1))} ms"


# Tables


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]], empty: str, note: str = "") -> str:
    """A head that starts with # is that of a column of numbers."""
    styles = [' class="n"' * head.startswith("#") for head in heads]

    def row(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(styles, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{style}>{cell}</{tag}>' for style, cell in pairs)}</tr>\n"

    if not (body := "".join(row("td", cells) for cells in rows)):
        return f'<p class="note">{empty}</p>'
    head = row("th", (head.lstrip("#") for head in heads))
    return f"<table>{head}{body}</table>" + f'<p class="note">{note}</p>' * bool(note)


def _losses(losses: Sequence[LossRow], text: Text) -> str:
    rows = [
        (
            f"{row.number:,}",
            f"<b>{text(row.cause)}</b><small>{row.kind}</small>",
            f"<code>{text(row.url)}</code>"
            f"<small>{text(row.message)}{f' ({text(row.place)})' * bool(row.place)}</small>",
        )
        for row in losses[:MAX_CAUSES]
    ]
    rest = sum(row.number for row in losses[MAX_CAUSES:])
    note = f"{rest:,} more, of other causes." * bool(rest)
    return _table(["#Lost", "Cause", "The first"], rows, "Nothing is lost.", note)


def _filtered(snapshot: Snapshot, text: Text) -> str:
    firsts = snapshot.outcomes.first_filtered
    rows = (
        (
            f"{count:,}",
            f"<b>{text(reason)}</b><small>{kind}</small>",
            f"<code>{text(firsts.get((kind, reason), ''))}</code>",
        )
        for (kind, reason), count in [*snapshot.outcomes.by_reason(FILTERED).items()][:MAX_CAUSES]
    )
    return _table(["#Count", "Reason", "The first"], rows, "Nothing is filtered.")


def _hosts(hosts: Tally, rates: dict[str, float], text: Text) -> str:
    counts = {name: Counter[int]() for name in rates} | hosts.rows
    busiest = sorted(counts, key=lambda name: -counts[name].total())
    troubled = [name for name in busiest if name in rates or any(map(is_failure, counts[name]))]
    shown = set(list(dict.fromkeys(troubled[: MAX_HOSTS // 2] + busiest))[:MAX_HOSTS])
    rows, rest = [], hosts.total()
    for name in filter(shown.__contains__, busiest):
        rest -= counts[name]
        rate = rates.get(name)
        learnt = "" if rate is None else f"{_number(rate)}/s" if rate else "paused"
        rows.append((text(name), f"{counts[name].total():,}", _statuses(counts[name]), learnt))
    if rest:
        rows.append(("<i>Other hosts</i>", f"{rest.total():,}", _statuses(rest), ""))
    note = "With so many hosts, some of a host's tries may stand under the others."
    heads = ["Host", "#Tries", "Statuses", "#Learnt rate"]
    return _table(heads, rows, "Nothing has been downloaded.", note * hosts.is_pruned)


def _statuses(counts: Counter[int]) -> str:
    def chip(status: int, count: int) -> str:
        tone = "bad" if is_failure(status) else {2: "good", 4: "warn"}.get(status // 100, "blue")
        name = "no answer" if status == NO_ANSWER else status
        return f'<span class="chip {tone}"><b>{name}</b> {count:,}</span>'

    chips = [chip(*pair) for pair in sorted(counts.most_common(MAX_STATUSES))]
    return " ".join(chips) + " …" * (len(counts) > MAX_STATUSES)


def _fields(fields: Tally, classes: Tally, text: Text) -> str:
    filled = {key: counts["filled"] for key, counts in fields.rows.items()}
    items = {kind: counts["items"] for kind, counts in classes.rows.items()}
    keys = [(kind, name) for kind, name in filled if kind in items]
    shown = sorted(keys, key=lambda key: -filled[key])[:MAX_FIELDS]
    rows = []
    for kind, name in sorted(shown, key=lambda key: (-items[key[0]], key[0])):
        count = min(filled[kind, name], items[kind])
        # Rounded down, so that 100% means every item.
        percent = 1000 * count // items[kind] / 10
        prefix = f'<span class="faint">{text(kind)}.</span>' * (len(items) > 1)
        bar = f'<div class="bar"><div style="width:{percent:g}%"></div></div>'
        share = f'<b class="{"" if count else "bad"}">{percent:g}%</b>'
        rows.append((prefix + text(name), bar, share, f"{count:,} of {items[kind]:,}"))
    is_cut = fields.is_pruned or len(keys) > MAX_FIELDS
    note = "Only the most common fields are shown, and a rare one may be counted low." * is_cut
    return _table(["Field", "", "#Filled", "#Items"], rows, "There are no items.", note)
