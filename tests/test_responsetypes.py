from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse
from crawlkit.responsetypes import ResponseTypes, responsetypes


class ResponseTypesTests(SynchronousTestCase):
    def check(self, method, cases):
        self.assertEqual({given: method(given) for given in cases}, cases)

    def test_content_type(self):
        cases = {
            b"Text/HTML ; charset=\xff": HtmlResponse,
            "application/rss+xml": XmlResponse,
            "application/json": JsonResponse,
            "text/csv": TextResponse,
            "image/png": Response,
        }
        self.check(responsetypes.from_content_type, cases)

    def test_file_name(self):
        cases = {
            "a.XHTML": HtmlResponse,
            "a.atom": XmlResponse,
            "a.xml.gz": Response,
            "a": Response,
        }
        self.check(responsetypes.from_filename, cases)

    def test_content_disposition(self):
        cases = {
            'attachment; size=3; filename="a b.xml"': XmlResponse,
            "attachment; filename*=UTF-8''%C3%A9.json": JsonResponse,
            "inline": Response,
        }
        self.check(responsetypes.from_content_disposition, cases)

    def test_body(self):
        cases = {
            b"<!DOCTYPE html>": HtmlResponse,
            b"<html lang=en>": HtmlResponse,
            b"<?xml version='1.0'?><a/>": XmlResponse,
            "text".encode("utf-16"): TextResponse,
            b"\x1f\x8b\x08": Response,
        }
        self.check(responsetypes.from_body, cases)

    def test_headers_then_name_then_body(self):
        choose, vague = responsetypes.from_args, {"content-type": "application/octet-stream"}
        self.assertIs(choose({"content-type": "text/xml"}, "http://a/b.json"), XmlResponse)
        self.assertIs(choose(vague, "http://a/b.json", body=b"<html>"), JsonResponse)
        self.assertIs(choose(vague, "http://a/b", body=b"<html>"), HtmlResponse)

    def test_a_compressed_body_is_not_yet_text(self):
        headers = {"Content-Type": "text/html", "Content-Encoding": "gzip"}
        self.assertIs(responsetypes.from_headers(headers), Response)

    def test_a_subclass_names_classes_by_either_path(self):
        class Mine(ResponseTypes):
            CLASSES = {"a/b": "scrapy.http.XmlResponse", "c/*": "crawlkit.http.HtmlResponse"}

        self.check(Mine().from_mimetype, {"a/b": XmlResponse, "c/d": HtmlResponse, "e/f": Response})
