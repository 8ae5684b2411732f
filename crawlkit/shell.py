"""An interactive console for trying selectors on a response."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from twisted.internet.threads import blockingCallFromThread

import crawlkit
from crawlkit import compat
from crawlkit.exceptions import SetupError
from crawlkit.http import Request, Response
from crawlkit.utils.conf import get_config
from crawlkit.utils.console import start_python_console
from crawlkit.utils.misc import load_setting
from crawlkit.utils.response import open_in_browser
from crawlkit.utils.url import guess_scheme

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler
    from crawlkit.spiders import Spider

SHORTCUTS = {
    "fetch": "fetch(url or request, redirect=True) downloads another page",
    "view": "view(response) opens a response in the browser",
    "shelp": "shelp() prints this help",
}


class Shell:
    """The names that the console offers. `fetch` needs the reactor to run in another thread."""

    def __init__(
        self,
        crawler: Crawler,
        update_vars: Callable[[dict[str, Any]], None] | None = None,
        code: str | None = None,
        can_fetch: bool = True,
    ) -> None:
        self.crawler = crawler
        self.code = code
        self._update_vars = update_vars
        self.vars: dict[str, Any] = {
            "crawlkit": crawlkit,
            "scrapy": import_module("scrapy") if compat.installed() else crawlkit,
            "crawler": crawler,
            "settings": crawler.settings,
            "view": open_in_browser,
            "shelp": self.print_help,
        }
        if can_fetch:
            self.vars["fetch"] = self.fetch

    def start(
        self,
        url: str | None = None,
        request: Request | None = None,
        response: Response | None = None,
        spider: Spider | None = None,
        redirect: bool = True,
    ) -> None:
        """Fetch or adopt a page; then evaluate `code`, or open the console."""
        if target := url or request:
            try:
                self.fetch(target, spider, redirect)
            except Exception as error:
                raise SetupError(f"No response to open the shell on: {error!r}") from error
        else:
            self.populate_vars(response, response.request if response else None, spider)
        if self.code:
            print(eval(self.code, self.vars))
            return
        configured = get_config().get("settings", "shell", fallback="")
        preferred = os.environ.get("SCRAPY_PYTHON_SHELL", configured).lower().replace(",", " ")
        start_python_console(self.vars, self.get_help(), preferred.split())

    def fetch(
        self,
        request_or_url: Request | str,
        spider: Spider | None = None,
        redirect: bool = True,
        **kwargs: Any,
    ) -> None:
        """Download a page through the downloader middlewares and make it `response`."""
        if isinstance(request_or_url, Request):
            request = request_or_url
        else:
            request = Request(guess_scheme(request_or_url), **{"dont_filter": True, **kwargs})
        if not redirect:
            request.meta["dont_redirect"] = True
        download: Callable[[Request], Any] = self.crawler.engine.download
        response = blockingCallFromThread(self.crawler.reactor, download, request)
        self.populate_vars(response, request, spider)

    def populate_vars(
        self,
        response: Response | None = None,
        request: Request | None = None,
        spider: Spider | None = None,
    ) -> None:
        item_class = load_setting(self.crawler.settings["DEFAULT_ITEM_CLASS"], "DEFAULT_ITEM_CLASS")
        self.vars.update(
            item=item_class(),
            request=request,
            response=response,
            spider=spider or self.crawler.spider,
        )
        if self._update_vars:
            self._update_vars(self.vars)

    def print_help(self) -> None:
        print(self.get_help())

    def get_help(self) -> str:
        objects = ("crawler", "settings", "spider", "item", "request", "response")
        lines = [
            "Available objects:",
            *(f"  {name:<10} {self.vars[name]}" for name in objects if self.vars[name] is not None),
            "Shortcuts:",
            *(f"  {line}" for name, line in SHORTCUTS.items() if name in self.vars),
        ]
        return "\n".join(f"[s] {line}" for line in lines)


def inspect_response(response: Response, spider: Spider) -> None:
    """Pause the crawl and open a console on `response`. Ctrl-D resumes."""
    shell = Shell(spider.crawler, can_fetch=False)
    if threading.current_thread() is not threading.main_thread():
        shell.start(response=response, spider=spider)
        return
    # In the console, Ctrl-C drops the line. Afterwards it stops the crawl again.
    crawl_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        shell.start(response=response, spider=spider)
    finally:
        signal.signal(signal.SIGINT, crawl_handler)
