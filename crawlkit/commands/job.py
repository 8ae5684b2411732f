"""`crawlkit job ACTION [SPIDER]`"""

from __future__ import annotations

import json
import re
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from crawlkit.commands import ScrapyCommand, did_you_mean, refuse_unknown_options
from crawlkit.exceptions import SetupError, UsageError

if TYPE_CHECKING:
    from crawlkit.extensions.steering.orders import Orders
    from crawlkit.frontier.stores.base import Choice, Store
    from crawlkit.http import Request
    from crawlkit.spiders import Spider

ACTIONS = ("status", "retry", "pause", "resume", "stop", "set", "add")
#: Seconds between the tables of --watch, and between looks at a crawl that is to stop.
WATCH_INTERVAL, STOP_INTERVAL = 1.0, 0.2

#: The options that only some actions take.
_OPTIONS = {
    **dict.fromkeys(("json", "watch"), ("status",)),
    **dict.fromkeys(("status", "cause"), ("status", "retry")),
    "wait": ("stop",),
    "again": ("add",),
}


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "ACTION [<spider>] [-s JOBDIR=FOLDER | -s FRONTIER_URL=URL]"

    def short_desc(self) -> str:
        return "Watch a job, steer its crawl, or queue its failed requests again"

    def long_desc(self) -> str:
        return (
            "ACTION is status, retry (queue the failed requests again), pause, resume, stop, "
            "set NAME=VALUE... (NAME= undoes it) or add URL... (- reads them from standard "
            "input). A job in Redis needs the spider's name."
        )

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        flag = partial(parser.add_argument, action="store_true")
        flag("--json", help="status: print one JSON object")
        flag("--watch", help="status: show it each second, until the job is finished")
        flag("--wait", help="stop: return only when the crawl has ended")
        flag("--again", help="add: also the URLs that the job has seen")
        parser.add_argument(
            "--failed", type=int, default=10, metavar="N", help="list N failed requests (10)"
        )
        parser.add_argument(
            "--status",
            type=_statuses,
            action="extend",
            default=[],
            help="only failures with this HTTP status, such as 503, 5xx or 429,503",
        )
        parser.add_argument(
            "--cause",
            action="append",
            default=[],
            help="only failures whose cause holds this text, such as Timeout (may be repeated)",
        )

    def run(self, args: list[str], opts: Namespace) -> None:
        action, self._spider, values = _split(args, opts)
        if self._spider and not (self.settings["JOBDIR"] or self.settings["FRONTIER_URL"]):
            self._spider_class(self._spider).update_settings(self.settings)  # It may name the job.
        if opts.watch:
            self._watch(opts.json)
            return
        choose = partial(_is_chosen, opts)
        act: Callable[[Store], None]
        if action == "status":
            limit = max(opts.failed, 0)
            act = _print_json if opts.json else partial(_print_status, limit=limit, choose=choose)
        elif action == "retry":
            act = partial(_retry, choose=choose)
        elif action == "stop":
            act = partial(_stop, wait=opts.wait)
        elif action == "set":
            act = partial(_set, changes=_changes(values))
        elif action == "add":
            act = partial(self._add, requests=_requests(values, opts.again))
        else:
            act = partial(_pause, paused=action == "pause")
        with self._store() as store:
            act(store)

    @contextmanager
    def _store(self) -> Iterator[Store]:
        from crawlkit.frontier.stores import open_store
        from crawlkit.frontier.stores.base import SessionLost, StoreBusy

        with closing(open_store(self.settings, self._spider)) as store:
            try:
                yield store
            except (SessionLost, StoreBusy) as error:
                raise SetupError(f"Cannot reach {store.label}: {error}") from None

    def _watch(self, as_json: bool) -> None:
        from crawlkit.extensions.steering import reports, table

        make_room = "\n" * table.height()  # What is on the screen moves into its history.
        while True:
            with self._store() as store:  # Held open, it would keep crawls off a network disk.
                status = reports.job_status(store)
            if as_json:
                print(json.dumps(status), flush=True)
            elif table.can_redraw():
                print(make_room + table.screen(status, store.label), end="", flush=True)
                make_room = ""
            else:
                print(*table.status_lines(status), "", sep="\n", flush=True)
            if status["state"] == "finished":
                return
            time.sleep(WATCH_INTERVAL)

    def _add(self, store: Store, requests: list[Request]) -> None:
        from crawlkit.extensions.steering.orders import change_orders
        from crawlkit.extensions.wording import counted
        from crawlkit.frontier.job.adding import add_requests

        is_filtered = not all(request.dont_filter for request in requests)
        added = add_requests(store, requests, self._fingerprinter(store) if is_filtered else None)
        change_orders(store)
        print(f"Queued {counted(added, 'URL')}.{_if_not_running(store) if added else ''}")
        if seen := len(requests) - added:
            print(f"Left out {seen:,} that the job has seen. --again queues those too.")

    def _fingerprinter(self, store: Store) -> Any:
        """The one that the job's crawl uses, which the spider or an add-on may name."""
        from twisted.internet.task import Clock

        from crawlkit.crawler import Crawler
        from crawlkit.extensions.wording import error_text

        try:
            spider_class = self._spider_class(self._spider or getattr(store, "spider", None))
            # With a reactor of its own, it leaves the running crawl's log file alone.
            crawler = Crawler(spider_class, self.settings, reactor=Clock())
            crawler.addons.load_settings(crawler.settings)
            return crawler.request_fingerprinter
        except Exception as error:
            raise SetupError(
                f"Cannot build the job's request fingerprinter: {error_text(error)}. "
                "--again queues URLs without it."
            ) from error

    def _spider_class(self, name: str | None) -> type[Spider]:
        """The project's spider of that name, or else the base class."""
        from crawlkit.spiderloader import get_spider_loader
        from crawlkit.spiders import Spider

        loader = get_spider_loader(self.settings)
        return loader.load(name) if name and name in loader.list() else Spider


def _split(args: list[str], opts: Namespace) -> tuple[str, str | None, list[str]]:
    """The action, the spider's name, and the settings or URLs."""
    refuse_unknown_options([word for word in args if word != "-"])
    action, *words = args or [""]
    if action not in ACTIONS:
        raise UsageError(f"Say one of: {', '.join(ACTIONS)}.{did_you_mean(action, ACTIONS)}")
    for option, actions in _OPTIONS.items():
        if getattr(opts, option) and action not in actions:
            raise UsageError(f"--{option} does not go with {action}.")
    if action not in ("set", "add"):
        if words[1:]:
            raise UsageError(f"After {action}, give at most the spider's name.")
        return action, words[0] if words else None, []
    if not words:
        raise UsageError(f"Say what to {action}.")
    # The name stands first or last, and is the one word that does not look like the others.
    for end in (0, -1) if words[1:] else ():
        if not re.search(r"=|:|/|^-$", words[end]):
            return action, words.pop(end), words
    return action, None, words


def _changes(pairs: list[str]) -> dict[str, Any]:
    """The value of each setting, or None to undo an earlier change."""
    from crawlkit.extensions.steering.orders import CHANGEABLE, checked

    changes = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        try:
            if not equals:
                raise SetupError(f"Write NAME=VALUE, not {pair!r}.")
            changes[name] = None if name in CHANGEABLE and not text else checked(name, text)
        except SetupError as error:
            raise UsageError(str(error), print_help=False) from None
    return changes


def _requests(words: list[str], again: bool) -> list[Request]:
    from crawlkit.http import Request

    urls = [word.strip() for word in words if word != "-"]
    if "-" in words:
        try:
            lines = sys.stdin.buffer.read().decode("utf-8-sig").splitlines()
        except UnicodeError as error:
            raise UsageError(f"The URLs must be in UTF-8: {error}", print_help=False) from None
        urls += filter(None, map(str.strip, lines))
    requests = []
    for url in urls:
        try:
            if not re.match(r"(?i)[a-z][a-z\d+.-]*://[^/]|data:|file:", url):
                raise ValueError("it must start like https://HOST")
            requests.append(request := Request(url, dont_filter=again))
            request.url_parts.origin  # noqa: B018 - it raises for a bad port
        except ValueError as error:
            message = f"{url!r} is no URL, so nothing was added: {error}"
            raise UsageError(message, print_help=False) from None
    return requests


def _statuses(text: str) -> list[str]:
    """Patterns for the HTTP statuses in an option."""
    statuses = text.lower().replace(",", " ").split()
    if not statuses or not all(re.fullmatch(r"\d[\dx]{2}", status) for status in statuses):
        raise ArgumentTypeError(f"{text!r} is not like 503, 5xx or 429,503")
    return [status.replace("x", ".") for status in statuses]


def _is_chosen(opts: Namespace, reason: str) -> bool:
    from crawlkit.frontier.job.failures import losses_in

    return not (opts.status or opts.cause) or any(
        any(re.fullmatch(status, loss.status) for status in opts.status)
        or any(cause.lower() in loss.cause.lower() for cause in opts.cause)
        for loss in losses_in(reason)
    )


def _start_losses(store: Store) -> list[str]:
    from crawlkit.frontier.job.failures import StartLosses

    return [reason.decode() for reason in store.values(StartLosses.prefix)]


def _if_not_running(store: Store) -> str:
    return " No crawl is running, so that is for the next." if store.live_workers() is None else ""


def _pause(store: Store, paused: bool) -> None:
    from crawlkit.extensions.steering.orders import change_orders
    from crawlkit.extensions.steering.reports import job_status

    if paused and job_status(store)["state"] == "finished":
        print("The job is finished, so there is nothing to pause.")
        return
    change_orders(store, lambda orders: setattr(orders, "paused", paused))
    print(f"{'Paused' if paused else 'Resumed'}.{_if_not_running(store)}")


def _stop(store: Store, wait: bool) -> None:
    from crawlkit.extensions.steering.orders import change_orders
    from crawlkit.extensions.steering.reports import unended_workers

    def name_all(orders: Orders) -> None:
        orders.paused, orders.stop = False, sorted({*(live or ()), *unended_workers(store)})

    live = store.live_workers()
    change_orders(store, name_all)
    if live is None:
        print("No crawl is running.")
        return
    # A crawl that is just starting has no worker to name yet.
    while live is not None and (wait or not live):
        time.sleep(STOP_INTERVAL)
        before, live = live, store.live_workers()
        if live and live != before:
            change_orders(store, name_all)
    print("The crawl has stopped." if live is None else "The crawl is stopping.")


def _set(store: Store, changes: dict[str, Any]) -> None:
    from crawlkit.extensions.steering.orders import change_orders

    def update(orders: Orders) -> None:
        merged = orders.settings | changes
        orders.settings = {name: value for name, value in merged.items() if value is not None}

    change_orders(store, update)
    said = (f"{name} is {'no longer set' if to is None else to}" for name, to in changes.items())
    print(f"{', '.join(said)}.{_if_not_running(store)}")


def _retry(store: Store, choose: Choice) -> None:
    from crawlkit.extensions.steering.orders import change_orders
    from crawlkit.frontier.job.failures import Unwritten

    print(f"Queued {store.retry(choose)} failed requests again.")
    change_orders(store)
    if left := store.status().failed:
        print(f"{left} more stay failed. `crawlkit job status` lists them.")
    if of_start := len(_start_losses(store)):
        print(f"The next run also tries again what the spider's start lost ({of_start}).")
    for each in Unwritten.among(store.notes()):
        print(f"The next run also tries again what {each.feed} could not write ({each.total}).")


def _print_json(store: Store) -> None:
    from crawlkit.extensions.steering.reports import job_status

    print(json.dumps(job_status(store)))


def _print_status(store: Store, limit: int, choose: Choice) -> None:
    from crawlkit.extensions.steering.reports import job_status
    from crawlkit.extensions.steering.table import status_lines
    from crawlkit.frontier.codec import stored_url
    from crawlkit.frontier.job.failures import Unwritten, losses_in

    status, of_start = job_status(store), _start_losses(store)
    print(*status_lines(status), sep="\n")
    listed = [("the start", reason) for reason in of_start]
    listed += [(f"the feed {each.feed}", each.reason) for each in Unwritten.among(store.notes())]
    listed = [(place, reason) for place, reason in listed if choose(reason)][:limit]
    stored = store.failures(limit - len(listed), choose)
    listed += [(stored_url(data), reason) for data, reason in stored]
    if listed:
        print(f"\nFailed requests ({len(listed)} of {status['failed']}):")
    for url, reason in listed:
        for loss in losses_in(reason, url):
            line = f"{loss.url}  {loss.text}" + (f"  (from {url})" if loss.url != url else "")
            print("".join(letter if letter.isprintable() else " " for letter in line))
