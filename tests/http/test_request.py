import json
import pickle
import sys
import tracemalloc
import xmlrpc.client

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import FormRequest, JsonRequest, Request, XmlRpcRequest
from crawlkit.http.request import NO_CALLBACK
from crawlkit.utils.request import request_from_dict

URL = "http://tea.example/"


class RequestTests(SynchronousTestCase):
    def refusal(self, error, *args, **kwargs):
        return str(self.assertRaises(error, Request, *args, **kwargs))

    def test_text_is_encoded(self):
        request = Request(URL + "é ?é", None, "put", {"A": "é"}, "é", encoding="latin-1")
        self.assertEqual(request.url, URL + "%C3%A9%20?%E9")
        self.assertEqual((request.method, request.headers["A"]), ("PUT", b"\xe9"))
        self.assertEqual(request.body, b"\xe9")

    def test_a_line_break_cannot_stay_in_the_url(self):
        self.assertEqual(Request(URL + "a\r\nX: y").url, URL + "aX:%20y")

    def test_verbatim_url(self):
        url = URL + "a|b/../c"
        self.assertEqual(Request(url, meta={"verbatim_url": True}).copy().url, url)

    def test_a_url_needs_a_scheme(self):
        for url in ("tea.example", "/next?to=http://a/", "//a/b", "", "mailto:a@b"):
            message = self.refusal(ValueError, url)
            self.assertIn(f"Missing scheme in request url: {url}.", message)
            self.assertIn("response.follow()", message)
        for url in ("data:,a", "about:blank", "s3://bucket/key"):
            self.assertEqual(Request(url).url, url)

    def test_passwords_stay_out_of_reprs_and_errors(self):
        self.assertEqual(repr(Request("http://ann:secret@a/")), "<GET http://ann:***@a/>")
        for url in ("http://ann:secret@a:port/", "http://ann:secret/1@a/", "ann:secret@a"):
            self.assertNotIn("secret", self.refusal(ValueError, url))

    def test_mistakes_are_named(self):
        self.assertIn("url must be str", self.refusal(TypeError, None))
        self.assertIn("Malformed", self.refusal(ValueError, "http://a:port/"))
        self.assertIn("callback", self.refusal(TypeError, URL, "parse"))
        self.assertIn("errback", self.refusal(TypeError, URL, errback="failed"))
        self.assertIn("JsonRequest", self.refusal(TypeError, URL, body={"a": 1}))
        self.assertIn("priority", self.refusal(TypeError, URL, priority="1"))
        self.assertIn("utf-9", self.refusal(LookupError, URL, encoding="utf-9"))

    def test_containers_are_its_own(self):
        meta = {"a": 1}
        first = Request(URL, meta=meta, flags=["x"], cb_kwargs={"b": 2}, headers={"C": "3"})
        second = first.copy()
        for container in (first.meta, first.flags, first.cb_kwargs, first.headers):
            container.clear()
        self.assertEqual((meta, second.meta, second.flags), ({"a": 1}, {"a": 1}, ["x"]))
        self.assertEqual((second.cb_kwargs, second.headers["C"]), ({"b": 2}, b"3"))

    def test_containers_made_on_first_use_are_kept(self):
        request = Request(URL)
        request.meta["a"] = request.cb_kwargs["a"] = request.cookies["a"] = request.headers["a"] = 1
        request.flags.append("a")
        for name in ("meta", "cb_kwargs", "cookies", "headers", "flags"):
            self.assertIn("a", getattr(request, name))
            self.assertFalse(getattr(Request(URL), name))

    def test_shared_headers_are_defaults_and_never_change(self):
        shared = {b"Referer": [b"page"]}
        first, second, own = Request(URL), Request(URL), Request(URL, headers={"Referer": "own"})
        for request in (first, second, own):
            request.share_headers(shared)
        first.headers.getlist("Referer").append(b"changed")
        second.share_headers({b"Referer": [b"late"], b"Via": [b"a"]})
        self.assertEqual(second.copy().headers, {b"Referer": [b"page"], b"Via": [b"a"]})
        self.assertEqual((own.headers["Referer"], shared), (b"own", {b"Referer": [b"page"]}))

    def test_replace_keeps_the_rest_and_where_it_came_from(self):
        request = Request(URL, len, priority=3)
        request.led_from = "public"
        other = request.replace(url=URL + "b", cls=FormRequest)
        self.assertIsInstance(other, FormRequest)
        self.assertEqual((other.url, other.callback, other.priority), (URL + "b", len, 3))
        self.assertEqual(other.led_from, "public")
        self.assertEqual(pickle.loads(pickle.dumps(request)).led_from, "public")

    def test_where_it_came_from_survives_a_stay_in_a_queue_of_dicts(self):
        request = Request(URL)
        for led_from in (None, "private", "public"):
            request.led_from = led_from
            self.assertEqual(request_from_dict(request.to_dict()).led_from, led_from)

    def test_url_and_body_are_read_only_but_anything_else_may_be_set(self):
        request = Request(URL)
        self.assertRaises(AttributeError, setattr, request, "url", URL)
        self.assertRaises(AttributeError, setattr, request, "body", b"")
        request.note = "mine"
        request.headers = {"a": "1"}
        self.assertEqual((request.note, request.headers["A"]), ("mine", b"1"))

    def test_parts_follow_a_url_that_old_code_forces(self):
        request = Request(URL)
        self.assertEqual(request.url_parts.host, "tea.example")
        request._set_url("https://other.example/")
        self.assertEqual(request.url_parts.origin, "https://other.example")

    def test_a_subclass_can_turn_escaping_off(self):
        class Raw(Request):
            def _set_url(self, url):
                self._url = url

        self.assertEqual(Raw(URL + "a b").url, URL + "a b")

    def test_no_callback_must_not_be_called(self):
        self.assertRaises(RuntimeError, Request(URL, NO_CALLBACK).callback)

    def test_a_plain_request_is_small(self):
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        requests = [Request(URL) for _ in range(1000)]
        limit = 400 if sys.version_info >= (3, 11) else 800  # 3.10 gives each object a full dict.
        self.assertLess(tracemalloc.get_traced_memory()[0] / len(requests), limit)


class JsonRequestTests(SynchronousTestCase):
    def test_data_is_posted_with_sorted_keys(self):
        request = JsonRequest(URL, data={"b": 1, "a": 2})
        self.assertEqual((request.method, request.body), ("POST", b'{"a": 2, "b": 1}'))
        self.assertEqual(request.headers["Content-Type"], b"application/json")

    def test_method(self):
        self.assertEqual(JsonRequest(URL).method, "GET")
        self.assertEqual(JsonRequest(URL, data=[]).method, "POST")
        self.assertEqual(JsonRequest(URL, data=[], method="PUT").method, "PUT")
        self.assertEqual(JsonRequest(URL, None, "PUT", data=[]).method, "PUT")

    def test_replacing_data_keeps_the_options(self):
        request = JsonRequest(URL, data=1, dumps_kwargs={"ensure_ascii": False})
        self.assertEqual(request.replace(data="é").body.decode(), '"é"')

    def test_body_beats_data_with_a_warning(self):
        self.assertEqual(json.loads(JsonRequest(URL, body="1", data=2).body), 1)
        [warning] = (each for each in self.flushWarnings() if each["category"] is UserWarning)
        self.assertIn("data will be ignored", warning["message"])


class XmlRpcRequestTests(SynchronousTestCase):
    def test_the_server_can_read_the_call(self):
        for encoding in (None, "iso-8859-1"):
            request = XmlRpcRequest(URL, params=("é",), methodname="brew", encoding=encoding).copy()
            self.assertEqual(xmlrpc.client.loads(request.body), (("é",), "brew"))
            self.assertEqual((request.method, request.dont_filter), ("POST", True))
