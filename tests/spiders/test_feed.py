from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exceptions import NotSupported
from crawlkit.http import Response, TextResponse, XmlResponse
from crawlkit.spiders import CSVFeedSpider, XMLFeedSpider
from crawlkit.testing import run_crawl

URL = "http://example.com/feed"
XML = XmlResponse(URL, body=b'<r xmlns="urn:d"><item><id>1</id></item><item><id>2</id></item></r>')


class Nodes(XMLFeedSpider):
    name = "nodes"
    namespaces = [("d", "urn:d")]

    def parse_node(self, response, node):
        return {"id": node.xpath("d:id/text() | id/text()").get()}


class Rows(CSVFeedSpider):
    name = "rows"

    def parse_row(self, response, row):
        yield row


class FeedSpiderTests(SynchronousTestCase):
    def test_every_iterator(self):
        for iterator, itertag in [
            ("iternodes", "item"),
            ("iternodes", "d:item"),
            ("xml", "d:item"),
            ("html", "item"),
        ]:
            spider = Nodes(iterator=iterator, itertag=itertag)
            self.assertEqual(list(spider._parse(XML)), [{"id": "1"}, {"id": "2"}], iterator)

    def test_a_feed_that_breaks_off_is_a_loss_after_its_whole_records(self):
        whole = "<?xml version='1.0'?><r><item><id>1</id></item><item><id>22</id></item></r>"
        for iterator in "iternodes", "xml", "html":
            for end, ids in [(None, ["1", "22"]), (-4, ["1", "22"]), (-17, ["1"])]:
                arguments = {"start_urls": [URL], "iterator": iterator, "allow_errors": True}
                crawl = run_crawl(Nodes, {URL: whole[:end]}, **arguments)
                self.assertEqual([item["id"] for item in crawl.items], ids, (iterator, end))
                self.assertEqual(crawl.crawler.exit_status, 3 if end else 0)

    def test_a_row_that_cannot_be_read_is_a_loss(self):
        for bad in "3,4,5\n6,7", '6,7\n"3,4':
            crawl = run_crawl(Rows, {URL: f"a,b\n1,2\n{bad}"}, start_urls=[URL])
            self.assertEqual([item["a"] for item in crawl.items], ["1", "6"])
            self.assertEqual(crawl.stats["outcomes/request/lost/unreadable CSV"], 1)

    def test_a_blank_feed_is_a_loss_and_one_with_no_records_is_none(self):
        for spider, page, more, causes in [
            (Nodes, "", {}, ["empty feed"]),
            (Nodes, " \n", {"iterator": "xml"}, ["empty feed"]),
            (Rows, "\ufeff\r\n", {}, ["empty feed"]),
            (Nodes, "<r/>", {}, []),
            (Rows, "a,b\n", {}, []),
            (Rows, "", {"headers": ["a"]}, []),
            (Rows, 204, {}, []),
        ]:
            result = run_crawl(spider, {URL: page}, start_urls=[URL], **more)
            self.assertEqual([loss.cause for loss in result.losses], causes, page)

    def test_mistakes(self):
        self.assertRaises(NotSupported, Nodes(iterator="json")._parse, XML)
        self.assertRaises(ValueError, Nodes(iterator="xml")._parse, Response(URL, body=b"<r/>"))
        self.assertRaises(NotImplementedError, list, XMLFeedSpider("bare")._parse(XML))
        table = TextResponse(URL, body=b"a\n1")
        self.assertRaises(NotImplementedError, list, CSVFeedSpider("bare")._parse(table))

    def test_rows(self):
        spider = Rows(delimiter=":", quotechar="'", headers=["a", "b"])
        self.assertEqual(
            list(spider.parse(Response(URL, body=b"1:'2:3'"))), [{"a": "1", "b": "2:3"}]
        )

    def test_hooks(self):
        spider = Rows(
            adapt_response=lambda response: response.replace(body=b"a\n" + response.body),
            process_results=lambda response, results: [row["a"] for row in results],
        )
        self.assertEqual(list(spider._parse(TextResponse(URL, body=b"1\n2"))), ["1", "2"])
