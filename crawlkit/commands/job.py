"""`crawlkit job status|retry [SPIDER]`"""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from crawlkit.commands import ScrapyCommand, refuse_unknown_options
from crawlkit.exceptions import SetupError, UsageError

if TYPE_CHECKING:
    from crawlkit.frontier.stores.base import Choice, Store


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "status|retry [<spider>] [-s JOBDIR=FOLDER | -s FRONTIER_URL=URL]"

    def short_desc(self) -> str:
        return "Show how far a job has come, or queue its failed requests again"

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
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
        from crawlkit.frontier.stores import open_store
        from crawlkit.frontier.stores.base import SessionLost, StoreBusy

        refuse_unknown_options(args)
        if not 1 <= len(args) <= 2 or args[0] not in ("status", "retry"):
            raise UsageError(
                "Say status or retry, and then, for a job in Redis, the spider's name."
            )
        spider = args[1] if len(args) == 2 else None
        if spider and not (self.settings["JOBDIR"] or self.settings["FRONTIER_URL"]):
            self._adopt_settings_of(spider)
        choose = partial(_is_chosen, opts)
        with closing(open_store(self.settings, spider)) as store:
            try:
                if args[0] == "retry":
                    _retry(store, choose)
                else:
                    _print_status(store, max(opts.failed, 0), choose)
            except (SessionLost, StoreBusy) as error:
                raise SetupError(f"Cannot reach {store.label}: {error}") from None

    def _adopt_settings_of(self, name: str) -> None:
        """The spider's `custom_settings` may name the job."""
        from crawlkit.spiderloader import get_spider_loader

        loader = get_spider_loader(self.settings)
        if name in loader.list():
            loader.load(name).update_settings(self.settings)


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


def _retry(store: Store, choose: Choice) -> None:
    print(f"Queued {store.retry(choose)} failed requests again.")
    if left := store.status().failed:
        print(f"{left} more stay failed. `crawlkit job status` lists them.")
    if of_start := len(_start_losses(store)):
        print(f"The next run also tries again what the spider's start lost ({of_start}).")


def _print_status(store: Store, limit: int, choose: Choice) -> None:
    from crawlkit.frontier.codec import stored_url
    from crawlkit.frontier.job.failures import losses_in

    status, of_start = store.status(), _start_losses(store)
    status = status._replace(failed=status.failed + len(of_start))
    for name, count in status._asdict().items():
        print(f"{name:<8}{count:>12}")
    listed = [("the start", reason) for reason in of_start if choose(reason)][:limit]
    stored = store.failures(limit - len(listed), choose)
    listed += [(stored_url(data), reason) for data, reason in stored]
    if listed:
        print(f"\nFailed requests ({len(listed)} of {status.failed}):")
    for url, reason in listed:
        for loss in losses_in(reason, url):
            line = f"{loss.url}  {loss.text}" + (f"  (from {url})" if loss.url != url else "")
            print("".join(letter if letter.isprintable() else " " for letter in line))
