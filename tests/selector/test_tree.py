import random

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import HtmlResponse, TextResponse
from crawlkit.selector import Selector
from crawlkit.selector._builder import MAX_UNCLOSED
from tests.support import pages, require_module

URL = "http://a.test/"


def page(markup, parser="lxml"):
    response = HtmlResponse(URL, body=markup, encoding="utf-8")
    response.selector_parser = parser
    return response


class WholePageTests(SynchronousTestCase):
    def select(self, markup, css):
        """What is found, which is the same however the selector was made."""
        ways = page(markup), Selector(text=markup), TextResponse(URL, body=markup.encode())
        (found,) = {tuple(way.css(css).getall()) for way in ways}
        return list(found)

    def test_what_follows_the_end_is_in_the_body(self):
        for end in ("</body>", "</HTML >", "</body></html><!-- -->", "</html><html><body>"):
            self.assertEqual(self.select(f"<body><i>a</i>{end}<i>b</i>", "body > i::text"), [*"ab"])
            self.assertEqual(self.select(f"<body><br>{end}b", "body::text"), ["b"])
            self.assertEqual(self.select(f"<br>{end}<script>b</script>", "body ::text"), ["b"])

    def test_it_goes_into_the_element_that_was_open(self):
        self.assertEqual(self.select("<ul><li>a</body></html><li>b", "ul > li::text"), [*"ab"])

    def test_an_end_before_the_body(self):
        for start in ("<html><head></head></html>", "<html/>", "<body/>"):
            self.assertEqual(self.select(f"{start}<p>a", "body p::text"), ["a"])

    def test_what_only_looks_like_the_end_stays(self):
        markup = "<i title='></body>'><!--</body>--><script>'</body>'</script></i>"
        found = self.select(f"{markup}</body><p>b", "i")
        self.assertEqual(found, self.select(markup, "i"))
        self.assertEqual(found[0].count("/body"), 3)

    def test_no_text_is_lost(self):
        rng = random.Random(1)
        for _ in range(500):
            soup = pages.tag_soup(rng)
            found = page(soup).xpath("string(/html/body)").get()
            self.assertEqual(found.count("text"), soup.count("text"), soup)

    def test_rows_that_are_never_closed(self):
        rows = "".join(f"<div class=row><b><i>{n}</i></b>\x0c<!-- -- -->" for n in range(4000))
        markup = f"<div id=list>{rows}<a @click=x {{{{y}}}}>Next</a>{'</div>' * 4001}<p>End"
        numbers = self.select(markup, ".row > b > i::text")
        self.assertEqual(numbers, [str(n) for n in range(4000)])
        self.assertEqual(self.select(markup, "#list a::text, body > p::text"), ["Next", "End"])

    def test_the_limit_of_unclosed_tags(self):
        error = self.assertRaises(ValueError, page("<div>" * (MAX_UNCLOSED + 1)).css, "a")
        self.assertIn("20,000 tags unclosed", str(error))

    def test_stray_end_tags_are_limited_only_inside_many_open_ones(self):
        for stray in ("</x>", "</span>"):
            markup = "<span>" + "<div>" * 19_000 + stray * 100_000
            self.assertIn("unclosed", str(self.assertRaises(ValueError, page(markup).css, "a")))
        for markup in ("<div>" * 50 + "</x>" * 100_000, "<div>" * 15_000 + "<p></P>" * 30_000):
            self.assertEqual(self.select(markup + "<a>x", "a::text"), ["x"])


class Html5Tests(SynchronousTestCase):
    def setUp(self):
        require_module("selectolax")

    def test_the_tree_is_the_browsers(self):
        for markup, css in (
            ("<table><tr><td>x", "body > table > tbody > tr > td"),
            ("<b><p>x</p></b>", "b > p"),
            ("<a><table><td>x", "a > table td"),
            ("<table><i>x</i></table>", "body > i:first-child"),
            ("<svg viewBox=1><clipPath>x", "svg[viewBox] > clipPath"),
            ("<template></template><template><p>x</template>", "template > p"),
            ("<a'b {{c}} \x01>\x01x", "body > *"),
            ("<div>" * 2500 + "<a>x", "a"),
        ):
            self.assertEqual(page(markup, "html5").css(f"{css}::text").getall(), ["x"], css)

    def test_an_empty_page(self):
        self.assertEqual(
            page("", "html5").selector.get(), "<html><head></head><body></body></html>"
        )

    def test_a_copy_keeps_the_parser(self):
        self.assertTrue(page("", "html5").replace(body="<table><td>").css("tbody"))

    def test_the_limit_of_unclosed_tags(self):
        deep = "<div>" * 19_000
        for markup in (
            deep * 16,
            "<div/>" * 300_000,
            deep + "</x>" * 99_999,
            deep + "<p>" * 99_999,
        ):
            error = self.assertRaises(ValueError, page(markup, "html5").css, "a")
            self.assertIn("unclosed", str(error))

    def test_elements_that_close_themselves_are_not_unclosed(self):
        markup = "<svg>" + "<path/>" * 21_000 + "</svg>" + "<wbr/><br/>" * 21_000 + "<a>x"
        self.assertEqual(page(markup, "html5").css("body > a::text").getall(), ["x"])
