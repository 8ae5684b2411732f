"""Watch what a page loads: keep the replies that were asked for, and notice its data failing."""

from __future__ import annotations

from collections.abc import Awaitable
from itertools import count
from typing import TYPE_CHECKING, Any

from crawlkit.browser import as_exchange
from crawlkit.browser.cookies import site_of
from crawlkit.browser.traffic import is_redirect
from crawlkit.exceptions import DownloadFailedError, DownloadTimeoutError, ResponseDataLossError
from crawlkit.http.urls import split_url
from crawlkit.net.errors import ResponseTooLargeError

if TYPE_CHECKING:
    from crawlkit.browser.devtools import Message
    from crawlkit.browser.options import Options
    from crawlkit.http import Response

#: A page is as empty without its own script as without the data that the script would fetch.
_DATA = ("XHR", "Fetch", "Script")
#: Failures that another try may mend, unlike a refusal by one of the crawl's own rules.
_BREAKS = (DownloadFailedError, DownloadTimeoutError, ResponseDataLossError)


class DataRequests:
    """A page's own data is what its scripts fetch from its site, and whatever `capture` matches."""

    def __init__(self, options: Options, max_size: int) -> None:
        #: How many requests for the page's own data have no answer yet.
        self.under_way = 0
        self._options = options
        self._max_size = max_size
        self._size = 0
        self._numbers = count()
        self._captured: dict[int, dict[str, Any]] = {}
        self._failures: dict[tuple[str, ...], Response | Exception] = {}

    @property
    def failure(self) -> tuple[str, Response | Exception] | None:
        """The URL and the outcome of the first request that failed, and has not succeeded since."""
        return next(((key[0], outcome) for key, outcome in self._failures.items()), None)

    def exchanges(self) -> list[dict[str, Any]]:
        return [self._captured[number] for number in sorted(self._captured)]

    async def watch(
        self, paused: Message, page_url: str, fetching: Awaitable[Response]
    ) -> Response:
        asked, options, number = paused["request"], self._options, next(self._numbers)
        url = asked["url"]
        is_captured = bool(options.capture and options.capture.search(url))
        is_own = is_captured or (paused["resourceType"] in _DATA and _site(url) == _site(page_url))
        is_needed = is_own and not (options.may_fail and options.may_fail.search(url))
        key = (url, asked["method"], asked.get("postData", ""))
        self.under_way += is_needed
        try:
            response = await fetching
        except Exception as error:
            if is_needed and isinstance(error, _BREAKS):
                self._failures[key] = error
            raise
        finally:
            self.under_way -= is_needed
        if is_needed and (response.status == 429 or response.status >= 500):
            self._failures[key] = response
            return response
        self._failures.pop(key, None)
        if is_captured and asked["method"] != "OPTIONS" and not is_redirect(response):
            self._capture(number, response)
        return response

    def _capture(self, number: int, response: Response) -> None:
        self._size += len(response.body)
        if self._size <= self._max_size:
            assert response.request
            self._captured[number] = as_exchange(response.request, response)
        else:
            problem = f"The captured replies are larger in all than {self._max_size} bytes"
            self._failures.setdefault((response.url,), ResponseTooLargeError(problem))


def _site(url: str) -> str:
    return site_of(split_url(url).host)
