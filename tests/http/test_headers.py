import copy
import pickle

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.frontier.codec import Codec
from crawlkit.http import Headers, HtmlResponse, Request
from crawlkit.http.headers import content_type
from crawlkit.responsetypes import responsetypes
from crawlkit.utils.request import request_from_dict


class HeadersTests(SynchronousTestCase):
    def test_stored_form(self):
        headers = Headers({"x-tea": "assam", b"AGE": 3, "Via": ("a", b"b"), "Accept": None})
        self.assertEqual(
            dict(headers),
            {b"X-Tea": [b"assam"], b"Age": [b"3"], b"Via": [b"a", b"b"], b"Accept": []},
        )

    def test_a_repeated_name_keeps_every_value_and_gives_the_last(self):
        headers = Headers([("Via", "a"), ("via", "b")])
        headers.appendlist("VIA", "c")
        self.assertEqual(headers.getlist("via"), [b"a", b"b", b"c"])
        self.assertEqual(
            (headers["via"], headers.get("via"), headers.values()), (b"c", b"c", [b"c"])
        )

    def test_defaults(self):
        headers = Headers({"Accept": None})
        self.assertEqual((headers.get("Via"), headers.getlist("Via")), (None, []))
        self.assertEqual((headers.get("Via", "a"), headers.getlist("Via", "a")), (b"a", [b"a"]))
        self.assertRaises(KeyError, headers.__getitem__, "Via")
        headers.setdefault("accept", "*/*")
        self.assertIsNone(headers["Accept"])
        self.assertEqual(headers.setlistdefault("via", "a"), [b"a"])

    def test_removal(self):
        headers = Headers.fromkeys(["A", "B"], "1")
        del headers["a"]
        self.assertEqual((headers.pop("b"), headers.pop("b", None)), ([b"1"], None))
        self.assertNotIn("a", headers)

    def test_merging_replaces_by_name(self):
        headers = Headers({"A": ["1", "2"], "B": "3"})
        headers |= {"a": "4"}
        self.assertEqual(headers.to_string(), b"A: 4\r\nB: 3")

    def test_copies_share_nothing_and_keep_the_encoding(self):
        headers = Headers({"A": "é"}, encoding="latin-1")
        twins = headers.copy(), copy.copy(headers), pickle.loads(pickle.dumps(headers))
        for twin in (*twins, copy.deepcopy(headers)):
            twin.getlist("A").append(b"x")
            twin["B"] = "ü"
            self.assertEqual(twin.to_tuple_list(), [("A", "é"), ("A", "x"), ("B", "ü")])
            self.assertEqual(twin["B"], b"\xfc")
        self.assertEqual(dict(headers), {b"A": [b"\xe9"]})

    def test_adopted_lists_are_not_appended_to(self):
        shared = [b"1"]
        headers = Headers.from_normalized({b"A": shared})
        headers.appendlist("a", "2")
        self.assertEqual((shared, headers.getlist("a")), ([b"1"], [b"1", b"2"]))

    def test_as_text(self):
        text = Headers({"Via": ["a", b"\xff"]}).to_unicode_dict()
        self.assertEqual(text["VIA"], "a,\ufffd")

    def test_a_subclass_chooses_the_spelling(self):
        class Lower(Headers):
            def normkey(self, key):
                return super().normkey(key).lower()

        self.assertEqual(list(Lower(Headers({"X-Tea": "1"}))), [b"x-tea"])

    def test_unsupported_value(self):
        self.assertIn("float", str(self.assertRaises(TypeError, Headers, {"Age": 1.5})))

    def test_names_keep_the_case_that_they_were_written_in(self):
        headers = Headers({"storeId": 1, "Via": 2, "x-gone": 3})
        headers["SOAPAction"] = headers["Storeid"] = 4
        headers.setdefault("x-new", 5)
        headers.setdefault("VIA", 6)
        headers.appendlist(b"ETag", 7)
        del headers["x-gone"]
        headers["X-Gone"] = 8
        request = Request("http://a.test/", headers=headers)
        copies = [
            headers,
            headers.copy(),
            copy.deepcopy(headers),
            pickle.loads(pickle.dumps(headers)),
        ]
        requests = [request.replace(url="http://b.test/"), request_from_dict(request.to_dict())]
        for codec in (Codec(None, True), Codec(None, False)):
            for each in (request, request.replace(method="POST")):
                requests.append(codec.decode(codec.encode(each))[0])
        for each in copies + [request.headers for request in requests]:
            self.assertEqual(each, headers)
            self.assertEqual(
                b" ".join(dict(each.as_written())), b"storeId Via SOAPAction x-new ETag X-Gone"
            )
        copies[1].pop("storeid")
        self.assertIn(b"storeId", dict(headers.as_written()))

    def test_the_content_type_that_counts(self):
        for values, wanted in [
            ([], ""),
            (["text/html, text/html"], "text/html"),
            (["text/html; charset=gbk", "TEXT/HTML"], "TEXT/HTML; charset=gbk"),
            (["text/html;charset=gbk;a=b, text/html;x=y"], "text/html;x=y; charset=gbk"),
            (["text/html; charset=gbk", "text/html; charset=l9"], "text/html; charset=l9"),
            (["text/plain; charset=gbk", "text/html"], "text/html"),
            (["text/html; charset=gbk", "x/x", "text/html"], "text/html"),
            (["text/html", "*/*", "nonsense", ""], "text/html"),
            (["text/html, charset=gbk"], "text/html; charset=gbk"),
            (['text/html; a="b, text/plain"'], 'text/html; a="b, text/plain"'),
        ]:
            self.assertEqual(content_type(Headers({"Content-Type": values})).decode(), wanted)

    def test_a_doubled_content_type_gives_the_class_and_the_encoding(self):
        headers = {"Content-Type": ["text/html; charset=l9, text/html", "*/*"]}
        cls = responsetypes.from_args(headers)
        self.assertEqual(cls("http://a.test/", headers=headers, body=b"\xa4").text, "€")
        self.assertIs(cls, HtmlResponse)
