import random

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

    def test_comments_and_extensions_do_not_change_the_url(self):
        for inside in (
            "<loc><!-- new -->/a<?pi?>b</loc>",
            '<loc>/ab</loc><i:loc xmlns:i="urn:i">/a.jpg</i:loc>',
            '<i:loc xmlns:i="urn:i">/a.jpg</i:loc><loc><![CDATA[/ab]]></loc>',
            '<loc>/ab</loc><loc xmlns="http://www.google.com/schemas/sitemap-image/1.1">/i</loc>',
            "<loc>/ab</loc><image:loc>/undeclared.jpg</image:loc>",
        ):
            self.assertEqual(locations(f"<urlset><url>{inside}</url></urlset>"), ["/ab"], inside)

    def test_every_format_with_junk_around_it(self):
        url = "http://h/a"
        for body in (
            '<?xml version="1.0"?>' + urlset(url),
            f"<rss><channel><link>http://h/</link><item><link>{url}</link></item></channel></rss>",
            f"<rss><channel><item><guid>{url}</guid></item><item><guid>7</guid></item></channel></rss>",
            f'<r:RDF xmlns:r="urn:r" xmlns="urn:d"><item><link>{url}</link></item></r:RDF>',
            '<feed xmlns="http://www.w3.org/2005/Atom" xml:base="http://h/"><link href="/"/>'
            '<entry><link rel="edit" href="e"/><link href="a"/></entry></feed>',
            f"# Pages\n{url} # the first\n#http://h/old\n",
        ):
            for junk in (
                "",
                "<br /><b>Warning</b>: x < y & z\n" * 200,
                "<!-- <rss> -->\n",
                "a note\n",
            ):
                sitemap = Sitemap(f"{junk}{body}\n<!-- cached --> in 2 ms")
                found = [entry["loc"] for entry in sitemap]
                self.assertEqual(
                    (sitemap.type, found, sitemap.fault), ("urlset", [url], None), body
                )

    def test_a_feed_gives_its_dates_as_lastmod(self):
        date = "<pubDate>Mon, 06 Sep 2021 16:45:00 GMT</pubDate>"
        rss = f"<rss><item><link>/</link>{date}</item></rss>"
        date = "<updated>2021-09-06T16:45:00+00:00</updated>"
        atom = f'<feed><entry><link href="/"/>{date}</entry></feed>'
        for feed in rss, atom:
            self.assertEqual([e["lastmod"] for e in Sitemap(feed)], ["2021-09-06T16:45:00+00:00"])

    def test_a_page_is_no_sitemap(self):
        for page in "<html><feed></feed></html>", "<html><pre>\nhttp://h/a\n</pre></html>":
            self.assertEqual(Sitemap(page).type, "html")

    def test_a_reference_to_half_a_surrogate_pair_costs_nothing(self):
        for half in "&#xD800;", "&#57343;":
            body = urlset("/a", "/&#55000;").replace("</loc>", f'</loc><link href="{half}"/>', 1)
            self.assertEqual(locations(body.replace("0.9", half)), ["/a", f"/{55000:c}"])

    def test_half_a_pair_in_broken_markup_is_a_fault(self):
        sitemap = Sitemap('<feed a="<!--"><entry><link rel="&#xD800;" href="/b"/></entry></feed>')
        self.assertEqual(list(sitemap), [])
        self.assertTrue(sitemap.fault)

    def test_wherever_it_is_cut_it_gives_whole_urls_and_a_fault(self):
        rng = random.Random(7)
        urls = [f"/{rng.random()}" for _ in range(5)]
        whole = urlset(*urls)
        for end in rng.sample(range(10, len(whole)), 80):
            sitemap = Sitemap(whole[:end])
            found = [entry["loc"] for entry in sitemap]
            self.assertEqual(found, urls[: len(found)])
            self.assertTrue(sitemap.fault, whole[:end])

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
