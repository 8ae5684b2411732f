"""A leg of a trace as text for 80 columns."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import groupby

from crawlkit.extensions.masking import printable
from crawlkit.extensions.trace.calls import DOWNLOADER_HOOKS, OUTPUT_HOOKS
from crawlkit.extensions.trace.records import Change, Flow, Leg, Step, Value
from crawlkit.extensions.trace.values import as_text
from crawlkit.extensions.wording import WIDTH, counted

#: How many of a step's values are shown, and how many items' ways through the pipelines.
MAX_SHOWN = 3
MAX_CHANGES_SHOWN = 12
#: A pause before the download of at least this many seconds is pointed out.
NOTABLE_WAIT = 0.05

_OUTCOME_COLUMN = 37
_TIME_WIDTH = 10
_SIGNS = {"added": "+", "changed": "~", "removed": "-"}
_NOUNS = {"request": "request", "item": "item", "none": "None"}


def render(leg: Leg) -> str:
    lines = [*_heading(leg.request)]
    steps = _in_reading_order(leg.steps)
    for title, group in groupby(steps, _title):
        lines.append(title)
        for step in group:
            lines += _step_lines(step, leg.steps)
    lines += _ending(leg, {step.item for step in steps})
    return "\n".join(lines)


def _heading(request: Value) -> Iterator[str]:
    meta = request.details["meta"]
    tries = [
        f"{word} {meta[key]}"
        for word, key in (("redirect", "redirect_times"), ("retry", "retry_times"))
        if key in meta
    ]
    yield from _wrapped(f"{request.text} ({', '.join(tries)})" if tries else request.text, 0)
    if tries:
        return  # The step that made this request has shown how it differs.
    for part, key in (("header", "headers"), ("cookie", "cookies"), ("meta", "meta")):
        for name, value in request.details[key].items():
            if (part, name) not in (("meta", "trace"), ("meta", "is_start_request")):
                yield from _wrapped(f"{part} {name}: {as_text(value)}", 2)


def _in_reading_order(steps: list[Step]) -> list[Step]:
    """The pipelines last, an item at a time: the first few, and the first few that went wrong."""
    troubled = sorted({step.item for step in steps if step.item and step.raised})
    shown = {None, *range(1, MAX_SHOWN + 1), *troubled[:MAX_SHOWN]}
    return sorted((step for step in steps if step.item in shown), key=lambda step: step.item or 0)


def _title(step: Step) -> str:
    return f"{step.hook} (item {step.item})" if step.item else step.hook


def _step_lines(step: Step, steps: list[Step]) -> Iterator[str]:
    earlier = steps[: next(index for index, other in enumerate(steps) if other is step)]
    outcome, details = _outcome(step, earlier)
    start = f"  {'' if step.order is None else step.order!s:>4} {step.component} "
    start = printable(start).ljust(_OUTCOME_COLUMN)
    room = WIDTH - _TIME_WIDTH - len(start)
    if len(printable(outcome)) > room:
        outcome, details = outcome.partition(" ")[0].strip(":,"), [outcome, *details]
    yield f"{start}{printable(outcome):<{max(room, 0)}}{_duration(step.seconds):>{_TIME_WIDTH}}"
    if step.hook == "download":
        ready = earlier[-1].started + earlier[-1].seconds if earlier else 0
        if step.started - ready >= NOTABLE_WAIT:
            details.insert(0, f"after waiting {_duration(step.started - ready)} for its turn")
    details += map(_change, step.changes[:MAX_CHANGES_SHOWN])
    if (more := len(step.changes) - MAX_CHANGES_SHOWN) > 0:
        details.append(f"and {counted(more, 'more change')}")
    for detail in details:
        yield from _wrapped(detail, 9)


def _outcome(step: Step, earlier: list[Step]) -> tuple[str, list[str]]:
    """A few words for the step's own line, and lines to go under it."""
    details = _flow_details(step.hook, step.flow) if step.flow else []
    if error := step.raised:
        if step.hook in OUTPUT_HOOKS and any(_same_error(error, each.raised) for each in earlier):
            return f"passed on the {error.details['type']}", details
        return f"raised {error.details['type']}", [*details, _error(error)]
    if step.flow:
        end = "" if step.finished else " so far"
        return f"yielded {_counts(step.flow.yielded)}{end}", details
    if step.returned is None:
        return "did not finish", details
    value = step.returned
    if value.kind == "response":
        same = step.hook == "process_response"
        return "the response" if same else value.text, details
    if value.kind == "item" and step.item:
        return "the item", details
    if value.kind == "request" and step.hook not in ("callback", "errback"):
        return "a new request", details
    if value.kind in ("request", "item", "error"):
        return f"returned {'a' if value.kind == 'request' else 'an'} {value.kind}", [value.text]
    return value.text if value.kind == "none" else f"returned {value.text}", details


def _same_error(error: Value, other: Value | None) -> bool:
    return other is not None and other.text == error.text


def _error(error: Value) -> str:
    place = error.details["place"]
    return f"{error.text} ({place})" if place else error.text


def _counts(counts: dict[str, int]) -> str:
    parts = [counted(count, _NOUNS.get(kind, "other value")) for kind, count in counts.items()]
    return ", ".join(parts) or "nothing"


def _flow_details(hook: str, flow: Flow) -> list[str]:
    details = []
    added = "added " if hook in OUTPUT_HOOKS else ""
    for verb, values in ((added, flow.added), ("dropped ", flow.dropped)):
        for kind in dict.fromkeys(value.kind for value in values):
            alike = [value for value in values if value.kind == kind]
            details += [f"{verb}{value.text}" for value in alike[:MAX_SHOWN]]
            total = len(alike) if verb else flow.yielded[kind]
            if total > MAX_SHOWN:
                details.append(f"{verb or 'and '}{total - MAX_SHOWN:,} more")
    return details


def _change(change: Change) -> str:
    old, new = as_text(change.old), as_text(change.new)
    value = {"added": f": {new}", "changed": f": {old} -> {new}", "removed": ""}[change.action]
    times = f" (on {change.outputs} yielded)" if change.outputs else ""
    part = "" if change.part in ("request", "response") else f"{change.part} "
    return f"{_SIGNS[change.action]} {part}{change.name}{value}{times}"


def _ending(leg: Leg, items_shown: set[int | None]) -> Iterator[str]:
    if hidden := {step.item for step in leg.steps} - items_shown:
        yield f"({counted(len(hidden), 'more item')} in the pipelines not shown)"
    if leg.refused:
        yield "=> dropped by the scheduler, as a duplicate (dont_filter=True lets it through)"
    elif leg.successor:
        yield from _wrapped(f"=> starts again as {leg.successor.text}", 0)
    elif not leg.errors and all(step.hook in DOWNLOADER_HOOKS for step in leg.steps):
        yield "=> no callback: the crawl closed first, or engine.download() made the request"
    elif leg.items or not leg.errors:
        fates = [f"{counted(count, 'item')} {fate}" for fate, count in leg.items.items()]
        yield f"=> {', '.join(fates) or 'no items'}"
    for error in leg.errors:
        yield from _wrapped(f"=> not handled: {_error(error)}", 0)


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.2f} ms"


def _wrapped(text: str, indent: int) -> list[str]:
    lines = textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 3),
        break_on_hyphens=False,
    )
    return lines if len(lines) <= 3 else [*lines[:2], f"{lines[2][: WIDTH - 3]}..."]
