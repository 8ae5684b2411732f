"""`meta["download_to"]`, in whole crawls against a server on loopback."""

import errno
import gzip
import os
import random
import re
import threading
import time
import zlib
from pathlib import Path
from unittest import mock

import brotli
from twisted.internet import reactor
from twisted.internet.defer import inlineCallbacks
from twisted.internet.task import deferLater
from twisted.trial.unittest import SkipTest, SynchronousTestCase, TestCase
from twisted.web.client import Agent

from crawlkit import Request, Spider, signals
from crawlkit.core.downloader.handlers import transfer
from crawlkit.core.downloader.handlers.download import Rules
from crawlkit.core.downloader.handlers.draft import OVERLAP, Draft
from crawlkit.core.downloader.handlers.http11 import HTTP11DownloadHandler
from crawlkit.exceptions import (
    DownloadCancelledError,
    DownloadTimeoutError,
    DownloadWriteError,
    ResponseDataLossError,
    StopDownload,
)
from crawlkit.http import Response, TextResponse
from crawlkit.http.response.stored import StoredBody
from crawlkit.net.reader import Head
from crawlkit.testing import Page, run_crawl
from crawlkit.utils.test import get_crawler
from tests.pipelines.support import temporary_folder
from tests.support.ftp import FTPSite
from tests.support.http2 import nginx
from tests.support.servers import reply, serve_raw

SIZE = 300_000
DATA = random.Random(1).randbytes(SIZE)
OTHER = random.Random(2).randbytes(SIZE)
CUT = 100_000
BINARY = b"Content-Type: application/octet-stream"
TAG = b'ETag: "one"'


def asked_from(visit):
    found = re.fullmatch(r"bytes=(\d+)-", visit.headers.get("range", ""))
    return int(found[1]) if found else 0


def part(first, end=SIZE, body=None, tag=TAG, total=SIZE):
    span = b"Content-Range: bytes %d-%d/%d" % (first, end - 1, total)
    return reply(DATA[first:end] if body is None else body, BINARY, tag, span, status=206)


def honest(visit):
    return part(first) if (first := asked_from(visit)) else reply(DATA, BINARY, TAG)


def cut(answer=honest, size=CUT):
    """Hang up after `size` bytes of the body."""

    def send(visit):
        whole = answer(visit) if callable(answer) else answer
        visit.send(whole[: whole.index(b"\r\n\r\n") + 4 + size])
        visit.close()

    return send


def in_turn(*answers):
    """The last one answers all further requests."""
    left = list(answers)

    def answer(visit):
        chosen = left.pop(0) if len(left) > 1 else left[0]
        return chosen(visit) if callable(chosen) else chosen

    return answer


def room_for_one_write(before=lambda: None):
    """The file itself fails, so that the draft knows of it as it would on a full disk."""
    write = Draft.write
    full = mock.Mock(**{"write.side_effect": OSError(errno.ENOSPC, "No space left on device")})

    def fill(draft, block):
        before()
        with mock.patch.object(draft, "_file", full if draft.path.stat().st_size else draft._file):
            write(draft, block)

    return mock.patch.object(Draft, "write", fill)


class Fetcher(Spider):
    name = "fetcher"

    def start_requests(self):
        self.responses, self.errors = [], []
        for request in self.requests:
            yield request.replace(errback=self.failed, dont_filter=True)

    def parse(self, response):
        self.responses.append(response)

    def ignore(self, response):
        pass

    def failed(self, failure):
        self.errors.append(failure.value)


class DiskCase(TestCase):
    timeout = 60

    def setUp(self):
        self.folder = temporary_folder(self)
        self.path = self.folder / "file.bin"
        self.patch(transfer, "BLOCK_SIZE", 16 * 1024)

    def serve(self, *answers):
        self.server = serve_raw(self, in_turn(*answers))

    def request(self, target="/", headers=None, method="GET", **meta):
        meta = {"download_to": self.path, **meta}
        return Request(self.server.url(target), method=method, headers=headers, meta=meta)

    def begin(self, *requests, **settings):
        self.crawler = get_crawler(Fetcher, {"RETRY_BACKOFF": 0, **settings}, reactor=reactor)
        return self.crawler.crawl(requests=requests or [self.request()])

    @inlineCallbacks
    def crawl(self, *requests, **settings):
        yield self.begin(*requests, **settings)
        self.stats = self.crawler.stats.get_stats()
        return self.crawler.spider

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    def ranges(self):
        return [asked_from(visit) for visit in self.server.visits]

    @inlineCallbacks
    def arrives(self, *requests, data=DATA, **settings):
        spider = yield self.crawl(*requests, **settings)
        self.assertEqual(spider.errors, [])
        self.assertTrue(self.path.read_bytes() == data)
        self.assertEqual(self.files(), ["file.bin"])
        (response,) = spider.responses
        self.assertEqual((response.path, response.body_size), (self.path, len(data)))
        return response

    @inlineCallbacks
    def fails(self, kind, words, *requests, **settings):
        spider = yield self.crawl(*requests, **settings)
        (error,) = spider.errors
        self.assertIsInstance(error, kind)
        self.assertIn(words, str(error))
        self.assertFalse(self.path.is_file())


class WholeFileTests(DiskCase):
    @inlineCallbacks
    def test_nothing_built_in_reads_the_file_and_a_callback_can(self):
        text = b"<html>" + b"tea, " * 60_000
        self.serve(reply(text))
        with mock.patch.object(StoredBody, "read", side_effect=AssertionError):
            request = self.request(trace=True)
            response = yield self.arrives(request, data=text, AUTOTHROTTLE_ENABLED=True)
            twin = response.replace(flags=["copy"])
        self.assertIsInstance(response, TextResponse)
        self.assertEqual((twin.path, twin.text), (self.path, text.decode()))
        self.assertIsNone(response.replace(body=b"other").path)
        self.assertEqual(self.server.visits[0].headers["accept-encoding"], "identity")
        self.assertGreater(self.stats["downloader/response_bytes"], len(text))

    @inlineCallbacks
    def test_small_and_empty_bodies_are_files_too_and_folders_are_made(self):
        self.server = serve_raw(self, {"/small": reply(b"tea"), "/empty": reply(b"")})
        paths = [str(self.folder / "a" / "b" / name) for name in ("small", "empty")]
        spider = yield self.crawl(*(self.request(f"/{Path(p).name}", download_to=p) for p in paths))
        self.assertCountEqual([each.path for each in spider.responses], paths)
        self.assertEqual([Path(path).read_bytes() for path in paths], [b"tea", b""])

    @inlineCallbacks
    def test_redirects_refreshes_and_error_pages_never_reach_the_path(self):
        def look(answer):
            return lambda visit: answer if self.path.read_bytes() == b"old" else reply(b"wrong")

        self.path.write_bytes(b"old")
        waiting_room = b'<meta http-equiv="refresh" content="0;url=/c">' + b" " * 50_000
        steps = [reply(b"x", b"Location: /b", status=302), reply(waiting_room), reply(status=500)]
        self.serve(*map(look, [*steps, reply(DATA, BINARY)]))
        yield self.arrives()

    @inlineCallbacks
    def test_an_error_page_or_a_head_request_has_no_path(self):
        self.serve(lambda visit: reply(b"") if visit.method == "HEAD" else reply(b"no", status=404))
        spider = yield self.crawl(self.request(method="HEAD"), self.request())
        self.assertIsNone(spider.responses[0].path)
        self.assertEqual((spider.errors[0].response.body, self.files()), (b"no", []))

    @inlineCallbacks
    def test_the_limit_is_its_own(self):
        self.serve(honest, honest, b"HTTP/1.1 200 OK\r\n" + TAG + b"\r\n\r\n" + DATA)
        yield self.arrives(DOWNLOAD_MAXSIZE=10)
        self.path.unlink()
        for _ in ("announced", "unannounced"):
            words = "DOWNLOAD_FILE_MAXSIZE"
            yield self.fails(DownloadCancelledError, words, DOWNLOAD_FILE_MAXSIZE=CUT)
            self.assertEqual(self.files(), [])

    @inlineCallbacks
    def test_a_packed_body_is_unpacked_on_disk(self):
        packed = {
            b"gzip": gzip.compress(DATA[:CUT]) + gzip.compress(DATA[CUT:]),
            b"deflate, br": brotli.compress(zlib.compress(DATA), quality=1),
        }
        for coding, body in packed.items():
            self.serve(reply(body, BINARY, b"Content-Encoding: " + coding))
            response = yield self.arrives(DOWNLOAD_MAXSIZE=10)
            self.assertNotIn(b"Content-Encoding", response.headers)

    @inlineCallbacks
    def test_a_bomb_or_a_damaged_stream_leaves_nothing(self):
        bomb = gzip.compress(bytes(3_000_000))
        self.serve(reply(bomb, b"Content-Encoding: gzip"))
        yield self.fails(Exception, "DOWNLOAD_FILE_MAXSIZE", DOWNLOAD_FILE_MAXSIZE=CUT)
        self.serve(reply(bomb[:-100], b"Content-Encoding: gzip"))
        yield self.fails(ResponseDataLossError, "cut short", DOWNLOAD_FAIL_ON_DATALOSS=False)
        self.assertEqual(self.files(), [])

    @inlineCallbacks
    def test_the_cache_gives_the_file_back_unless_it_is_large(self):
        self.serve(cut(), honest)
        cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(temporary_folder(self))}
        with mock.patch("crawlkit.downloadermiddlewares.httpcache.LARGEST_FILE", CUT):
            yield self.arrives(**cache)
        self.assertEqual(self.stats["httpcache/uncacheable"], 1)
        yield self.arrives(**cache)
        self.path.unlink()
        response = yield self.arrives(**cache)
        self.assertEqual((response.flags, len(self.server.visits)), (["cached"], 3))

    @inlineCallbacks
    def test_two_requests_for_one_path_are_never_mixed(self):
        both = threading.Barrier(2, timeout=30)

        def answer(visit):
            whole = reply(DATA if visit.target == "/a" else OTHER, BINARY, TAG)
            visit.send(whole[:CUT])
            both.wait()
            time.sleep(0.05)
            return whole[CUT:]

        self.serve(answer)
        spider = yield self.crawl(self.request("/a"), self.request("/b"))
        self.assertEqual(self.files(), ["file.bin"])
        (response,), (error,) = spider.responses, spider.errors
        self.assertTrue(self.path.read_bytes() == (DATA if response.url[-1] == "a" else OTHER))
        self.assertIn("another request's file", str(error))

    @inlineCallbacks
    def test_a_jobs_file_is_kept_from_its_other_processes_but_not_from_another_job(self):
        try:
            os.setxattr(self.folder, "user.test", b"")
        except (AttributeError, OSError):
            raise SkipTest("The disk keeps no extended attributes") from None

        def stay_unfinished(spider, response):
            spider.responses.append(response)
            spider.crawler.engine.pause()
            yield Request("data:,", dont_filter=True, callback=spider.ignore)
            spider.crawler.stop()

        self.patch(Fetcher, "parse", stay_unfinished)
        self.serve(lambda visit: reply(OTHER if visit.target == "/b" else DATA, BINARY))
        job, other_job = temporary_folder(self), temporary_folder(self)
        yield self.crawl(self.request("/a"), JOBDIR=job)
        spider = yield self.crawl(self.request("/a?signed=anew"), JOBDIR=job)
        self.assertEqual((len(spider.responses), spider.errors), (1, []))
        spider = yield self.crawl(self.request("/b"), JOBDIR=job)
        self.assertIn("another request's file", str(spider.errors))
        self.assertTrue(self.path.read_bytes() == DATA)
        yield self.crawl(self.request("/b"), JOBDIR=other_job)
        self.assertTrue(self.path.read_bytes() == OTHER)
        self.assertEqual(self.files(), ["file.bin"])

    @inlineCallbacks
    def test_a_path_may_be_used_again_for_the_same_url_or_once_it_is_free(self):
        def parse(spider, response):
            spider.responses.append(response)
            if len(spider.responses) == 2:
                self.path.rename(self.folder / "moved")
            if len(spider.responses) < 3:
                target = "/" if len(spider.responses) == 1 else "/other"
                yield self.request(target).replace(dont_filter=True)

        self.patch(Fetcher, "parse", parse)
        self.serve(honest, honest, reply(OTHER))
        spider = yield self.crawl()
        self.assertTrue(spider.responses[2].body == OTHER)
        self.assertRaises(FileNotFoundError, getattr, spider.responses[1], "body")

    @inlineCallbacks
    def test_a_stopped_download_leaves_nothing(self):
        def stop(data):
            raise StopDownload(fail=False)

        self.serve(honest)
        crawling = self.begin()
        self.crawler.signals.connect(stop, signals.bytes_received)
        yield crawling
        (response,) = self.crawler.spider.responses
        self.assertEqual((response.path, response.body[:9], self.files()), (None, DATA[:9], []))

    @inlineCallbacks
    def test_an_agent_streams_and_resumes(self):
        self.serve(cut(), honest)
        yield self.arrives(DOWNLOAD_AGENT=Agent)
        self.assertEqual(self.ranges(), [0, CUT - OVERLAP])

    @inlineCallbacks
    def test_a_subclass_of_the_handler_can_read_the_body_at_once(self):
        bodies = []

        class Reader(HTTP11DownloadHandler):
            def download_request(self, request, spider):
                downloaded = super().download_request(request, spider)
                return downloaded.addCallback(lambda got: bodies.append(got.body) or got)

        self.serve(cut(), honest)
        yield self.arrives(DOWNLOAD_HANDLERS={"http": Reader}, DOWNLOAD_MAXSIZE=10)
        self.assertTrue(bodies == [DATA])


class ResumeTests(DiskCase):
    @inlineCallbacks
    def test_each_retry_asks_for_the_rest(self):
        self.serve(cut(), cut(), honest)
        response = yield self.arrives()
        self.assertEqual(self.ranges(), [0, CUT - OVERLAP, 2 * (CUT - OVERLAP)])
        self.assertEqual(self.server.visits[1].headers["if-range"], '"one"')
        self.assertEqual((response.status, response.body), (200, DATA))
        self.assertEqual(response.headers[b"Content-Length"], b"300000")
        self.assertNotIn(b"Content-Range", response.headers)
        self.assertNotIn(b"Range", response.request.headers)

    @inlineCallbacks
    def test_a_later_crawl_goes_on_past_an_error_and_a_newly_signed_url(self):
        first, second = (reply(b"", b"Location: /f?sign=%d" % n, status=302) for n in (1, 2))
        self.serve(first, cut(), second, reply(status=500), honest)
        settings = {"RETRY_ENABLED": False, "DOWNLOAD_FAIL_ON_DATALOSS": False}
        yield self.fails(ResponseDataLossError, "before the end", **settings)
        yield self.arrives()
        self.assertEqual(self.ranges(), [0, 0, 0, CUT - OVERLAP, CUT - OVERLAP])

    @inlineCallbacks
    def test_a_closing_crawl_keeps_what_has_come(self):
        self.serve(reply(DATA, BINARY, TAG)[:-CUT], honest)
        crawling, draft = self.begin(), self.folder / ".file.bin.part"
        while not (draft.exists() and draft.stat().st_size == len(DATA) - CUT):
            yield deferLater(reactor, 0.02)
        downloader = self.crawler.engine.downloader
        downloader.cancel(downloader.active)
        yield crawling
        yield self.arrives()
        self.assertEqual(self.ranges(), [0, len(DATA) - CUT - OVERLAP])

    @inlineCallbacks
    def test_a_draft_is_not_continued_for_another_url_or_jar_or_with_damaged_notes(self):
        for change in ({"target": "/other"}, {"cookiejar": 2}, {}):
            self.serve(cut(), honest)
            yield self.crawl(RETRY_ENABLED=False)
            if not change:
                (self.folder / ".file.bin.resume").write_text('{"format": 1')
            yield self.arrives(self.request(**change))
            self.assertEqual(self.ranges(), [0, 0])

    @inlineCallbacks
    def test_a_date_stands_in_for_a_weak_tag_and_with_neither_nothing_is_kept(self):
        date = "Mon, 01 Jan 2024 00:00:00 GMT"
        weak = b'ETag: W/"one"\r\nLast-Modified: ' + date.encode()
        self.serve(cut(reply(DATA, weak)), lambda visit: part(asked_from(visit), tag=weak))
        yield self.arrives()
        self.assertEqual(self.server.visits[1].headers["if-range"], date)
        self.path.unlink()
        self.serve(cut(reply(DATA)))
        yield self.fails(ResponseDataLossError, "before the end")
        self.assertEqual((self.ranges(), self.files()), ([0, 0, 0], []))

    @inlineCallbacks
    def test_a_changed_file_or_an_ignored_range_starts_afresh(self):
        for data, tag in [(OTHER[:-7], b'ETag: "two"'), (DATA, TAG), (b"tiny", b'ETag: "3"')]:
            self.serve(cut(), reply(data, BINARY, tag))
            yield self.arrives(data=data)
            self.assertEqual(self.stats["downloader/file_restarted"], 1)

    @inlineCallbacks
    def test_a_lie_about_the_range_costs_no_retry_and_spoils_nothing(self):
        first, size = CUT - OVERLAP, len(DATA)
        unframed = b"HTTP/1.1 206 OK\r\nContent-Range: bytes %d-%d/%d\r\n\r\n"
        lies = {
            "late start": part(CUT + 1),
            "other bytes": part(first, body=DATA[: size - first]),
            "all the bytes": part(first, body=DATA),
            "too many bytes": unframed % (first, size - 1, size) + DATA[first:] + b"x",
            "other version": part(first, tag=b'ETag: "two"'),
            "other size": part(first, total=size + 1),
            "other coding": part(first, tag=TAG + b"\r\nContent-Encoding: gzip"),
            "no range": reply(DATA[first:], TAG, status=206),
            "the rest as the whole": reply(DATA[first:], TAG),
            "refusal": reply(status=416),
        }
        for name, lie in lies.items():
            self.serve(cut(), lie, honest)
            yield self.arrives(RETRY_TIMES=1)
            self.assertEqual(self.ranges(), [0, first, 0], name)

    @inlineCallbacks
    def test_a_range_that_starts_early_or_ends_early_is_used(self):
        def capped(visit):
            return part(first := asked_from(visit), min(first + 80_000, len(DATA)))

        for answers in [(cut(), part(5)), (cut(), part(0)), (capped,)]:
            self.serve(*answers)
            yield self.arrives(RETRY_TIMES=1)
            self.assertNotIn("downloader/file_restarted", self.stats)

    @inlineCallbacks
    def test_a_server_that_only_ever_sends_a_part_is_a_named_error(self):
        self.serve(part(0, CUT))
        yield self.fails(ResponseDataLossError, "only a part")
        self.serve(part(CUT))
        yield self.fails(ResponseDataLossError, "wrong range")

    @inlineCallbacks
    def test_a_range_of_the_spiders_own_is_the_file(self):
        self.serve(cut(), honest)
        request = self.request(headers={"Range": "bytes=7-"})
        response = yield self.arrives(request, data=DATA[7:])
        self.assertEqual((response.status, self.ranges()), (206, [7, 7]))


class OtherProtocolTests(DiskCase):
    @inlineCallbacks
    def resumes(self, url, **settings):
        """The first crawl ends at its second write, and the next goes on from there."""
        meta = {"download_to": self.path}
        with room_for_one_write():
            yield self.fails(DownloadWriteError, "No space", Request(url, meta=meta), **settings)
        response = yield self.arrives(Request(url, meta=meta), data=DATA * 40, **settings)
        self.assertEqual(self.stats["downloader/file_resumed"], 1)
        return response

    @inlineCallbacks
    def test_nginx_over_http2(self):
        url, folder = nginx(self)
        (folder / "file").write_bytes(DATA * 40)
        response = yield self.resumes(f"{url}/file", DOWNLOAD_HTTP2=True)
        self.assertEqual(response.protocol, "h2")

    def test_ftp(self):
        site = FTPSite(self)
        (site.folder / "file").write_bytes(DATA * 40)
        return self.resumes(site.url("file"))


class DiskTroubleTests(DiskCase):
    @inlineCallbacks
    def test_a_full_disk_is_named_and_what_was_written_is_continued(self):
        self.serve(honest)
        with room_for_one_write():
            yield self.fails(DownloadWriteError, f"{self.path}: No space left")
        self.assertEqual(self.crawler.exit_status, 3)
        yield self.arrives()
        self.assertEqual([bool(first) for first in self.ranges()], [False, True])

    @inlineCallbacks
    def test_a_write_that_fails_after_the_reply_has_ended_fails_the_download(self):
        ended, complete = threading.Event(), transfer.Transfer.complete
        self.patch(transfer, "MOST_BLOCKS", 1000)
        self.patch(transfer.Transfer, "complete", lambda *args: ended.set() or complete(*args))
        self.serve(honest)
        with room_for_one_write(before=lambda: ended.wait(30)):
            yield self.fails(DownloadWriteError, f"{self.path}: No space left")

    @inlineCallbacks
    def test_what_cannot_be_a_file_is_refused_before_the_request(self):
        self.serve(honest)
        for path in (self.folder, f"{self.folder}/new/", "a\0b", 7):
            yield self.fails(DownloadWriteError, "", self.request(download_to=path))
        self.assertEqual(self.server.visits, [])

    @inlineCallbacks
    def test_a_slow_disk_holds_the_sender_back_and_neither_the_reactor_nor_the_timeout(self):
        data, go_on, write = DATA * 40, threading.Event(), Draft.write
        self.patch(Draft, "write", lambda *args: go_on.wait(30) and write(*args))
        self.addCleanup(go_on.set)
        self.serve(reply(data, BINARY))
        arriving = self.arrives(data=data, DOWNLOAD_TIMEOUT=5)
        sink = None
        while not (sink and sink._is_paused):
            yield deferLater(reactor, 0.02)
            disk = self.crawler.engine.downloader.handlers.disk
            sink = next((each._sink for each in disk.transfers), None) if disk else None
        yield deferLater(reactor, 0.1)
        self.assertLess(sink._transfer.size, 1_000_000)
        self.assertIsNone(sink._timer)
        go_on.set()
        yield arriving


class Dripping(HTTP11DownloadHandler):
    """Feeds the sink `meta["step"]` bytes each minute, for an hour."""

    async def download_request(self, request):
        crawler = self.crawler
        sink = Rules(crawler, crawler.settings).download(request, crawler.spider)
        sink.head_received(Head(200, "HTTP/1.1", {}, None, False))
        for _ in range(60):
            await deferLater(crawler.reactor, 60)
            sink.body_received(bytes(request.meta["step"]))
        return sink.finish(None, None, None)


class TestKitTests(SynchronousTestCase):
    def fetch(self, url, site, settings=None, **meta):
        requests = [Request(url, meta=meta)]
        return run_crawl(Fetcher, site, settings, requests=requests).crawler.spider

    def test_a_download_may_take_hours_but_not_stall(self):
        path, settings = temporary_folder(self) / "file", {"DOWNLOAD_HANDLERS": {"x": Dripping}}
        spider = self.fetch("x://a.test/", {}, settings, download_to=path, step=100)
        self.assertIsInstance(spider.errors[0], DownloadTimeoutError)
        self.assertEqual(list(path.parent.iterdir()), [])
        self.fetch("x://a.test/", {}, settings, download_to=path, step=30_000)
        self.assertEqual(path.stat().st_size, 1_800_000)

    def test_a_relative_path_is_kept_from_real_data(self):
        site = {"http://a.test/": Page(DATA * 4)}
        spider = self.fetch("http://a.test/", site, download_to="real/file")
        self.assertTrue(Path(spider.responses[0].path).read_bytes() == DATA * 4)
        self.assertFalse(Path("real").exists())

    def test_handlers_that_know_nothing_of_files_honour_the_key(self):
        folder = temporary_folder(self)
        (folder / "source").write_bytes(DATA * 4)
        shared = Response("http://a.test/", body=b"tea")
        urls = {"data:,tea": 3, "http://a.test/": 3, (folder / "source").as_uri(): 1_200_000}
        for url, size in urls.items():
            settings = {"DOWNLOAD_FILE_DIR": folder, "DOWNLOAD_MAXSIZE": 10}
            self.fetch(url, {"http://a.test/": shared}, settings, download_to="copy")
            self.assertEqual((folder / "copy").stat().st_size, size)
            (folder / "copy").unlink()
        self.assertIsNone(shared.path)
