"""A recording that an earlier release wrote is replayed whole.

Run this module to record the same crawl in a new format. Never rewrite an earlier one.
"""

import gzip
import json
import tempfile
from pathlib import Path

from crawlkit import FormRequest, Request, Spider
from crawlkit.extensions.recorder import FORMAT
from crawlkit.http import Response
from crawlkit.testing import CrawlTestCase, Page, Refused, Replay, Reset, Timeout, run_crawl
from crawlkit.utils.request import fingerprint

FOLDER = Path(__file__).with_name("recordings")
NEWEST = FORMAT["crawlkit-recording"]
URL = "http://a.test/"
CYRILLIC = {"Content-Type": "text/html; charset=cp1251", "Set-Cookie": ["a=1", "b=2"]}
SITE = {
    URL + "cyrillic": Page("чай".encode("cp1251"), headers=CYRILLIC),
    URL + "packed": Page(gzip.compress(b"unpacked", mtime=0), headers={"Content-Encoding": "gzip"}),
    URL + "moved": Page("", status=301, headers={"Location": "/target"}),
    URL + "target": "arrived",
    URL + "flaky": "at last",
    URL + "search": "found",
}
FAULTS = {URL + "flaky": [Reset, 503], URL + "down": [Timeout, Refused, Refused]}


class Recorded(Spider):
    name = "recorded"

    def start_requests(self):
        for path in ("cyrillic", "packed", "moved", "flaky", "down"):
            yield Request(URL + path, errback=self.failed)
        yield FormRequest(URL + "search", formdata={"q": "чай"})

    def parse(self, response):
        cookies = response.headers.getlist("Set-Cookie")
        yield {response.url.removeprefix(URL): [response.text, *cookies]}

    def failed(self, failure):
        yield {failure.request.url.removeprefix(URL): failure.type.__name__}


class OldRecordingTests(CrawlTestCase):
    def test_every_format_is_replayed(self):
        for number in range(1, NEWEST + 1):
            path = FOLDER / f"{number}.jsonl"
            result = self.crawl(Recorded, Replay(path), {"RETRY_FREE_TIMES": 0})
            self.assertCountEqual(
                result.items,
                [
                    {"cyrillic": ["чай", b"a=1", b"b=2"]},
                    {"packed": ["unpacked"]},
                    {"target": ["arrived"]},
                    {"flaky": ["at last"]},
                    {"search": ["found"]},
                    {"down": "DownloadConnectionRefusedError"},
                ],
            )
            downloads = len(path.read_text("ascii").splitlines()) - 1
            self.assertEqual(result.stats["downloader/request_count"], downloads)

    def test_a_page_under_scrapys_fingerprint_is_found_if_it_is_the_same_page(self):
        escaped, plain = URL + "a%2Bb", URL + "a+b"
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name, "recording")
        for stored, kind in ((escaped, Response), (plain, AssertionError)):
            entry = {"url": stored, "key": fingerprint(Request(plain)).hex(), "status": 200}
            entry |= {"headers": {}, "body": ""}
            path.write_text(f'{{"crawlkit-recording": 1}}\n{json.dumps(entry)}')
            self.assertIsInstance(Replay(path)(Request(escaped)), kind)


if __name__ == "__main__":
    run_crawl(Recorded, SITE, {"RECORD_FILE": str(FOLDER / f"{NEWEST}.jsonl")}, faults=FAULTS)
