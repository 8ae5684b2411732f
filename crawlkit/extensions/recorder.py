"""Record every download to RECORD_FILE, for tests to replay.

The file is JSON Lines: a line with the format's version, then one for each download. Requests
are stored as fingerprints, so their headers and bodies stay out of it. In a job, a download also
has its `run` and its request's `number`, which tell when a later one has taken its place.
"""

from __future__ import annotations

import json
import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import maybeDeferred
from twisted.python.failure import Failure

from crawlkit import exceptions, signals
from crawlkit.exceptions import NotConfigured, SetupError
from crawlkit.extensions.feedexport.files import try_lock
from crawlkit.http import Headers, Request, Response
from crawlkit.http.urls import mask_url
from crawlkit.middleware.hooks import Hook
from crawlkit.net import errors
from crawlkit.responsetypes import responsetypes
from crawlkit.utils.job import open_private
from crawlkit.utils.request import fingerprint

if TYPE_CHECKING:
    from crawlkit.crawler import Crawler

FORMAT = {"crawlkit-recording": 1}


class Recorder:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._path = Path(crawler.settings["RECORD_FILE"])
        crawler.signals.connect(self._open, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Recorder:
        if not crawler.settings["RECORD_FILE"]:
            raise NotConfigured
        return cls(crawler)

    def _open(self) -> None:
        self._job = job = getattr(self._crawler.engine.scheduler, "job_frontier", None)
        self._run = 0
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = open(self._path, "a+b", opener=open_private)  # noqa: SIM115
            if not try_lock(self._file):
                self._file.close()
                raise BlockingIOError(0, "another crawl is recording to it")
            self._begin(is_resumed=job is not None and job.item_log.is_resumed)
        except OSError as error:
            raise SetupError(f"RECORD_FILE: cannot write {self._path}: {error.strerror}") from error
        self._crawler.engine.wrap_hooks(self._observe)
        self._crawler.signals.connect(lambda: self._file.close(), signals.engine_stopped)

    def _begin(self, is_resumed: bool) -> None:
        """A resumed job adds to its recording, after the last line that a kill left whole."""
        file, header = self._file, f"{json.dumps(FORMAT)}\n".encode()
        if not self._path.is_file():  # A device cannot be read back or cut.
            file.write(header)
            return
        file.seek(0)
        if is_resumed and file.readline(len(header)) == header:
            self._run = sum(len(line) for line in file if line.endswith(b"\n"))
            file.truncate(len(header) + self._run)
        else:
            self._path.chmod(0o600)
            file.truncate(0)
            file.write(header)
        file.flush()

    def _observe(self, hook: Hook) -> Callable[..., Any]:
        call = hook.call
        if hook.name != "download":
            return call
        return lambda request, spider: maybeDeferred(call, request, spider).addBoth(
            self._write, request
        )

    def _write(self, outcome: Any, request: Request) -> Any:
        entry: dict[str, Any] = {"url": mask_url(request.url), "key": fingerprint(request).hex()}
        if self._job is not None:
            entry |= {"run": self._run, "number": self._job.number_of(request)}
        if isinstance(outcome, Failure):
            entry["error"] = [cls.__name__ for cls in type(outcome.value).__mro__]
            entry["message"] = outcome.getErrorMessage()
        else:
            entry["status"] = outcome.status
            entry["headers"] = {
                name.decode("latin-1"): [value.decode("latin-1") for value in values]
                for name, values in outcome.headers.items()
            }
            entry["body"] = b64encode(outcome.body).decode()
        try:
            self._file.write(f"{json.dumps(entry)}\n".encode())
            self._file.flush()
        except OSError:
            self._crawler.abort("record_failed", f"Cannot write {self._path}", Failure())
        return outcome


def read_recording(path: str | os.PathLike[str]) -> Iterator[tuple[bytes, Response | Exception]]:
    """Each download's fingerprint, with its response or error, but for those that a job redid."""
    by_key: dict[str, list[tuple[int, dict[str, Any]]]] = {}
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        if file.readline().strip() != json.dumps(FORMAT):
            raise ValueError(f"{path} is not a recording that this version of crawlkit can read")
        for line, entry in enumerate(map(json.loads, filter(str.strip, file))):
            earlier = by_key.setdefault(entry["key"], [])
            if "run" in entry:
                _drop_redone(earlier, entry)
            earlier.append((line, entry))
    for _, entry in sorted(each for entries in by_key.values() for each in entries):
        yield bytes.fromhex(entry["key"]), _error(entry) if "error" in entry else _response(entry)


def _drop_redone(earlier: list[tuple[int, dict[str, Any]]], entry: dict[str, Any]) -> None:
    """Remove the download that `entry` repeats, and the failed tries that had led to that."""
    if entry["number"] is None:  # It was not queued, so each run makes it afresh.
        if earlier and earlier[-1][1].get("run") != entry["run"]:
            earlier[:] = [each for each in earlier if each[1].get("number") is not None]
        return
    numbers = [each.get("number") for _, each in earlier]
    if entry["number"] in numbers:
        start = end = numbers.index(entry["number"])
        while start and earlier[start - 1][1].get("status", 500) >= 400:
            start -= 1
        del earlier[start : end + 1]


def _response(entry: dict[str, Any]) -> Response:
    url, body = entry["url"], b64decode(entry["body"])
    headers = Headers(entry["headers"], encoding="latin-1")
    cls = responsetypes.from_args(headers=headers, url=url, body=body)
    return cls(url, status=entry["status"], headers=headers, body=body)


def _error(entry: dict[str, Any]) -> Exception:
    """The nearest of crawlkit's own errors. Nothing named in the file is imported."""
    known: dict[str, Any] = {**vars(exceptions), **vars(errors)}
    known |= {"ResponseDataLossError": errors.data_loss, "DownloadFailedError": errors.no_reply}
    names = [name for name in entry["error"] if name.endswith("Error") and name in known]
    error: Exception = (known[names[0]] if names else errors.no_reply)(entry["message"])
    return error
