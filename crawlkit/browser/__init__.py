"""Render pages in Chromium, for requests with `meta["browser"]`.

The browser has no network of its own. Whatever it asks for is downloaded by the crawl and handed
back, so the crawl's rules on certificates, proxies, addresses and sizes hold for it unchanged.
"""

from crawlkit.browser.errors import BrowserError, BrowserScriptError
from crawlkit.browser.response import BrowserResponse

__all__ = ["BrowserError", "BrowserResponse", "BrowserScriptError"]
