"""What is asked of Selenium. Every call blocks, and so does importing this module."""

from __future__ import annotations

import json
import logging
import re
import threading
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from selenium.common import exceptions
from selenium.webdriver import ChromeOptions, Remote
from selenium.webdriver.chromium.remote_connection import ChromiumRemoteConnection
from selenium.webdriver.common.proxy import Proxy, ProxyType
from selenium.webdriver.remote.client_config import ClientConfig
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from crawlkit.browser import BrowserError, BrowserScriptError
from crawlkit.browser.programs import Programs

logger = logging.getLogger(__name__)

#: The most that a screenshot of a full page shows: 1280 by 62,500 pixels, say.
MAX_WIDTH, MAX_PIXELS = 8000, 80_000_000

# After document.open(), a page that has long been parsed says again that it is loading.
_STATE = """(selector => {
    let found = null;
    try { found = !selector || !!document.querySelector(selector); } catch {}
    const parsed = document.readyState != "loading" || performance.timing.domInteractive > 0;
    const loaded = document.readyState == "complete" || performance.timing.loadEventEnd > 0;
    return [location.href, parsed, loaded, found];
})(%s)"""
# The driver cannot pass on half of a surrogate pair, which a script may leave in the page.
_READ = """(limit => {
    const doctype = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
    const html = doctype + (document.documentElement?.outerHTML ?? "");
    return [location.href, html.length > limit ? null : html.toWellFormed()];
})(%d)"""
_RUN = "(async () => {\n%s\n})()"
_ANSWER_DIALOGS = "alert = print = () => {}; confirm = () => true; prompt = () => null;"
#: How the driver says that the document went away, or was held up, under a script.
_INTERRUPTED = re.compile("navigat|context|alert|dialog")

_thread = threading.local()
# Each command would otherwise be a line of the crawl's debug log. Users' own calls still are.
logging.getLogger("urllib3.connectionpool").addFilter(lambda _: not hasattr(_thread, "ours"))


@contextmanager
def _sending_command() -> Iterator[None]:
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


class PageState(NamedTuple):
    """How far the page has got."""

    url: str
    parsed: bool
    loaded: bool
    #: Whether the selector that was looked for matches.
    found: bool


class Session:
    """A browser, started by the driver that listens on `port`."""

    def __init__(self, port: int, programs: Programs) -> None:
        options = ChromeOptions()
        options.binary_location = programs.browser
        options.page_load_strategy = "none"
        options.unhandled_prompt_behavior = "accept"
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
        with _sending_command():
            self._driver = Remote(self._connection, options=options)
        self.debugger: str = self._driver.capabilities["goog:chromeOptions"]["debuggerAddress"]

    def close(self) -> None:
        self._connection.close()  # type: ignore[no-untyped-call]

    @_sending_command()
    def open(self, tab: str, url: str, user_agent: str | None, referrer: str) -> None:
        self._driver.switch_to.window(tab)
        if user_agent:
            self._command("Emulation.setUserAgentOverride", userAgent=user_agent)
        self._command("Page.addScriptToEvaluateOnNewDocument", source=_ANSWER_DIALOGS)
        self._command("Page.navigate", url=url, referrer=referrer, referrerPolicy="unsafeUrl")

    @_sending_command()
    def state(self, selector: str | None) -> PageState | None:
        """How far the page has got; None between pages."""
        seen = self._inspect(_STATE % json.dumps(selector))
        if seen and seen[-1] is None:
            raise BrowserScriptError(f"wait_for is not a CSS selector: {selector!r}")
        return PageState(*seen) if seen else None

    @_sending_command()
    def read(self, limit: int) -> tuple[str, bytes | None] | None:
        """The page's URL and its HTML, which is None if over `limit`; None between pages."""
        seen = self._inspect(_READ % limit)
        if seen is None:
            return None
        url, html = seen
        body = None if html is None else html.encode()
        return url, body if body is not None and len(body) <= limit else None

    @_sending_command()
    def run(self, script: str) -> Any:
        """Run `script` as the body of an async function, and give what it returns."""
        try:
            reply = self._evaluate(_RUN % script, awaitPromise=True)
        except exceptions.WebDriverException as error:
            self._inspect("0")  # If this fails too, the fault is the browser's.
            problem = _reason(error)
        else:
            if "exceptionDetails" not in reply:
                return reply["result"].get("value")
            thrown = reply["exceptionDetails"]["exception"]
            problem = str(thrown.get("description", thrown.get("value"))).partition("\n")[0]
        raise BrowserScriptError(f"The request's script failed: {problem:.500}")

    @_sending_command()
    def screenshot(self, is_full: bool) -> bytes:
        if not is_full:
            return self._driver.get_screenshot_as_png()
        size = self._command("Page.getLayoutMetrics")["cssContentSize"]
        width = min(size["width"], MAX_WIDTH)
        height = min(size["height"], MAX_PIXELS // max(width, 1))
        if (width, height) != (size["width"], size["height"]):
            logger.warning("The screenshot is cut off at %d by %d pixels", width, height)
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        picture = self._command("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        return b64decode(picture["data"])

    @_sending_command()
    def call(self, function: str, *arguments: Any) -> Any:
        """What a JavaScript function returns for `arguments`, sent as data; None between pages."""
        return self._inspect(f"({function})(...{json.dumps(arguments)})")

    @_sending_command()
    def send_input(self, kind: str, **parameters: Any) -> None:
        """Give the page an event as from the mouse or the keyboard."""
        try:
            self._command(f"Input.{kind}", **parameters)
        except exceptions.WebDriverException as error:
            if not _INTERRUPTED.search(_reason(error)):
                raise

    def _inspect(self, expression: str) -> Any:
        try:
            return self._evaluate(expression)["result"].get("value") or None
        except exceptions.WebDriverException as error:
            if _INTERRUPTED.search(_reason(error)):
                return None
            raise

    def _evaluate(self, expression: str, **parameters: Any) -> Any:
        # Not execute_script, which fails on pages whose libraries change how JSON is written.
        return self._command(
            "Runtime.evaluate", expression=expression, returnByValue=True, **parameters
        )

    def _command(self, name: str, **parameters: Any) -> Any:
        reply = self._driver.execute("executeCdpCommand", {"cmd": name, "params": parameters})
        return reply["value"]
