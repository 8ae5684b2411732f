import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import parsel
from lxml import html
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse
from crawlkit.selector import Selector, SelectorList

URL = "http://example.com/dir/page"
PIECES = [
    *(
        f"<{tag}>".encode()
        for tag in ["p", "div", "span", "a", "b", "form", "input", "select", "textarea", "label"]
    ),
    *(f"</{tag}>".encode() for tag in ["p", "div", "span", "a", "form", "textarea"]),
    *(
        f'<{tag} class="{names}" id=i href="/x?a&amp;b">'.encode()
        for tag in ("p", "div", "a")
        for names in ("a", "b", "a b", " a\t", "ab", "A", "a\xa0b", "")
    ),
    *b"text &amp; &eacute; &#0; <!--c--> <?pi?> < > \0 \xff \xe2\x82 \xed\xa0\x80".split(b" "),
    *(text.encode() for text in (" ", "\r\n", "\xa0", "\x1c", "é书😀", "\ufeff", "\ufffd")),
    b"<meta charset=koi8-r>",
    b'<?xml version="1.0" encoding="latin1"?>',
    b"<script>1<2</script>",
]
CSS = [
    *("p", "P", ".a", "p.a::text", "div.a.b a", ":not(.a)", "div > .b, a.a::attr(href)"),
    *("*::text", "::attr(class)", "[class~=a]", "#i", ".a + .b", "p:nth-child(2)", "a:link"),
    *(".a:first-child", ".a\\ b", "[href*=':']", "div:has(.a)"),
]
XPATH = [
    *("//p", ".", "..", "node()", "//@*", "//text()", "//comment()", "count(//p)", "string()"),
    *("boolean(a)", "normalize-space()", "*[has-class('a')]", "//*[re:test(@class, '^a')]"),
    *("set:difference(//p, //p[@id])", "descendant::a[@href != 'x:y']", "id('i')"),
]


def page(body, cls=HtmlResponse, encoding="utf-8"):
    return cls(URL, body=body, encoding=encoding)


def described(found):
    return [(repr(s), s.get(), s.type, type(s.root), s.namespaces, bool(s)) for s in found]


class SameAsParselTests(SynchronousTestCase):
    def test_random_documents_and_queries(self):
        rng = random.Random(1)
        for _ in range(500):
            body = b"".join(rng.choices(PIECES, k=rng.randrange(25)))
            cls, kind = rng.choice([(HtmlResponse, "html")] * 4 + [(XmlResponse, "xml")])
            if kind == "xml":
                body = body.replace(b"&eacute;", b"").translate(
                    None, b"\0\x1c"
                )  # Ours mends those.
            response = page(body, cls, rng.choice(["utf-8", "utf-8", "cp1252"]))
            ours, theirs = Selector(response), parsel.Selector(response.text, kind, base_url=URL)
            self.assertEqual(described([ours]), described([theirs]), body)
            self.assertEqual(ours.root.base, theirs.root.base)
            for _ in range(6):
                mine, plain = ours, theirs
                for _ in range(2):
                    method, queries = rng.choice([("css", CSS), ("xpath", XPATH)])
                    query = rng.choice(queries)
                    mine, plain = getattr(mine, method)(query), getattr(plain, method)(query)
                    self.assertIsInstance(mine, SelectorList)
                    self.assertEqual(described(mine), described(plain), (body, query))
                    self.assertEqual(mine.getall(), plain.getall())
                    self.assertEqual(mine.get("none"), plain.get("none"))
                    pattern = rng.choice([r"\w+", "(a)(b)?", "(?P<extract>&.+)", "zz"])
                    self.assertEqual(mine.re_first(pattern, "-"), plain.re_first(pattern, "-"))
                    for one, other in zip(mine, plain, strict=True):
                        if hasattr(other.root, "attrib"):
                            self.assertEqual([*one.attrib.items()], [*other.attrib.items()])
                    if any(isinstance(s.root, html.HtmlComment) for s in plain):
                        break
                    if (kind == "xml" and "comment" in query) or "node" in query:
                        break

    def test_bad_queries(self):
        for query in ("//[", "nothing()", "$unset", "//x:y"):
            error = self.assertRaises(ValueError, Selector(text="<p>").xpath, query)
            self.assertIn(f"in {query}", str(error))

    def test_variables(self):
        found = Selector(text="<p>a<p>b").xpath("//p[. = $word]/text()", word="b")
        self.assertEqual(found.getall(), ["b"])

    def test_a_result_has_its_own_namespaces(self):
        document = Selector(text='<r xmlns:n="urn:n"><i><n:v>1</n:v></i></r>', type="xml")
        (item,) = document.xpath("i")
        item.register_namespace("m", "urn:n")
        self.assertEqual(item.xpath("m:v/text()").get(), "1")
        self.assertNotIn("m", document.namespaces)

    def test_drop(self):
        document = Selector(page(b"<p>a<b>b</b>c</p>"))
        document.css("b").drop()
        self.assertEqual(document.css("p").get(), "<p>ac</p>")


class SelectorTests(SynchronousTestCase):
    def test_type_follows_the_response(self):
        for cls, kind in [(HtmlResponse, "html"), (XmlResponse, "xml"), (JsonResponse, "json")]:
            self.assertEqual(Selector(page(b'{"a": 1}', cls)).type, kind)
        self.assertEqual(Selector(page(b'{"a": 1}', TextResponse)).type, "json")
        self.assertEqual(Selector(page(b"<p>", TextResponse)).type, "html")

    def test_json_served_as_html_answers_both_kinds_of_query(self):
        document = Selector(page(b'{"a": "<b>x</b>"}'))
        self.assertEqual(document.jmespath("a").get(), "<b>x</b>")
        self.assertEqual(document.css("b::text").get(), "x")

    def test_json_in_a_script(self):
        document = Selector(text='<script>{"a": [1, 2]}</script>')
        self.assertEqual(document.css("script::text").jmespath("a").getall(), [1, 2])

    def test_bad_arguments(self):
        self.assertRaises(ValueError, Selector, page(b"x"), text="y")
        self.assertRaises(AttributeError, Selector, Response(URL))
        self.assertIn("text=", str(self.assertRaises(TypeError, Selector, "<p>")))

    def test_a_response_may_redefine_its_text(self):
        class Rendered(HtmlResponse):
            text = "<p>rendered</p>"

        self.assertEqual(Selector(page(b"<p>raw</p>", Rendered)).css("::text").get(), "rendered")

    def test_a_subclass_builds_its_results_and_sees_css_as_xpath(self):
        queries = []

        class Noting(Selector):
            def xpath(self, query, **kwargs):
                queries.append(query)
                return super().xpath(query, **kwargs)

        self.assertIsInstance(Noting(text="<p>").css("p")[0], Noting)
        self.assertEqual(queries, ["descendant-or-self::p"])

    def test_is_light(self):
        document = Selector(text="<p>")
        self.assertIs(weakref.ref(document)(), document)
        self.assertFalse(hasattr(document, "__dict__"))

    def test_a_response_and_its_selector_are_freed_without_the_collector(self):
        response = page(b"<p>")
        self.assertIs(response.selector.response, response)
        watched = weakref.ref(response.selector)
        del response
        self.assertIsNone(watched())

    def test_entities_are_not_resolved(self):
        body = (
            f'<?xml version="1.0"?><!DOCTYPE r [<!ENTITY e SYSTEM "file://{__file__}">'
            '<!ENTITY i "inner">]><r a="&i;">1&e;&i;2</r>'
        )
        for source in (
            {"response": page(body, XmlResponse)},
            {"response": page(body, TextResponse)},
            {"text": body, "type": "xml"},
        ):
            with self.assertLogs("crawlkit.selector", "WARNING"):
                document = Selector(**source)
            self.assertEqual(document.xpath("concat(/r/@a, /r)").get(), "12")

    def test_a_bare_ampersand_in_xml_costs_nothing(self):
        body = "<r><a>R&D&nbsp;</a><!-- & --><a>?x&amp;y</a><a><![CDATA[&nbsp;]]></a></r>"
        document = page(body, XmlResponse)
        self.assertEqual(document.xpath("//a/text()").getall(), ["R&D\xa0", "?x&y", "&nbsp;"])
        self.assertEqual(document.xpath("//comment()").get(), "<!-- & -->")

    def test_threads_share_parser_and_queries(self):
        def read(number):
            return Selector(page(f"<p class=a>{number}</p>" * 50)).css("p.a::text").getall()

        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(read, range(200)))
        self.assertEqual(results, [[str(number)] * 50 for number in range(200)])
