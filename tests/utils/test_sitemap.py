from twisted.trial.unittest import SynchronousTestCase

from crawlkit.utils.sitemap import Sitemap, sitemap_urls_from_robots


def urlset(*locations):
    entries = "".join(f"<url><loc>{location}</loc></url>" for location in locations)
    return f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</urlset>'


def locations(text):
    return [entry["loc"] for entry in Sitemap(text)]


class SitemapTests(SynchronousTestCase):
    def test_entries(self):
        sitemap = Sitemap(
            b'\n<?xml version="1.0"?><!-- made today --><urlset xmlns:h="urn:h">'
            b'<url><!-- one --><loc> /a </loc><lastmod/><h:link href="/de"/><h:link/>'
            b"<image><loc>/a.png</loc></image></url><url><lastmod>1</lastmod></url></urlset>"
        )
        entries = [{"loc": "/a", "lastmod": "", "alternate": ["/de"], "image": ""}]
        self.assertEqual((sitemap.type, list(sitemap), list(sitemap)), ("urlset", entries, entries))

    def test_what_is_not_xml_has_no_type(self):
        self.assertEqual([Sitemap(body).type for body in (b"", b"words", b"\xff\0")], ["", "", ""])

    def test_a_bare_ampersand_stays_in_the_url(self):
        self.assertEqual(locations(urlset("/?a&b=1&amp;c", "/?d&amp;e")), ["/?a&b=1&c", "/?d&e"])

    def test_a_cut_sitemap_gives_no_cut_url(self):
        whole = urlset("/first", "/second")
        with self.assertLogs("crawlkit.utils.sitemap") as log:
            self.assertEqual(locations(whole[: whole.index("ond")]), ["/first"])
        self.assertIn("malformed sitemap", log.output[0])

    def test_an_unclosed_tag_costs_one_entry(self):
        with self.assertLogs("crawlkit.utils.sitemap"):
            self.assertEqual(locations(urlset("/a<b>", "/b", "/c")), ["/b", "/c"])

    def test_entities_are_not_resolved(self):
        doctype = f'<!DOCTYPE urlset [<!ENTITY a "inner"><!ENTITY b SYSTEM "file://{__file__}">]>'
        self.assertEqual(locations(doctype + urlset("/&a;", "/&b;")), ["/", "/"])

    def test_robots(self):
        robots = "\ufeffSITEMAP: /a # main\r#Sitemap: /no\r\n sitemap : http://h/b"
        robots += "\nSitemap:\nSitemap: //["
        for text in (robots, robots.encode()):
            urls = sitemap_urls_from_robots(text, "http://example.com/robots.txt")
            self.assertEqual(list(urls), ["http://example.com/a", "http://h/b"])
