"""`crawlkit doctor [PATH...]`"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from pathlib import Path

from crawlkit.commands import ScrapyCommand, refuse_unknown_options
from crawlkit.compat.doctor import examine, python_files
from crawlkit.exceptions import SetupError
from crawlkit.utils.conf import closest_scrapy_cfg

MAX_PLACES = 10
EVERY_PROJECT = """\
In every project, unlike Scrapy, crawlkit:
  verifies TLS certificates (DOWNLOAD_VERIFY_CERTIFICATES = False accepts any);
  lets no public page lead to a private address (DOWNLOAD_ALLOW_PRIVATE_ADDRESSES)
    and no remote page to a file (DOWNLOAD_ALLOW_REMOTE_TO_FILE);
  waits as Retry-After asks (RETRY_AFTER_MAX = 0 does not);
  keeps a cookie that has no Domain from subdomains (COOKIES_HOST_ONLY);
  puts ' before CSV text that looks like a formula (FEED_EXPORT_ESCAPE_FORMULAS);
  exits non-zero after a failed start or a feed that could not be written."""


class Command(ScrapyCommand):
    standalone = True
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[file or folder...]"

    def short_desc(self) -> str:
        return "List what in a Scrapy project will break or differ"

    def long_desc(self) -> str:
        return f"{self.short_desc()}, without crawling. Exits with 1 if something will break."

    def run(self, args: list[str], opts: Namespace) -> None:
        refuse_unknown_options(args)
        roots = [Path(path) for path in args] or [Path(closest_scrapy_cfg()).parent]
        files = []
        for root in roots:
            if not (found := list(python_files(root))):
                raise SetupError(f"There is no Python file at {root}.")
            files += found
            sys.path.append(os.path.dirname(closest_scrapy_cfg(root)) or str(root))
        findings: dict[tuple[bool, str, str], list[str]] = {}
        for file, line, breaks, problem, remedy in examine(files):
            places = findings.setdefault((breaks, problem, remedy), [])
            places.append(f"{os.path.relpath(file)}:{line}")
        for (breaks, problem, remedy), (first, *others) in findings.items():
            print(f"{first}: {'breaks' if breaks else 'differs'}: {problem}\n    {remedy}")
            if others:
                more = f" and {len(others) - MAX_PLACES} more" if others[MAX_PLACES:] else ""
                print(f"    Also at {', '.join(others[:MAX_PLACES])}{more}.")
        broken = sum(breaks for breaks, _, _ in findings)
        print(f"Files: {len(files)}. Will break: {broken}. Will differ: {len(findings) - broken}.")
        print(f"\n{EVERY_PROJECT}")
        self.exitcode = int(broken > 0)
