"""`crawlkit job status|retry [SPIDER]`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import closing
from typing import TYPE_CHECKING

from crawlkit.commands import ScrapyCommand, refuse_unknown_options
from crawlkit.exceptions import SetupError, UsageError

if TYPE_CHECKING:
    from crawlkit.frontier.stores.base import Store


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
        with closing(open_store(self.settings, spider)) as store:
            try:
                if args[0] == "retry":
                    print(f"Queued {store.retry()} failed requests again.")
                else:
                    _print_status(store, max(opts.failed, 0))
            except (SessionLost, StoreBusy) as error:
                raise SetupError(f"Cannot reach {store.label}: {error}") from None

    def _adopt_settings_of(self, name: str) -> None:
        """The spider's `custom_settings` may name the job."""
        from crawlkit.spiderloader import get_spider_loader

        loader = get_spider_loader(self.settings)
        if name in loader.list():
            loader.load(name).update_settings(self.settings)


def _print_status(store: Store, failures: int) -> None:
    from crawlkit.frontier.codec import stored_url

    status = store.status()
    for name, count in status._asdict().items():
        print(f"{name:<8}{count:>12}")
    listed = store.failures(failures)
    if listed:
        print(f"\nFailed requests ({len(listed)} of {status.failed}):")
    for data, reason in listed:
        line = f"{stored_url(data)}  {reason}"
        print("".join(letter if letter.isprintable() else " " for letter in line))
