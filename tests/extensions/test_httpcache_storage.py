import os
import pickle
import sys
import tempfile
import time
from ipaddress import ip_address
from pathlib import Path
from unittest import mock

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request, Spider
from crawlkit.extensions.httpcache import DbmCacheStorage, FilesystemCacheStorage, storage
from crawlkit.http import HtmlResponse, Response
from crawlkit.utils.test import get_crawler

URL = "http://a/x"
# The folder that Scrapy 2.11 and 2.19 choose for URL.
KEY = "84149f9723f58959dc410d13ff298e0f9dca17eb"


class Rendered(HtmlResponse):
    attributes = (*HtmlResponse.attributes, "note")

    def __init__(self, *args, note=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.note = note


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


class StorageChecks:
    settings = {}

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        settings = {"HTTPCACHE_DIR": folder.name, "HTTPCACHE_EXPIRATION_SECS": 60, **self.settings}
        crawler = get_crawler(Spider, settings, reactor=Clock())
        self.spider = Spider.from_crawler(crawler, "x")
        self.storage = self.storage_class(crawler.settings)
        self.storage.open_spider(self.spider)
        self.addCleanup(self.storage.close_spider, self.spider)

    def store(self, response, **details):
        self.storage.store_response(self.spider, Request(URL, **details), response)

    def retrieve(self):
        return self.storage.retrieve_response(self.spider, Request(URL))

    def test_a_page_under_scrapys_fingerprint_is_found_if_it_is_the_same_page(self):
        escaped, plain = "http://a/b%2Bc", "http://a/b+c"
        for stored, found in ((escaped, True), (plain, False)):
            self.storage.store_response(self.spider, Request(plain), Response(stored))
            response = self.storage.retrieve_response(self.spider, Request(escaped))
            self.assertEqual(response is not None, found)

    def assert_refused(self, reason):
        with self.assertLogs("crawlkit", "WARNING") as logs:
            self.assertIsNone(self.retrieve())
        self.assertIn(reason, logs.output[0])

    def test_a_response_comes_back_whole(self):
        self.assertIsNone(self.retrieve())
        details = {"flags": ["f"], "ip_address": ip_address("192.0.2.1"), "protocol": "HTTP/1.1"}
        headers = {"Set-Cookie": ["a=1", "b=2"], "Empty": ""}
        page = Rendered("http://a/y", 203, headers, "чай", encoding="cp1251", note=[1], **details)
        self.store(page)
        self.assertEqual(self.retrieve().to_dict(), page.to_dict())

    def test_an_attribute_that_is_not_plain_data_is_left_out(self):
        self.store(Rendered(URL, note=Path("x")))
        self.assertIsNone(self.retrieve().note)

    def test_an_entry_expires(self):
        self.store(Response(URL))
        request = Request(URL)
        self.storage.retrieve_response(self.spider, request)
        with mock.patch("time.time", return_value=request.meta["cache_timestamp"] + 61):
            self.assertIsNone(self.retrieve())

    def test_a_newer_format_is_not_guessed_at(self):
        with mock.patch.object(storage, "FORMAT", 2):
            self.store(Response(URL))
        self.assert_refused("newer crawlkit")

    def test_a_class_path_from_disk_imports_nothing(self):
        with mock.patch.object(storage, "class_path", return_value="this.Page"):
            self.store(HtmlResponse(URL, headers={"Content-Type": "text/html"}))
        self.assertIs(type(self.retrieve()), HtmlResponse)
        self.assertNotIn("this", sys.modules)


class FilesystemTests(StorageChecks, SynchronousTestCase):
    storage_class = FilesystemCacheStorage

    def write_as_scrapy(self, **files):
        entry = self.folder / "x" / KEY[:2] / KEY
        entry.mkdir(parents=True, exist_ok=True)
        meta = {"url": URL, "status": 200, "response_url": "http://a/y", "timestamp": time.time()}
        usual = {
            "pickled_meta": pickle.dumps(meta, 2),
            "response_headers": b"Content-Type: text/html\r\nB: 1\r\nB: 2",
            "response_body": b"\xf7\xe0\xe9",
        }
        for name, content in (usual | files).items():
            (entry / name).write_bytes(content)

    def test_entries_of_both_eras_of_scrapy_are_read(self):
        self.write_as_scrapy()
        older = self.retrieve()
        self.assertEqual((type(older), older.url), (HtmlResponse, "http://a/y"))
        self.assertEqual(older.headers.getlist("B"), [b"1", b"2"])
        details = {"encoding": "cp1251", "_class": "scrapy.http.response.text.TextResponse"}
        self.write_as_scrapy(response_data=pickle.dumps(details, 4))
        newer = self.retrieve()
        self.assertEqual((type(newer).__name__, newer.text), ("TextResponse", "чай"))

    def test_a_pickle_cannot_run_code(self):
        marker = self.folder / "ran"
        for name in "pickled_meta", "response_data":
            self.write_as_scrapy(**{name: pickle.dumps(MakesFolder(str(marker)))})
            self.assert_refused("only plain data")
        self.assertFalse(marker.exists())

    def test_a_damaged_entry_is_a_miss_until_it_is_replaced(self):
        self.write_as_scrapy(pickled_meta=b"\x80\x04")
        self.assert_refused("Ignoring the cache entry")
        self.store(Response(URL, body=b"new"))
        self.assertEqual(self.retrieve().body, b"new")

    def test_a_write_cut_short_never_mixes_two_responses(self):
        replace = os.replace
        for moves in range(7):
            self.store(Response(URL, headers={"Version": "old"}, body=b"old"))
            steps = iter([replace] * moves + [mock.Mock(side_effect=OSError)])
            with mock.patch("os.replace", lambda *paths, steps=steps: next(steps)(*paths)):
                newer = Response(URL, headers={"Version": "new"}, body=b"new")
                self.assertRaises(OSError, self.store, newer)
            self.assertIsNone(self.retrieve())

    def test_request_credentials_are_not_written(self):
        names = "Authorization", "Proxy-Authorization", "Cookie"
        self.store(Response(URL), headers={"Accept": "tea", **dict.fromkeys(names, "secret")})
        [written] = self.folder.rglob("request_headers")
        self.assertEqual(written.read_bytes(), b"Accept: tea")

    def test_a_subclass_may_nest_entries(self):
        self.storage._get_request_path = lambda _, r: f"{self.folder}{r.url_parts.target}"
        inner = Request(f"{URL}/inner")
        self.storage.store_response(self.spider, inner, Response(inner.url))
        self.store(Response(URL))
        self.assertEqual(self.storage.retrieve_response(self.spider, inner).url, inner.url)


class GzipTests(StorageChecks, SynchronousTestCase):
    storage_class = FilesystemCacheStorage
    settings = {"HTTPCACHE_GZIP": True}

    def test_the_body_is_compressed(self):
        self.store(Response(URL, body=b"x" * 10_000))
        [body] = self.folder.rglob("response_body")
        self.assertLess(body.stat().st_size, 100)


class DbmTests(StorageChecks, SynchronousTestCase):
    storage_class = DbmCacheStorage

    def test_an_entry_of_scrapy_is_read(self):
        data = {"status": 200, "url": URL, "headers": {b"B": [b"1"], b"E": [b""]}, "body": b"hi"}
        self.storage.db[f"{KEY}_time"] = str(time.time())
        for protocol in 2, 4:
            self.storage.db[f"{KEY}_data"] = pickle.dumps(data, protocol)
            self.assertEqual((self.retrieve().body, self.retrieve().headers["B"]), (b"hi", b"1"))
