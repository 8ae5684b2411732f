import pickle
import random
import re
from urllib.parse import urljoin

import parsel
from twisted.trial.unittest import SynchronousTestCase
from w3lib.url import safe_url_string

from crawlkit.http import HtmlResponse, XmlResponse
from crawlkit.link import Link
from crawlkit.linkextractors import LinkExtractor, lxmlhtml
from crawlkit.linkextractors.lxmlhtml import LxmlParserLinkExtractor
from tests.support import run_python

SITE = "http://example.com"


def page(body, url=f"{SITE}/dir/page?q=1", encoding="utf-8", cls=HtmlResponse):
    return cls(url, body=body, encoding=encoding)


def anchors(*hrefs):
    return "".join(f'<a href="{href}">{index}</a>' for index, href in enumerate(hrefs))


def urls(body, extractor=None, **options):
    links = (extractor or LinkExtractor(**options)).extract_links(page(body))
    return [link.url.removeprefix(SITE) for link in links]


class FindingTests(SynchronousTestCase):
    def test_text_and_nofollow(self):
        body = '<a href=" a b " rel="me,NoFollow">x<b>y</b><!--no-->z</a>tail<area href=/m><a>none'
        self.assertEqual(
            LinkExtractor().extract_links(page(body)),
            [Link(f"{SITE}/dir/a%20b", "xyz", nofollow=True), Link(f"{SITE}/m")],
        )

    def test_base_element(self):
        self.assertEqual(urls('<base href="/other/">' + anchors("a")), ["/other/a"])

    def test_malformed_and_unfetchable_links_are_skipped(self):
        body = anchors("http://[x", "http://h:port/", "mailto:a@b", "javascript:go()", "/ok")
        self.assertEqual(urls(body), ["/ok"])

    def test_a_query_takes_the_encoding_of_the_page(self):
        (link,) = LinkExtractor().extract_links(page(anchors("/é?é"), encoding="cp1252"))
        self.assertEqual(link.url, f"{SITE}/%C3%A9?%E9")

    def test_tags_and_attributes(self):
        body = "<img data-big=/big src=/small><a href=/page title=/title>"
        self.assertEqual(urls(body, tags="img", attrs=["src", "data-big"]), ["/big", "/small"])
        self.assertEqual(urls(body, tags="*", attrs="*", deny_tags="img"), ["/page", "/title"])
        self.assertEqual(urls(body, attrs="*", deny_attrs="title"), ["/page"])
        self.assertEqual(urls(body, tags=None), [])

    def test_xhtml(self):
        body = '<p xmlns="http://www.w3.org/1999/xhtml"><a href="/1"/><a xmlns="o" href="/2"/></p>'
        links = LinkExtractor().extract_links(page(body, cls=XmlResponse))
        self.assertEqual(links, [Link(f"{SITE}/1")])

    def test_regions(self):
        body = f"<p>{anchors('/1')}</p><nav>{anchors('/2')}</nav><div>{anchors('/3')}</div>"
        self.assertEqual(urls(body, restrict_xpaths="//div", restrict_css="p, p a"), ["/3", "/1"])
        self.assertEqual(urls(body + "<p><a href=/1>again</a>", restrict_css="p"), ["/1"])
        self.assertEqual(urls(body, restrict_css="table"), [])
        self.assertRaises(ValueError, urls, body, restrict_xpaths="//a/@href")

    def test_process_value(self):
        def process(value):
            return match[1] if (match := re.search(r"go\('(.*)'\)", value)) else None

        body = anchors("javascript:go('next')", "/dropped")
        self.assertEqual(urls(body, process_value=process), ["/dir/next"])

    def test_unique_and_canonicalize(self):
        body = anchors("/?b=1&a=2", "/?a=2&b=1#top", "/?b=1&a=2")
        self.assertEqual(urls(body), ["/?b=1&a=2", "/?a=2&b=1#top"])
        self.assertEqual(len(urls(body, unique=False)), 3)
        self.assertEqual(urls(body, canonicalize=True), ["/?a=2&b=1"])

    def test_the_parser_alone_filters_nothing(self):
        extractor = LxmlParserLinkExtractor(tag=lambda tag: tag != "b", unique=True)
        body = anchors("mailto:a@b", "/?b&a", "/?a&b") + "<b href=/b>"
        self.assertEqual(urls(body, extractor), ["mailto:a@b", "/?b&a"])


class FilteringTests(SynchronousTestCase):
    def test_patterns(self):
        body = anchors("/a1", "/a2", "/b1", "/c1")
        self.assertEqual(urls(body, allow=["/a", re.compile("/b")], deny="2"), ["/a1", "/b1"])
        self.assertEqual(urls(body, restrict_text="[03]"), ["/a1", "/c1"])

    def test_domains(self):
        body = anchors("/", "http://a.example.com/", "http://b.example.com/", "http://other.com/")
        found = urls(body, allow_domains="example.com", deny_domains=["b.example.com"])
        self.assertEqual(found, ["/", "http://a.example.com/"])

    def test_extensions(self):
        body = anchors("/a.PDF", "/a.tar.gz?x", "/?a.pdf", "/a.html")
        self.assertEqual(urls(body), ["/?a.pdf", "/a.html"])
        self.assertEqual(len(urls(body, deny_extensions=[])), 4)
        self.assertEqual(urls(body, deny_extensions=[".html", "GZ"]), ["/a.PDF", "/?a.pdf"])

    def test_matches(self):
        extractor = LinkExtractor(allow="item", deny="old")
        self.assertTrue(extractor.matches(f"{SITE}/item.pdf"))
        self.assertFalse(extractor.matches(f"{SITE}/item/old"))

    def test_editing_a_filter_takes_effect(self):
        extractor, body = LinkExtractor(), anchors("/a", "/b")
        self.assertEqual(urls(body, extractor), ["/a", "/b"])
        extractor.deny_res.append(re.compile("/a"))
        self.assertEqual(urls(body, extractor), ["/b"])
        extractor.allow_domains = {"other.com"}
        self.assertEqual(urls(body, extractor), [])

    def test_an_override_judges_every_link_every_time(self):
        class Once(LinkExtractor):
            met = set()

            def _link_allowed(self, link):
                is_new = link.url not in self.met
                self.met.add(link.url)
                return is_new and super()._link_allowed(link)

        extractor, body = Once(), anchors("/a", "/a.pdf")
        self.assertEqual([urls(body, extractor), urls(body, extractor)], [["/a"], []])

    def test_an_override_that_would_never_run_is_reported(self):
        class Own(LxmlParserLinkExtractor):
            def _iter_links(self, document):
                return []

        with self.assertLogs("crawlkit") as log:
            Own()
        self.assertIn("_iter_links", log.output[0])

    def test_survives_pickling(self):
        extractor = pickle.loads(pickle.dumps(LinkExtractor(allow="/a")))
        self.assertEqual(urls(anchors("/a", "/b"), extractor), ["/a"])


class SrcsetTests(SynchronousTestCase):
    def test_each_candidate_is_a_link(self):
        for srcset, paths in (
            ("a 1x, b 2x", ["a", "b"]),
            (" ,a,\n b 9w,c,, ", ["a", "b", "c"]),
            ("w_9,h_9/a 9w", ["w_9,h_9/a"]),
            ("a f(1, 2) 2x, b", ["a", "b"]),
            ("", []),
        ):
            for name, attrs in (("srcset", "srcset"), ("data-srcset", ["src", "data-srcset"])):
                extractor = LinkExtractor(tags="img", attrs=attrs)
                links = extractor.extract_links(page(f'<img {name}="{srcset}">', f"{SITE}/"))
                self.assertEqual([link.url for link in links], [f"{SITE}/{p}" for p in paths])


class ShortCutTests(SynchronousTestCase):
    def test_same_as_the_plain_calls(self):
        self.patch(lxmlhtml, "_MAX_VERDICTS", 30)
        rng = random.Random(2)
        starts = ["", "", "/", "../", "./", "?q", "//other.com/", "https://example.com/", " "]
        parts = ["a", "b/", "é", ".pdf", "?x=1", " ", "%2F", ";p"]
        hrefs = [
            rng.choice(starts) + "".join(rng.choices(parts, k=rng.randrange(3))) for _ in range(150)
        ]
        extractor = LinkExtractor(deny="b/", deny_extensions=[], unique=False)
        for _ in range(300):
            url = rng.choice([SITE, "https://other.com:8443"]) + rng.choice(["/", "/d/", "/e/f/"])
            url += rng.choice(["", "p", "q?r=/s/", "p;x"])
            encoding = rng.choice(["utf-8", "cp1252"])
            body = anchors(*rng.choices(hrefs, k=12))
            expected = [
                Link(safe_url_string(urljoin(url, a.attrib["href"].strip()), encoding), a.root.text)
                for a in parsel.Selector(body).css("a")
            ]
            found = extractor.extract_links(page(body, url, encoding))
            self.assertEqual(found, [link for link in expected if "b/" not in link.url])
            self.assertLessEqual(len(extractor._verdicts), 30)

    def test_no_parser_is_imported_until_a_page_is_read(self):
        output = run_python(
            "import sys\n"
            "from crawlkit.spiders import CrawlSpider, Rule\n"
            "CrawlSpider(name='s', rules=[Rule()])\n"
            "print(sorted({'lxml', 'parsel'} & set(sys.modules)))"
        )
        self.assertEqual(output.stdout.strip(), "[]")
