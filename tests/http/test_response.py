import codecs
from ipaddress import ip_address

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import NotSupported
from crawlkit.http import (
    FormRequest,
    HtmlResponse,
    JsonResponse,
    Request,
    Response,
    TextResponse,
    XmlResponse,
)
from crawlkit.link import Link

URL = "http://tea.example/shop/list"
RUSSIAN = "Чай собирают в горах ранней весной, пока листья ещё совсем молодые"


def page(body, charset=None, cls=HtmlResponse, **options):
    headers = {"Content-Type": f"text/html; charset={charset}"} if charset else None
    return cls(URL, headers=headers, body=body, **options)


def paths(requests):
    return [request.url_parts.target for request in requests]


class ResponseTests(SynchronousTestCase):
    def test_bytes_are_not_text(self):
        response = Response(URL, body=b"\0")
        self.assertFalse(hasattr(response, "text"))
        for query in (response.css, response.xpath, response.jmespath):
            self.assertRaises(NotSupported, query, "a")
        self.assertRaises(TypeError, Response, URL, body="text")

    def test_meta_is_the_requests(self):
        request = Request(URL, cb_kwargs={"a": 1})
        response = Response(URL, request=request)
        self.assertIs(response.meta, request.meta)
        self.assertEqual(response.cb_kwargs, {"a": 1})
        error = self.assertRaises(AttributeError, getattr, Response(URL), "meta")
        self.assertIn("not tied to any request", str(error))

    def test_replace(self):
        first = Response(URL, "404", {"A": "1"}, b"x", ["cached"], protocol="HTTP/1.1")
        second = first.replace(body=b"y", cls=TextResponse)
        first.headers.clear()
        first.flags.clear()
        self.assertEqual((second.status, second.text, second.protocol), (404, "y", "HTTP/1.1"))
        self.assertEqual((second.headers["A"], second.flags), (b"1", ["cached"]))

    def test_repr_hides_the_password(self):
        self.assertEqual(repr(Response("http://ann:pw@a/")), "<200 http://ann:***@a/>")

    def test_old_code_may_set_what_it_likes(self):
        response = page(b"old")
        response.note = "mine"
        response._body, response._url = b"new", "http://a/"
        self.assertEqual((response.note, response.body_as_unicode()), ("mine", "new"))
        self.assertEqual(response.urljoin("b"), "http://a/b")


class LeadsFromTests(SynchronousTestCase):
    def test_by_address(self):
        for address, expected in (
            ("8.8.8.8", "public"),
            ("::ffff:8.8.8.8", "public"),
            ("127.0.0.1", "private"),
            ("10.1.2.3", "private"),
            ("::ffff:10.1.2.3", "private"),
        ):
            self.assertEqual(Response(URL, ip_address=ip_address(address)).leads_from, expected)

    def test_a_private_proxy_does_not_make_a_page_private(self):
        request = Request(URL, meta={"proxy": "http://127.0.0.1:3128"})
        response = Response(URL, request=request, ip_address=ip_address("127.0.0.1"))
        self.assertEqual(response.leads_from, "public")

    def test_a_private_rendering_service_does_not_make_a_page_private(self):
        request = Request("http://127.0.0.1:8050/render.html")
        for url, expected in ((URL, "public"), ("http://10.0.0.7/", "private")):
            response = Response(url, request=request, ip_address=ip_address("127.0.0.1"))
            self.assertEqual(response.leads_from, expected)

    def test_by_host_when_the_address_is_unknown(self):
        for host in ("localhost", "a.localhost:80", "[::1]", "192.168.0.1"):
            self.assertEqual(Response(f"http://{host}/").leads_from, "private")
        for host in ("tea.example", "notlocalhost", "localhost.example", "8.8.8.8"):
            self.assertEqual(Response(f"HTTPS://{host}/").leads_from, "public")

    def test_links_and_forms_are_stamped(self):
        response = page(b"<form action='file:///notes.txt'>")
        requests = response.follow("file:///notes.txt"), FormRequest.from_response(response)
        self.assertEqual([request.led_from for request in requests], ["public", "public"])

    def test_other_schemes_pass_on_their_own_origin(self):
        request = Request("data:,a")
        response = Response(request.url, request=request)
        self.assertIsNone(response.leads_from)
        request.led_from = "public"
        self.assertEqual(response.leads_from, "public")


class DecodingTests(SynchronousTestCase):
    def test_labels_in_a_browsers_order(self):
        for label, meta, codec, mark in (
            ("windows-1251", "utf-8", "cp1251", b""),
            (None, "koi8-r", "koi8-r", b""),
            ("nonsense", "koi8-r", "koi8-r", b""),
            ("windows-1251", "koi8-r", "utf-8", codecs.BOM_UTF8),
            (None, "koi8-r", "utf-16-be", codecs.BOM_UTF16_BE),
        ):
            text = f"<meta charset={meta}>{RUSSIAN}"
            response = page(mark + text.encode(codec), label)
            self.assertEqual((response.encoding, response.text), (codec, text))

    def test_no_label(self):
        for codec in ("utf-8", "cp1251"):
            self.assertEqual(page(RUSSIAN.encode(codec)).text, RUSSIAN)

    def test_latin1_means_windows_1252(self):
        self.assertEqual(page(b"\x80", "iso-8859-1").text, "€")

    def test_a_label_cannot_pick_any_python_codec(self):
        for label in ("zlib", "unicode_escape", "utf-7", "punycode"):
            self.assertEqual(page(rb"\x41+AEE-", label).text, r"\x41+AEE-")

    def test_bad_bytes_are_replaced(self):
        self.assertEqual(page(b"a\xffb", "utf-8").text, "a\ufffdb")

    def test_a_given_encoding_beats_labels(self):
        self.assertEqual(page(b"\x82", "utf-8", encoding="cp437").text, "é")

    def test_a_str_body_needs_an_encoding(self):
        self.assertEqual(page("é", encoding="latin-1").replace(body="ü").body, b"\xfc")
        self.assertIn("encoding=", str(self.assertRaises(TypeError, page, "é")))

    def test_a_subclass_decides_by_the_encoding_property(self):
        class Russian(HtmlResponse):
            encoding = "cp1251"

            def _headers_encoding(self):
                return "koi8-r"

        self.assertEqual(page(b"\xff", "utf-8", Russian).text, "я")
        [warning] = (each for each in self.flushWarnings() if each["category"] is UserWarning)
        self.assertIn("never calls Russian._headers_encoding", warning["message"])

    def test_json(self):
        for codec, label in (("utf-8", "latin-1"), ("latin-1", "latin-1"), ("utf-8-sig", None)):
            response = page('["é"]'.encode(codec), label, JsonResponse)
            self.assertEqual(response.json(), ["é"])
            self.assertIs(response.json(), response.json())

    def test_each_class_is_queried_in_its_own_way(self):
        self.assertEqual(page(b"<A>1").css("a::text").get(), "1")
        self.assertEqual(
            page(b"<A>1</A>", cls=XmlResponse).xpath("/A[.=$n]/text()", n=1).get(), "1"
        )
        self.assertEqual(page(b'{"a": "1"}', cls=JsonResponse).jmespath("a").get(), "1")


class FollowTests(SynchronousTestCase):
    response = page(b"<a href=' one '>1</a><a>none</a><link href=/two><img src=three>")

    def test_kinds_of_link(self):
        anchor, href = self.response.css("a")[0], self.response.css("a::attr(href)")[0]
        for link in ("one", "\none ", Link("http://tea.example/shop/one"), anchor, href):
            self.assertEqual(self.response.follow(link).url, "http://tea.example/shop/one")

    def test_what_is_no_link(self):
        css = self.response.css
        for link in (None, css("a"), css("a")[1], css("img")[0], self.response.xpath("1")[0]):
            self.assertRaises(ValueError, self.response.follow, link)

    def test_arguments_reach_the_request(self):
        arguments = {
            "callback": len,
            "errback": repr,
            "method": "PUT",
            "body": b"1",
            "priority": 2,
            "headers": {b"A": [b"3"]},
            "cookies": {"b": "4"},
            "meta": {"c": 5},
            "cb_kwargs": {"d": 6},
            "flags": ["e"],
            "dont_filter": True,
            "encoding": "cp1252",
        }
        [request] = self.response.follow_all(["a"], **arguments)
        self.assertEqual({name: getattr(request, name) for name in arguments}, arguments)

    def test_queries_use_the_pages_encoding(self):
        self.assertEqual(page(b"", "latin-1").follow("?é").url, URL + "?%E9")

    def test_follow_all_skips_elements_with_no_link(self):
        follow_all, expected = self.response.follow_all, ["/shop/one", "/two"]
        self.assertEqual(paths(follow_all(css="a, link, img")), expected)
        self.assertEqual(paths(follow_all(xpath="//@href")), expected)
        self.assertEqual(paths(follow_all(self.response.css("a, link"))), expected)

    def test_follow_all_goes_on_past_a_link_that_cannot_be_fetched(self):
        links = (
            b"<a href=mailto:a@b></a><a href=javascript:f()></a><a href=http://[></a><a href=/a>"
        )
        for css in ("a", "a::attr(href)"):
            self.assertEqual(paths(page(links).follow_all(css=css)), ["/a"])

    def test_follow_all_needs_one_source(self):
        self.assertRaises(ValueError, self.response.follow_all)
        self.assertRaises(ValueError, self.response.follow_all, css="a", xpath="//a")
        self.assertRaises(TypeError, self.response.follow_all, "one")

    def test_base_element(self):
        filler = b"<!-- <base href=/no/> -->" * 500
        self.assertEqual(paths([page(filler + b"<BASE href=/yes/>").follow("a")]), ["/yes/a"])
