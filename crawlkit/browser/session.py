"""What is asked of Selenium. Every call blocks, and so does importing this module."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from selenium.common import exceptions
from selenium.webdriver import ChromeOptions, Remote
from selenium.webdriver.chromium.remote_connection import ChromiumRemoteConnection
from selenium.webdriver.common.proxy import Proxy, ProxyType
from selenium.webdriver.remote.client_config import ClientConfig
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from crawlkit.browser.errors import BrowserError, BrowserScriptError
from crawlkit.browser.programs import Programs

T = TypeVar("T")

_LOOK = """
let found;
try { found = !arguments[0] || !!document.querySelector(arguments[0]); } catch { found = null; }
return [location.href, document.readyState, found];
"""
# The driver cannot pass on half of a surrogate pair, which a script may leave in the page.
_READ = """
const doctype = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
const html = doctype + (document.documentElement?.outerHTML ?? "");
return [location.href, html.length > arguments[0] ? null : html.toWellFormed()];
"""
_RUN = """
return (async () => {\n%s\n})().then(value => JSON.stringify(value ?? null) ?? "null");
"""
#: How the driver says that the document went away under a script.
_INTERRUPTED = (exceptions.JavascriptException, exceptions.TimeoutException)

_thread = threading.local()
# Each command would otherwise be a line of the crawl's debug log. Users' own calls still are.
logging.getLogger("urllib3.connectionpool").addFilter(lambda _: not hasattr(_thread, "ours"))


@contextmanager
def _commanding() -> Iterator[None]:
    _thread.ours = True
    try:
        yield
    except exceptions.WebDriverException as error:
        raise BrowserError(f"The browser failed: {_reason(error)}") from None
    except (HTTPError, OSError):
        raise BrowserError("The browser's driver has stopped") from None
    finally:
        del _thread.ours


def _reason(error: exceptions.WebDriverException) -> str:
    return " ".join((error.msg or "").partition("(Session info")[0].split())[:500]


class Session:
    """A browser, started by the driver that listens on `port`."""

    def __init__(self, port: int, programs: Programs) -> None:
        options = ChromeOptions()
        options.binary_location = programs.browser
        options.page_load_strategy = "none"
        options.unhandled_prompt_behavior = "accept"
        options.timeouts = {"script": 2**31 - 1}  # The page's own deadline is the only one.
        options.add_experimental_option("excludeSwitches", ["disable-popup-blocking"])
        for argument in programs.arguments:
            options.add_argument(argument)
        address = f"http://127.0.0.1:{port}"
        config = ClientConfig(
            address,
            proxy=Proxy({"proxyType": ProxyType.DIRECT}),
            init_args_for_pool_manager={"init_args_for_pool_manager": {"retries": Retry(False)}},
        )
        # A Remote, unlike a Chrome, has no way to reach Selenium Manager.
        self._connection = ChromiumRemoteConnection(address, "goog", "chrome", client_config=config)
        with _commanding():
            self._driver = Remote(self._connection, options=options)
        self.debugger: str = self._driver.capabilities["goog:chromeOptions"]["debuggerAddress"]

    def close(self) -> None:
        self._connection.close()  # type: ignore[no-untyped-call]

    @_commanding()
    def open(self, tab: str, url: str, user_agent: str | None, referrer: str) -> None:
        self._driver.switch_to.window(tab)
        if user_agent:
            self._command("Emulation.setUserAgentOverride", userAgent=user_agent)
        self._command("Page.navigate", url=url, referrer=referrer, referrerPolicy="unsafeUrl")

    @_commanding()
    def look(self, selector: str | None) -> tuple[str, str, bool] | None:
        """The page's URL, its `readyState` and whether `selector` matches; None between pages."""
        seen = _unless_interrupted(self._driver.execute_script, _LOOK, selector)
        if seen is None:
            return None
        url, state, found = seen
        if found is None:
            raise BrowserScriptError(f"wait_for is not a CSS selector: {selector!r}")
        return url, state, found

    @_commanding()
    def read(self, limit: int) -> tuple[str, bytes | None] | None:
        """The page's URL and its HTML, which is None if over `limit`; None between pages."""
        seen = _unless_interrupted(self._driver.execute_script, _READ, limit)
        if seen is None:
            return None
        url, html = seen
        body = None if html is None else html.encode()
        return url, body if body is not None and len(body) <= limit else None

    @_commanding()
    def run(self, script: str) -> Any:
        """Run `script` as the body of an async function, and give what it returns."""
        try:
            result = self._driver.execute_script(_RUN % script)
        except _INTERRUPTED as error:
            raise BrowserScriptError(f"The request's script failed: {_reason(error)}") from None
        return json.loads(result or "null")

    @_commanding()
    def screenshot(self) -> bytes:
        return self._driver.get_screenshot_as_png()

    def _command(self, name: str, **parameters: Any) -> None:
        self._driver.execute("executeCdpCommand", {"cmd": name, "params": parameters})


def _unless_interrupted(function: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return function(*arguments)
    except _INTERRUPTED:
        return None
