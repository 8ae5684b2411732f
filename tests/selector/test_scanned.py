"""Answers that come from a scan are those of the tree."""

import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from html.entities import html5
from unittest import mock

import frostwork
from lxml import etree
from twisted.trial.unittest import SynchronousTestCase

from crawlkit import Request
from crawlkit.http import HtmlResponse
from crawlkit.linkextractors import LinkExtractor
from crawlkit.linkextractors._filters import NameTest
from crawlkit.linkextractors.lxmlhtml import LxmlParserLinkExtractor
from crawlkit.selector import Selector, _scan, scanned
from crawlkit.selector.scanned import ScannedSelector

URL = "http://example.com/dir/page"
TAG_NAMES = """
    a abbr address applet area article b base basefont bgsound big blockquote body br button caption
    center code col colgroup dd dir div dl dt em embed fieldset font form frame frameset h1 h2 h6
    head header hr html i iframe image img input isindex keygen label legend li link listing marquee
    math menu meta nav nobr noembed noframes noscript object ol optgroup option p param picture
    plaintext pre rp rt ruby s script section select small source span strike strong style svg table
    tbody td template textarea tfoot th thead title tr track tt u ul video wbr xmp x-y
"""
MARKUP = """
    &amp; &nbsp &notit; &#1; &#0; &#x80; &#xD800; &#13; &#xC; &#32; &Tab; &#1114112; &# &x; &lt
    &fjlig; <!--c--> <!-- --> <!--> --!> <![CDATA[x]]> <?x?> <!x> <!doctype> </> </1> </ <o:p>
"""
TEXTS = [*" \n\r\t\f\x0b\0\x01\x7f\x85\xa0\ufeff\ufffe\uffffé书😀<>'\"=&", "\r\n", *MARKUP.split()]
ATTRIBUTES = [
    *(f' class="{names}"' for names in ("a", "b", "a b", " a\t", "ab", "A", "a\xa0b", "&#97;", "")),
    *(' id="i"', " ID='i'", " id", " id=i id=j", "/id=i", ' id = "i"x', " = id=i", " id=i/"),
    *(' href="/x?a&amp;b"', ' href="&amp;amp;&copy=1&copy"', ' href="a\r\nb\tc>"', ' href="i"'),
    *(" checked", ' checked=""', ' id="&#1;\x01\ufffe"', " {x}=1", ' xmlns="urn:x"', ' data-a="é"'),
    *(' rel="a NoFollow"', " rel"),
]
STARTS = [
    "<!doctype html><html lang=en><head><title>t</title></head><body>",
    "<html>",
    "<body>",
    "",
]
ENDS = ["</body></html>", "</body>\n</html>\n", "</html>", "</body>", "<i>", ""]
CSS_TESTS = [".a", ".b", ".a.b", "#i", "[id]", "[id=i]", "[href^='/x']", '[href*="a&b"]']
CSS_TESTS += ["[class$=b]", "[checked=checked]"]
CSS_ENDS = ["::text", " ::text", *(f"::attr({n})" for n in ("id", "href", "checked", "class"))]
XPATH_TESTS = ["[@id]", "[@class='a']", '[contains(@class, "a")]', "[@checked='checked']"]
XPATH_ENDS = ["/text()", "//text()", "/@id", "//@href", "/@checked"]
CONTEXT = [
    "text()",
    "@id",
    ".//text()",
    "./@href",
    ".//@id",
    "string()",
    "normalize-space(.)",
    "..",
]


def random_page(rng, tags):
    def piece():
        tag, kind = rng.choice(tags), rng.random()
        tag = tag.upper() if rng.random() < 0.05 else tag
        if kind < 0.35:
            return rng.choice(TEXTS) if kind < 0.1 else f"t{rng.randrange(99)}"
        attributes = "".join(rng.choices(ATTRIBUTES, k=rng.randrange(3)))
        return f"</{tag}>" if kind < 0.55 else f"<{tag}{attributes}{'/' * (kind > 0.95)}>"

    pieces = [piece() for _ in range(rng.randrange(30))]
    return "".join([rng.choice(STARTS), *pieces, rng.choice(ENDS)])


def random_query(rng, tags, wants_text, is_whole):
    def steps(tests, joints):
        names = rng.choices([*tags * 6, "body"], k=rng.choice([1, 1, 1, 2, 2, 3]))
        steps = [name + rng.choice(tests) * (rng.random() < 0.3) for name in names]
        if tests is CSS_TESTS and rng.random() < 0.2:
            steps[rng.randrange(len(steps))] = rng.choice(tests)
        return steps[0] + "".join(rng.choice(joints) + step for step in steps[1:])

    kind = rng.random()
    if kind < 0.2 and not is_whole:
        return "xpath", rng.choice(CONTEXT)
    if kind < 0.2 and not wants_text:
        return "css", ", ".join(tags[:2])
    if kind < 0.6:
        return "css", steps(CSS_TESTS, [" ", " > ", ">"]) + rng.choice(CSS_ENDS) * wants_text
    path = rng.choice(["//"] if is_whole else ["", "./", ".//"]) + steps(XPATH_TESTS, ["/", "//"])
    return "xpath", path + rng.choice(XPATH_ENDS) * wants_text


def response_to(markup, callback=None, encoding="utf-8"):
    body = markup.encode(encoding, "xmlcharrefreplace")
    return HtmlResponse(URL, body=body, encoding=encoding, request=Request(URL, callback))


def texts(found):
    return [repr(each) for each in found], found.getall()


class ScanCase(SynchronousTestCase):
    skip = None if scanned._SAME_RULES else "Pages are not scanned with this version of libxml2"

    def setUp(self):
        self.patch(scanned, "WARM_UP", 0)
        self.addCleanup(scanned._habits_of.cache_clear)
        scanned._habits_of.cache_clear()


class SameAsTheTreeTests(ScanCase):
    def compare(self, rng):
        """Make random queries on a random page. Return how many the scan had answers to."""
        scanned._habits_of.cache_clear()
        tags = rng.sample(TAG_NAMES.split(), rng.randrange(1, 4))
        markup, encoding = random_page(rng, tags), rng.choice(["utf-8"] * 4 + ["cp1252"])
        ours = response_to(markup, None, encoding).selector
        plain, answered = Selector(response_to(markup, None, encoding)), 0

        def ask(pair, wants_text):
            syntax, query = random_query(rng, tags, wants_text, is_whole=True)
            return [getattr(each, syntax)(query) for each in pair], (markup, query)

        for _ in range(4):
            (found, wanted), case = ask((ours, plain), True)
            self.assertEqual(texts(found), texts(wanted), case)
            answered += bool(found) and type(ours) is ScannedSelector
        extractor = LxmlParserLinkExtractor(NameTest(tags[:2]), rng.choice(["href", "id"]))
        found, wanted = (extractor._extract_links(s, URL, "utf-8", URL) for s in (ours, plain))
        self.assertEqual(found, wanted, markup)
        answered += bool(found) and type(ours) is ScannedSelector
        members, case = ask((ours, plain), False)
        self.assertEqual(len(members[0]), len(members[1]), case)
        for _ in range(3):
            syntax, query = random_query(rng, tags, wants_text=True, is_whole=False)
            for one, other in zip(*members, strict=True):
                found, wanted = (getattr(each, syntax)(query) for each in (one, other))
                self.assertEqual(texts(found), texts(wanted), (*case, query))
                answered += bool(found) and type(one) is ScannedSelector
        for one, other in zip(*members, strict=True):
            self.assertEqual([*one.attrib.items()], [*other.attrib.items()], case)
        self.assertEqual(texts(members[0]), texts(members[1]), case)
        self.assertEqual((ours.get(), ours.root.base), (plain.get(), plain.root.base), case)
        return answered

    def test_random_pages_and_queries(self):
        rng = random.Random(1)
        self.assertGreater(sum(self.compare(rng) for _ in range(1000)), 1000)

    def test_pages_that_frostwork_reads_in_its_own_way(self):
        for markup, query in (
            *((f"<p><{tag}>a", "p::text") for tag in ("WBR", "source", "embed", "track", "keygen")),
            ("<p><bgsound>a", "p::text"),
            ("<script><!--><script></script>a", "script::text"),
            ("<html>&#32;a", "body::text"),
            ("<html>&NewLine;a", "body::text"),
            ("<p class='a\fb'>a", ".a::text"),
            ("<p class='a&#xc;b'>a", ".a::text"),
            ("<body/><p>a", "body > p::text"),
            ("<div>a</BODY >b", "div::text"),
            ("<p>&fjlig;", "p::text"),
        ):
            response = response_to(markup)
            wanted = Selector(response).css(query).getall()
            self.assertNotEqual(frostwork.extract(markup, [query]), [wanted], markup)
            self.assertEqual(response.css(query).getall(), wanted, markup)
            scanned._habits_of.cache_clear()

    def test_every_named_reference(self):
        self.patch(scanned, "PATIENCE", len(html5))
        scans = 0
        for name in html5:
            response = response_to(f'<p id="&{name} &{name}=">&{name}x</p>')
            for query in ("p::text", "p::attr(id)"):
                self.assertEqual(response.css(query).get(), Selector(response).css(query).get())
            scans += type(response.selector) is ScannedSelector
        self.assertGreater(scans, 2000)


class TreeTests(ScanCase):
    PAGE = '<base href="/b/"><p id="1"><a href="x?a&amp;b">one</a><p id="2"><a href="y">two</a>'

    def counting_trees(self):
        return mock.patch.object(etree, "fromstring", wraps=etree.fromstring)

    def test_a_usual_callback_builds_no_tree(self):
        response = response_to(self.PAGE)
        with self.counting_trees() as parse:
            rows = [(p.attrib["id"], p.css("a::text").get()) for p in response.css("p") if p]
            requests = [*response.follow_all(css="p > a"), response.follow(response.css("a")[1])]
            links = LinkExtractor().extract_links(response)
        self.assertEqual([link.text for link in links], ["one", "two"])
        self.assertEqual((rows, parse.call_count), ([("1", "one"), ("2", "two")], 0))
        paths = [request.url.removeprefix("http://example.com") for request in requests]
        self.assertEqual(paths, ["/b/x?a&b", "/b/y", "/b/y"])
        self.assertIs(response.selector.response, response)

    def test_a_change_to_the_tree_shows_in_every_selector(self):
        response = response_to(self.PAGE)
        first, second = response.css("p")
        self.assertEqual(second.css("a::text").get(), "two")
        first.drop()
        response.css("a")[0].root.text = "changed"
        self.assertEqual(second.css("a::text").getall(), ["changed"])
        self.assertEqual(response.css("a::text").getall(), ["changed"])
        self.assertEqual({type(first), type(second), type(response.selector)}, {Selector})

    def test_elements_outlive_their_response_and_need_no_collector(self):
        response = response_to(self.PAGE)
        link, gone = response.css("a")[1], weakref.ref(response)
        del response
        self.assertEqual((gone(), link.get()), (None, '<a href="y">two</a>'))

    def test_variables_namespaces_and_bad_queries_go_to_the_tree(self):
        self.assertEqual(response_to(self.PAGE).xpath("//p[@id=$n]//text()", n="2").get(), "two")
        selector = response_to(self.PAGE).selector
        selector.register_namespace("n", "urn:n")
        self.assertIn("n", selector.css("a::text")[0].namespaces)
        self.assertRaises(ValueError, response_to(self.PAGE).xpath, "//[")

    def test_the_first_pages_get_a_tree_and_so_does_a_callback_that_needs_one(self):
        self.patch(scanned, "WARM_UP", 2)

        def scans(callback):
            responses = (response_to(self.PAGE, callback) for _ in range(15))
            return [type(r.selector) is ScannedSelector for r in responses if callback(r)]

        def needs_tree(response):
            return responses.append(type(response.selector)) or response.css("p").get()

        responses = []
        self.assertEqual(scans(lambda r: r.css("a::text")), [False] * 2 + [True] * 13)
        scans(needs_tree)
        self.assertEqual(responses.count(ScannedSelector), scanned.PATIENCE)

    def test_what_would_take_quadratic_time_or_memory_is_left_to_the_tree(self):
        text = "<br>" * 1000
        for markup, kind in (
            ("<div>" * (_scan.MAX_DEPTH - 3) + text, ScannedSelector),
            ("<div>" * _scan.MAX_DEPTH + text, Selector),
            ("<b>" * 500 + "t" * 100_000, Selector),
            ("<br>" * (_scan.MAX_TAGS + 1), Selector),
            ("<p>" + "t" * _scan.MAX_SIZE, Selector),
        ):
            self.assertIs(type(response_to(markup).selector), kind)

    def test_queries_that_are_made_up_for_each_page_do_not_pile_up(self):
        for number in range(_scan.MAX_QUERIES * 2):
            self.assertEqual(response_to(f"<p id=n{number}>a").css(f"#n{number}::text").get(), "a")
        self.assertEqual(len(scanned._habits_of(None).schema.fields), _scan.MAX_QUERIES)

    def test_threads_learn_at_once(self):
        def read(number):
            rows = response_to(f"<p class=c{number % 20}><b>{number}</b>").css(f".c{number % 20}")
            return rows.xpath("b/text()").getall()

        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(read, range(400))), [[str(n)] for n in range(400)])
