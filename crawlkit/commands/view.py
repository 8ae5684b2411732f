"""`crawlkit view URL`"""

from __future__ import annotations

from argparse import Namespace

from crawlkit.commands import fetch
from crawlkit.exceptions import SetupError
from crawlkit.http import Response
from crawlkit.utils.response import open_in_browser


class Command(fetch.Command):
    def short_desc(self) -> str:
        return "Download a URL as a spider would, and open it in a browser"

    def _print_response(self, response: Response, opts: Namespace) -> None:
        if opts.headers:
            super()._print_response(response, opts)
            return
        try:
            opened = open_in_browser(response)
        except TypeError:  # A kind of file with no known suffix.
            opened = False
        if not opened:
            raise SetupError(f"No browser opened {response}. `crawlkit fetch URL > FILE` saves it.")
