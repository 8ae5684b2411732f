"""`crawlkit bench`"""

from __future__ import annotations

import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from importlib.metadata import distributions
from itertools import product
from pathlib import Path

from crawlkit.bench import WORKLOADS, Run, bigfile, limits, manual, measure, serving, tables
from crawlkit.commands import ScrapyCommand, parse_pairs, refuse_unknown_options
from crawlkit.exceptions import SetupError, UsageError

USUAL = ["fetch", "quotes", "shop"]
NAMES = [*WORKLOADS, "site"]


class Command(ScrapyCommand):
    standalone = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] [workload ...]"

    def short_desc(self) -> str:
        return "Measure crawlkit, beside Scrapy if that is installed"

    def long_desc(self) -> str:
        return (
            f"Crawl a generated site on loopback. The workloads are {', '.join(NAMES)}; "
            "the first three run by default. -s applies to crawlkit's crawls."
        )

    def add_options(self, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--pages", type=int, metavar="N", help="the size of each crawl")
        parser.add_argument("--scrapy", metavar="PYTHON", help="a Python that has Scrapy")
        parser.add_argument("--alone", action="store_true", help="leave Scrapy out")
        parser.add_argument(
            "--manual", default=manual.PYTHON_MANUAL, metavar="DIR", help="the pages for `site`"
        )

    def run(self, args: list[str], opts: Namespace) -> None:
        refuse_unknown_options(args)
        if unknown := [name for name in args if name not in NAMES]:
            raise UsageError(f"Unknown workload: {unknown[0]}. Choose from {', '.join(NAMES)}.")
        if opts.pages is not None and opts.pages < 1:
            raise UsageError("--pages must be at least 1.")
        if not hasattr(os, "wait4"):
            raise SetupError("The benchmark needs Linux or macOS, to read a process's CPU time.")
        peer = None if opts.alone else _scrapy_python(opts.scrapy)
        for workload in args or USUAL:
            if workload == "site":
                self._site(Path(opts.manual), parse_pairs("-s", opts.set))
                continue
            pages = opts.pages or WORKLOADS[workload]
            if workload == "file":
                self._file(pages, parse_pairs("-s", opts.set))
                continue
            if workload == "tables":
                self._tables(pages, parse_pairs("-s", opts.set))
                continue
            if workload == "limits":
                self._limits(pages, parse_pairs("-s", opts.set))
                continue
            print(
                f"{f'{workload}, {pages} pages':<22}   CPU s  wall s  peak MB    items", flush=True
            )
            with serving(workload, pages) as site:
                ours = measure(site, "crawlkit", sys.executable, parse_pairs("-s", opts.set))
                _show("crawlkit", ours)
                if peer is not None:
                    self._compare(ours, measure(site, "scrapy", peer, {}))

    def _file(self, megabytes: int, settings: dict[str, str]) -> None:
        print(f"{f'file, {megabytes} MB':<22}   CPU s  wall s  peak MB    items", flush=True)
        got = bigfile.fetch_file(megabytes, settings)
        _show("crawlkit", got.run)
        state = f"{'whole' if got.is_whole else 'NOT WHOLE'} after {got.cuts} cuts"
        missed = "" if got.meets_targets else "  MISSED"
        print(f"    {state}, {got.fetched_twice:.2%} fetched twice{missed}", flush=True)
        self.exitcode |= not got.meets_targets

    def _site(self, folder: Path, settings: dict[str, str]) -> None:
        run = manual.convert_manual(folder, settings)
        print(
            f"site: {run.pages_given} of {run.pages} pages and {run.blocks_kept} of {run.blocks} "
            f"code blocks in {run.cpu:.2f} s of CPU, {run.pages / run.cpu:.0f} pages a second"
            f"{'' if run.meets_targets else '  MISSED'}",
            flush=True,
        )
        self.exitcode |= not run.meets_targets

    def _tables(self, items: int, settings: dict[str, str]) -> None:
        print(f"{f'tables, {items} items':<22}   CPU s  wall s  peak MB    items", flush=True)
        for format in tables.FORMATS:
            _show(format, tables.write_table(format, items, settings))

    def _limits(self, pages: int, settings: dict[str, str]) -> None:
        print(f"{f'limits, {pages} pages':<28}   items  refused  seconds  shortest", flush=True)
        for rate, burst, status in product(limits.RATES, limits.BURSTS, limits.STATUSES):
            run = limits.crawl_limited(pages, rate, burst, status, settings)
            case = f"{rate}/s, burst {burst}, {status}"
            figures = f"{run.items:8}{run.refused:9.1%}{run.seconds:9.2f}{run.shortest:10.2f}"
            print(f"  {case:<26}{figures}{'' if run.meets_targets else '  MISSED'}", flush=True)
            self.exitcode |= not run.meets_targets

    def _compare(self, ours: Run, theirs: Run) -> None:
        _show("Scrapy", theirs)
        same = ours.digest == theirs.digest
        items = "the same items" if same else "DIFFERENT items"
        print(f"  {theirs.cpu / ours.cpu:.1f} times Scrapy's speed, with {items}", flush=True)
        self.exitcode |= not same


def _scrapy_python(given: str | None) -> str | None:
    if given is not None:
        found = shutil.which(given)
        if found is None:
            raise UsageError(f"--scrapy: there is no program {given}.")
        return os.path.abspath(found)
    # Asked for by name, the alias would answer.
    is_installed = any((each.name or "").lower() == "scrapy" for each in distributions())
    return sys.executable if is_installed else None


def _show(name: str, run: Run) -> None:
    figures = f"{run.cpu:8.2f}{run.wall:8.2f}{run.megabytes:9.0f}{run.items:9}"
    print(f"  {name:<20}{figures}", flush=True)
    if run.notes:
        print(f"    {run.notes}", flush=True)
