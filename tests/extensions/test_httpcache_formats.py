"""A cache that an earlier release wrote is read whole.

`python -m tests.extensions.test_httpcache_formats` writes the caches of a new format.
"""

import shutil
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import FormRequest, Spider
from crawlkit.extensions.httpcache import DbmCacheStorage, FilesystemCacheStorage
from crawlkit.extensions.httpcache.storage import FORMAT
from crawlkit.http import HtmlResponse
from crawlkit.utils.test import get_crawler

FOLDER = Path(__file__).with_name("httpcache_formats")
STORAGES = {
    "files": (FilesystemCacheStorage, {}),
    "gzip": (FilesystemCacheStorage, {"HTTPCACHE_GZIP": True}),
    "dbm": (DbmCacheStorage, {"HTTPCACHE_DBM_MODULE": "dbm.dumb"}),
}
REQUEST = FormRequest("http://a.test/search?b=2&a=1", formdata={"q": "чай"})
RESPONSE = HtmlResponse(
    "http://a.test/found",
    status=203,
    headers={"Set-Cookie": ["a=1", "b=2"], "Empty": ""},
    body="<p>чай</p>",
    encoding="cp1251",
    flags=["rendered"],
    ip_address=ip_address("192.0.2.1"),
    protocol="HTTP/1.1",
)


@contextmanager
def opened(kind, folder):
    storage_class, settings = STORAGES[kind]
    crawler = get_crawler(Spider, {"HTTPCACHE_DIR": str(folder), **settings}, reactor=Clock())
    spider, storage = Spider.from_crawler(crawler, "teas"), storage_class(crawler.settings)
    storage.open_spider(spider)
    yield storage, spider
    storage.close_spider(spider)


class OldCacheTests(SynchronousTestCase):
    def test_every_format_of_every_storage_is_read(self):
        for number in range(1, FORMAT + 1):
            for kind in STORAGES:
                copy = shutil.copytree(FOLDER / str(number) / kind, Path(self.mktemp()).absolute())
                with opened(kind, copy) as (storage, spider):
                    response = storage.retrieve_response(spider, REQUEST.copy())
                self.assertEqual(response.to_dict(), RESPONSE.to_dict(), (number, kind))


if __name__ == "__main__":
    for kind in STORAGES:
        (folder := FOLDER / str(FORMAT) / kind).mkdir(parents=True)
        with opened(kind, folder) as (storage, spider):
            storage.store_response(spider, REQUEST, RESPONSE)
