from pathlib import Path

from twisted.trial.unittest import SynchronousTestCase
from w3lib.url import file_uri_to_path

from crawlkit.http import HtmlResponse, Request, Response, TextResponse
from crawlkit.utils.response import (
    get_base_url,
    get_meta_refresh,
    open_in_browser,
    response_from_dict,
    response_httprepr,
    response_status_message,
)

URL = "http://a/b/c?d&e"


class ReadingTests(SynchronousTestCase):
    def test_base_url(self):
        self.assertEqual(get_base_url(HtmlResponse(URL)), URL)
        self.assertEqual(get_base_url(HtmlResponse(URL, body=b"<base href=../x/>")), "http://a/x/")

    def test_meta_refresh(self):
        body = b"<noscript><meta http-equiv=Refresh content='2; url=next'></noscript>"
        response = HtmlResponse(URL, body=body)
        self.assertEqual(get_meta_refresh(response), (None, None))
        self.assertEqual(get_meta_refresh(response, ignore_tags=()), (2, "http://a/b/next"))

    def test_status_message(self):
        self.assertEqual(response_status_message("404"), "404 Not Found")
        self.assertEqual(response_status_message(599), "599 Unknown Status")

    def test_http_form(self):
        response = Response(URL, 404, {"A": "1"}, b"x")
        self.assertEqual(response_httprepr(response), b"HTTP/1.1 404 Not Found\r\nA: 1\r\n\r\nx")


class DictTests(SynchronousTestCase):
    def test_round_trip(self):
        response = HtmlResponse(URL, 404, {"A": "1"}, "é", request=Request(URL), encoding="cp1252")
        restored = response_from_dict(response.to_dict())
        self.assertIsInstance(restored, HtmlResponse)
        self.assertEqual((restored.status, restored.text, restored.request), (404, "é", None))

    def test_the_class_is_guessed_when_not_stored(self):
        restored = response_from_dict({"url": URL, "headers": {"Content-Type": "text/html"}})
        self.assertIsInstance(restored, HtmlResponse)

    def test_only_response_classes_are_built(self):
        self.assertRaises(TypeError, response_from_dict, {"url": URL, "_class": "builtins.dict"})


class BrowserTests(SynchronousTestCase):
    def shown(self, response):
        path = Path(open_in_browser(response, file_uri_to_path))
        self.addCleanup(path.unlink)
        return path.suffix, path.read_bytes()

    def test_a_page_keeps_its_links_and_letters(self):
        response = HtmlResponse(URL, body="<!doctype html>é", encoding="cp1252")
        expected = '<!doctype html><base href="http://a/b/c?d&amp;e">é'.encode("utf-8-sig")
        self.assertEqual(self.shown(response), (".html", expected))

    def test_other_types(self):
        self.assertEqual(self.shown(TextResponse(URL, body=b"x")), (".txt", b"x"))
        document = Response(URL, headers={"Content-Type": "application/pdf"}, body=b"x")
        self.assertEqual(self.shown(document), (".pdf", b"x"))
        self.assertRaises(TypeError, self.shown, Response(URL))
