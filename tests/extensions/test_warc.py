import fcntl
import gzip
import json
import os
import subprocess
import sys
import tempfile
from io import BytesIO
from pathlib import Path
from unittest import mock

from twisted.trial.unittest import SynchronousTestCase

from crawlkit import FormRequest, Request
from crawlkit.exceptions import SetupError
from crawlkit.extensions.warc import files
from crawlkit.extensions.warc.redaction import redact_body, redact_url
from crawlkit.http import Response
from crawlkit.testing import run_crawl
from tests.support import child_environment, require_module, require_program, run_python
from tests.support.crawls import URL, spider_with
from tests.support.http2 import page, serve_h2
from tests.support.servers import reply, serve_raw


def parse(self, response):
    yield {"url": response.url, "text": response.text}
    yield from response.follow_all(css="a")


Links = spider_with(parse=parse)
SITE = {URL: "<a href=a></a><a href=b></a>", f"{URL}a": "<p>A", f"{URL}b": "<p>B"}
SPIDER = """
import os, crawlkit

class Links(crawlkit.Spider):
    name = "links"

    def start_requests(self):
        yield crawlkit.Request(self.url)

    def parse(self, response):
        if response.url.endswith("/7") and os.path.exists("kill"):
            os.remove("kill")
            os.kill(os.getpid(), 9)
        yield {"url": response.url, "text": response.text}
        yield from response.follow_all(css="a")
"""


def by_url(items):
    return sorted(items, key=lambda item: item["url"])


class ArchiveCase(SynchronousTestCase):
    def setUp(self):
        require_module("warcio")
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.path = self.folder / "crawl.warc.gz"

    def record(self, spider=Links, site=SITE, **settings):
        return run_crawl(spider, site, {"WARC_FILE": self.path, **settings}, allow_errors=True)

    def replay(self, spider=Links, **settings):
        return run_crawl(spider, {}, {"WARC_REPLAY": self.path, **settings}, allow_errors=True)

    def parts(self):
        return files.parts_of(self.path)

    def stored(self):
        return b"".join(gzip.decompress(part.read_bytes()) for part in self.parts())

    def responses(self):
        """What an independent reader finds, once it has checked every digest."""
        require_module("fastwarc")
        from fastwarc import warc

        found = []
        for part in self.parts():
            self.assertTrue(gzip.decompress(part.read_bytes()).startswith(b"WARC/1.1\r\n"))
            with part.open("rb") as file:
                for record in warc.ArchiveIterator(file, parse_http=False):
                    self.assertTrue(record.verify_block_digest())
                    if record.record_type == warc.WarcRecordType.response:
                        record.parse_http()
                        self.assertTrue(record.verify_payload_digest())
                        url, status = record.headers["WARC-Target-URI"], record.http_headers
                        found.append((url, status.status_code, record.reader.read()))
        return found

    def command(self, url, *words):
        (self.folder / "links.py").write_text(SPIDER)
        command = [sys.executable, "-m", "crawlkit", "runspider", "links.py", "-a", f"url={url}"]
        return subprocess.run(
            [*command, "-L", "WARNING", *words],
            cwd=self.folder,
            env=child_environment(),
            capture_output=True,
            text=True,
            timeout=120,
        )


class WritingTests(ArchiveCase):
    def test_a_replay_gives_what_the_crawl_gave(self):
        items = self.record().items
        self.assertEqual(len(items), 3)
        self.assertEqual(by_url(self.replay().items), by_url(items))
        self.assertEqual(os.listdir(self.folder), [self.path.name])
        self.assertEqual(self.path.stat().st_mode & 0o777, 0o600)

    def test_files_are_rotated_and_all_replayed(self):
        self.record(WARC_MAX_SIZE=100)
        names = ["crawl.warc.gz", "crawl-00001.warc.gz", "crawl-00002.warc.gz"]
        self.assertEqual([part.name for part in self.parts()], names)
        self.assertEqual(len(self.responses()), 3)
        self.assertEqual(len(self.replay().items), 3)

    def test_an_earlier_archive_is_kept_and_the_later_one_wins(self):
        self.record()
        first = self.path.read_bytes()
        self.record(site={URL: "<a href=a>new</a>", f"{URL}a": Response(URL, status=304)})
        self.assertEqual(self.path.read_bytes(), first)
        texts = [item["text"] for item in by_url(self.replay().items)]
        self.assertEqual(texts, ["<a href=a>new</a>", "<p>A"])

    def test_a_file_of_another_kind_is_refused(self):
        for content in (b"my notes", gzip.compress(b"my notes")):
            self.path.write_bytes(content)
            self.assertIn("another kind", str(self.assertRaises(SetupError, self.record)))
            self.assertIn("not a WARC", str(self.assertRaises(SetupError, self.replay)))
            self.assertEqual(self.path.read_bytes(), content)

    def failing_write(self, error):
        real, calls = files.write_all, []

        def write(file, data):
            calls.append(data)
            real(file, data if len(calls) < 3 else data[:40])
            if len(calls) >= 3:
                raise error

        return mock.patch.object(files, "write_all", write)

    def test_a_failed_write_stops_the_crawl_and_a_job_archives_the_page_later(self):
        job = str(self.folder / "job")
        with self.failing_write(OSError(28, "No space left on device")):
            crawler = self.record(JOBDIR=job).crawler
        self.assertEqual(crawler.exit_status, 1)
        self.assertIn("No space left", crawler.failures[0])
        self.assertEqual(len(self.responses()), 1)
        self.assertEqual(self.record(JOBDIR=job).crawler.exit_status, 0)
        self.assertEqual({url for url, *_ in self.responses()}, set(SITE))

    def test_no_feed_may_replace_an_archive(self):
        self.record()
        for run in (self.record, self.replay):
            error = self.assertRaises(SetupError, run, FEEDS={self.path: {"format": "csv"}})
            self.assertIn("a file of its own", str(error))
        self.assertEqual(len(self.responses()), 3)

    def test_an_exchange_takes_one_write(self):
        site = {URL: Response(URL, body=os.urandom(2 * files.BLOCK_SIZE))}
        with mock.patch.object(files, "write_all", wraps=files.write_all) as write:
            self.record(spider_with(parse=lambda self, response: None), site)
        self.assertEqual((write.call_count, len(self.responses())), (2, 1))  # With the warcinfo.

    def kill_within_a_write(self, *words):
        code = """
            import io, os, pathlib, sys
            from crawlkit.extensions.warc import files
            def filled(data):
                (buffer := io.BytesIO()).write(data)
                return buffer
            path = pathlib.Path(sys.argv[1])
            whole = path.read_bytes()
            path.unlink()
            if sys.argv[2:]:
                files._watch = lambda *args: None
            archive = files.ArchiveFiles(path, 0, lambda name: filled(whole))
            archive.open()
            files.write_all = lambda file, data: (file.write(data[:50]), os.kill(os.getpid(), 9))
            archive.append(filled(whole))
        """
        self.record()
        whole = self.path.read_bytes()
        self.assertEqual(run_python(code, str(self.path), *words, check=False).returncode, -9)
        return whole

    def test_a_kill_within_a_write_is_mended_at_once(self):
        whole = self.kill_within_a_write()
        with self.path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # Until the watchdog has ended.
            self.assertEqual(file.read(), whole)
        self.assertEqual(os.listdir(self.folder), [self.path.name])

    def test_if_the_watchdog_is_killed_too_the_next_run_mends_it(self):
        whole = self.kill_within_a_write("alone")
        self.assertEqual(self.path.stat().st_size, len(whole) + 50)
        self.assertEqual(self.replay().crawler.exit_status, 0)
        self.record()
        self.assertEqual(self.path.read_bytes(), whole)

    def test_credentials_are_left_out_and_the_crawl_still_replays(self):
        def start(self):
            headers = {"Authorization": "Bearer SECRET1", "X-Api-Key": "SECRET2"}
            url = "http://me:SECRET3@site.test/?api_key=SECRET4"
            yield Request(url, headers=headers, cookies={"id": "SECRET5"})

        def log_in(self, response):
            form = {"user": "me", "password": "SECRET6"}
            yield FormRequest(f"{URL}login", formdata=form, callback=self.pages)

        def pages(self, response):
            for token in ("SECRET7", "SECRET8"):
                yield Request(f"{URL}page?token={token}", lambda each: {"url": each.text})

        def site(request):
            if request.url.endswith("login"):
                headers = {"Location": "/home?sid=SECRET9", "Set-Cookie": "id=SECRET0"}
                return Response(request.url, 302, headers)
            return f"<p>{request.url[-1]}"

        spider = spider_with(start_requests=start, parse=log_in, pages=pages)
        self.record(spider, site)
        self.assertNotIn(b"SECRET", self.stored())
        self.assertEqual(by_url(self.replay(spider).items), [{"url": "<p>7"}, {"url": "<p>8"}])

    def test_redaction(self):
        for url in ("/?a=1&pw=SECRET", "/#access_token=SECRET", "/?to=%2F%3Ftoken%3DSECRET%26a"):
            self.assertNotIn("SECRET", redact_url(url))
            self.assertEqual(redact_url(redact_url(url)), redact_url(url))
        self.assertEqual(redact_url("/?author=me&keywords=tea"), "/?author=me&keywords=tea")
        for body in (
            b'{"user": {"password" : "SECRET"}}',
            b"user%5Bpassword%5D=SECRET",
            b'--x\r\nContent-Disposition: form-data; name="pwd"\r\n\r\nSECRET\r\n--x--',
            b"<Password>SECRET</Password>",
            b"client_secret=SECRET",
        ):
            self.assertNotIn(b"SECRET", redact_body(body))
        self.assertEqual(redact_body(b"q=password"), b"q=password")

    def test_a_body_on_disk_is_archived_and_replayed_in_flat_memory(self):
        code = """
            import sys, tracemalloc, crawlkit, warcio
            from crawlkit.crawler import CrawlerProcess
            class File(crawlkit.Spider):
                name = "file"
                def start_requests(self):
                    import crawlkit.core.downloader.handlers.disk
                    tracemalloc.start()
                    yield crawlkit.Request(sys.argv[1], meta={"download_to": sys.argv[2]})
                def parse(self, response):
                    print(tracemalloc.get_traced_memory()[1])
            process = CrawlerProcess({sys.argv[2]: "crawl.warc.gz", "LOG_LEVEL": "ERROR"})
            process.crawl(File)
            process.start()
        """
        body = bytes(range(256)) * 160_000
        server = serve_raw(self, reply(body, b"Content-Type: application/zip"))
        for setting in ("WARC_FILE", "WARC_REPLAY"):
            peak = run_python(code, server.url(), setting, cwd=self.folder).stdout
            self.assertLess(int(peak), len(body) / 2)
            self.assertTrue((self.folder / setting).read_bytes() == body)
        self.assertEqual(len(server.visits), 1)

    def test_the_wire_is_archived_through_a_kill_and_with_workers(self):
        packed = gzip.compress(b"".join(b"<a href=%d></a>" % n for n in range(20)))
        replies = [reply(b"later", status=500)] + [reply(b"", b"Location: /list", status=302)] * 9
        pages = {f"/{n}": reply(b"<p>%d" % n) for n in range(20)} | {
            "/robots.txt": reply(b"", status=404),
            "/": lambda visit: replies.pop(0),
            "/list": reply(packed, b"Content-Encoding: gzip", b"X-Name: caf\xe9"),
        }
        server = serve_raw(self, pages)
        (self.folder / "kill").touch()
        words = ["-s", f"WARC_FILE={self.path}", "-s", "ROBOTSTXT_OBEY=1", "--workers", "2"]
        done = self.command(server.url(), *words, "-O", "items.json")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("died", done.stderr)
        found = self.responses()
        self.assertEqual({url for url, *_ in found}, set(map(server.url, pages)))
        self.assertIn((server.url("/list"), 200, packed), found)
        self.assertIn((server.url(), 500, b"later"), found)
        self.assertIn(b"X-Name: caf\xe9\r\n", self.stored())
        items = json.loads((self.folder / "items.json").read_text())
        again = self.replay(spider_with(start_urls=[server.url()], parse=parse))
        self.assertEqual(by_url(again.items), by_url(items))

    def test_http_2(self):
        server = serve_h2(
            self, lambda visit: page(visit.stream, b"Two", b"content-type: text/html")
        )
        words = ["-s", "DOWNLOAD_HTTP2=1", "-s", "DOWNLOAD_VERIFY_CERTIFICATES=0"]
        done = self.command(server.url(), *words, "-s", f"WARC_FILE={self.path}")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(self.responses(), [(server.url(), 200, b"Two")])
        self.assertIn(b"WARC-Protocol: h2\r\n", self.stored())


class ReplayTests(ArchiveCase):
    def test_a_missing_page_is_a_loss(self):
        self.record()
        spider = spider_with(start_urls=[f"{URL}a", f"{URL}new"], parse=parse)
        result = self.replay(spider, ROBOTSTXT_OBEY=True, DOWNLOAD_DELAY=1000)
        outcomes = result.crawler.outcomes
        self.assertEqual(outcomes.by_reason("lost"), {("request", "not in the archive"): 1})
        self.assertEqual((len(result.items), result.crawler.exit_status), (1, 3))
        self.assertLess(result.clock.seconds(), 100)

    def test_requests_are_told_apart_by_body_and_account(self):
        requests = [
            {"body": b"q=1", "method": "POST"},
            {"body": b"q=2", "method": "POST"},
            {"headers": {"Authorization": "Bearer 3"}},
            {"meta": {"cookiejar": 4}},
        ]

        def spider(order):
            def start(self):
                for n in order:
                    yield Request(URL, dont_filter=True, cb_kwargs={"n": n}, **requests[n])

            return spider_with(start_requests=start, parse=lambda _, r, n: {"url": n, "is": r.text})

        items = self.record(spider([0, 1, 2, 3]), lambda r: f"<p>{r.cb_kwargs['n']}").items
        self.assertEqual(by_url(self.replay(spider([3, 2, 1, 0])).items), by_url(items))

    def test_damage_is_named_and_the_rest_is_used(self):
        for name in ("crawl.warc.gz", "plain.warc"):
            self.path = self.folder / name
            self.record()
            whole = self.path.read_bytes()
            for damaged in (whole[:-30], whole[:-20] + b"?" * 9 + whole[-11:]):
                self.path.write_bytes(damaged)
                result = self.replay()
                self.assertIn(f"{name} is damaged from byte", result.crawler.failures[0])
                self.assertEqual(len(result.items), 2)
                self.assertEqual(result.crawler.outcomes.total("lost"), 1)

    def test_an_archive_that_is_not_there_is_refused(self):
        self.assertIn("no archive there", str(self.assertRaises(SetupError, self.replay)))

    def test_a_revisit_is_answered_with_the_payload_that_it_names(self):
        from warcio import StatusAndHeaders, WARCWriter

        def head(status, *fields):
            return StatusAndHeaders(status, [("Content-Type", "text/html"), *fields], "HTTP/1.1")

        with self.path.open("wb") as file:
            writer = WARCWriter(file)

            def add(url, body, head):
                record = writer.create_warc_record(
                    url, "response", BytesIO(body), len(body), http_headers=head
                )
                writer.write_record(record)
                return record.rec_headers["WARC-Payload-Digest"]

            def revisit(name, digest, head):
                about = (f"{URL}{name}", digest, URL, "2024-01-01T00:00:00Z")
                writer.write_record(writer.create_revisit_record(*about, http_headers=head))

            links = "".join(f"<a href={name}></a>" for name in ("same", "bare", "moved", "lone"))
            add(URL, links.encode(), head("200 OK"))
            same = add(f"{URL}a", b"<p>A", head("200 OK", ("X-Own", "a")))
            empty = add(f"{URL}empty", b"", head("200 OK"))
            add(f"{URL}b", b"<p>B", head("200 OK"))
            revisit("same", same, head("200 OK", ("X-Own", "same")))
            revisit("bare", same, None)
            revisit("moved", empty, head("301 Moved Permanently", ("Location", "/b")))
            revisit("lone", "sha1:" + "A" * 32, head("200 OK"))

        def own(self, response):
            yield {"url": response.url, "got": (response.text, response.headers.get("X-Own"))}
            yield from response.follow_all(css="a")

        result = self.replay(spider_with(parse=own))
        self.assertEqual(
            {item["url"].removeprefix(URL): item["got"] for item in result.items[1:]},
            {"same": ("<p>A", b"same"), "bare": ("<p>A", b"a"), "b": ("<p>B", None)},
        )
        lost = [loss.url for loss in result.crawler.outcomes.examples.values()]
        self.assertEqual(lost, [f"{URL}lone"])

    def test_an_archive_of_wgets(self):
        chunked = (
            b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        pages = {
            "/robots.txt": reply(b"", status=404),
            "/": reply(b"<a href=old></a><a href=chunks></a>"),
            "/old": reply(b"", b"Location: /new", status=301),
            "/new": reply(b"<p>New"),
            "/chunks": chunked + b"3\r\n<p>\r\n2\r\nHi\r\n0\r\n\r\n",
        }
        server = serve_raw(self, pages)
        wget = [require_program("wget"), "-qr", "--no-config", "--no-proxy", "--no-hsts"]
        spider = spider_with(start_urls=[server.url()], parse=parse)
        for name, option in [
            ("crawl.warc.gz", "--warc-cdx"),
            ("plain.warc", "--no-warc-compression"),
            ("parts-00000.warc.gz", "--warc-max-size=500"),
        ]:
            stem = name.partition(".")[0].partition("-")[0]
            subprocess.run([*wget, f"--warc-file={stem}", option, server.url()], cwd=self.folder)
            visits, self.path = len(server.visits), self.folder / name
            result = self.replay(spider)
            texts = [item["text"] for item in by_url(result.items)]
            self.assertEqual(texts[1:], ["<p>Hi", "<p>New"])
            self.assertEqual((result.crawler.exit_status, len(server.visits)), (0, visits))
