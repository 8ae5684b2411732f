import csv
import io
import random
from xml.sax.saxutils import escape

from lxml import etree
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import Response, XmlResponse
from crawlkit.selector import xmltext
from crawlkit.utils.iterators import csviter, xmliter, xmliter_lxml

URL = "http://example.com/feed"
LOG = "crawlkit.utils.iterators"


def texts(feed, name="item"):
    return [node.xpath("string()").get() for node in xmliter(feed, name)]


class XmlTests(SynchronousTestCase):
    def test_each_node_is_its_own_document(self):
        nodes = list(xmliter("<r><item>1</item>tail<items/><item>2</item></r>", "item"))
        self.assertEqual([node.xpath("//item/text()").getall() for node in nodes], [["1"], ["2"]])

    def test_names_as_written_or_by_namespace(self):
        feed = '<r xmlns="urn:d" xmlns:g="urn:g"><item>1</item><g:item><g:id>2</g:id></g:item></r>'
        self.assertEqual(texts(feed), ["1"])
        self.assertEqual(texts(feed, "h:item"), [])
        self.assertEqual(list(xmliter_lxml(feed, "item")), [])
        self.assertEqual(next(xmliter_lxml(feed, "g:item")).xpath("g:id/text()").get(), "2")
        self.assertEqual(next(xmliter_lxml(feed, "item", "urn:g")).xpath("x:id/text()").get(), "2")

    def test_an_outer_node_keeps_the_nodes_inside_it(self):
        self.assertEqual(texts("<r><item>a<item>b</item></item></r>"), ["b", "ab"])

    def test_encodings(self):
        for encoding in ("utf-8", "iso-8859-9", "utf-16"):
            feed = f'<?xml version="1.0" encoding="{encoding}"?><r><item>İş</item></r>'
            body = feed.encode(encoding)
            for source in (feed, body, Response(URL, body=body), XmlResponse(URL, body=body)):
                self.assertEqual(texts(source), ["İş"], encoding)

    def test_common_slips_are_mended(self):
        feed = (
            '\n<?xml version="1.0"?><r><item>R&D &amp; caf&eacute;\x0b &x; <![CDATA[&]]></item></r>'
        )
        self.assertEqual(texts(feed), ["R&D & café &x; &"])

    def test_a_broken_feed_gives_its_whole_nodes_and_then_the_line(self):
        for rest in ("<item>2", "<item><b>2</item></r>"):
            nodes = xmliter(f"<r><item>1</item>\n{rest}", "item")
            self.assertEqual(next(nodes).get(), "<item>1</item>")
            self.assertIn("line 2", str(self.assertRaises(etree.XMLSyntaxError, next, nodes)))

    def test_entities_are_not_resolved(self):
        doctype = f'<!DOCTYPE r [<!ENTITY a "inner"><!ENTITY b SYSTEM "file://{__file__}">]>'
        with self.assertLogs("crawlkit.selector") as log:
            (node,) = xmliter(f'{doctype}<r><item id="&a;">1&a;&b;2</item></r>', "item")
        self.assertEqual(node.get(), '<item id="">12</item>')
        self.assertIn("left out &a;, &b;", log.output[0])

    def test_other_types_are_refused(self):
        self.assertRaises(TypeError, texts, 42)

    def test_a_sound_feed_reads_as_in_lxml_wherever_it_is_cut(self):
        rng = random.Random(3)
        words = ["a", "&", "<", "é", "&amp;", "&nbsp;", "]]", " ", "<![CDATA[", "\n"]
        for _ in range(300):
            self.patch(xmltext, "_PIECE", rng.randrange(1, 60))
            values = ["".join(rng.choices(words, k=rng.randrange(6))) for _ in range(5)]
            items = (rng.choice([escape(value), f"<![CDATA[{value}]]>"]) for value in values)
            feed = f"<r>{''.join(f'<item>{item}</item>' for item in items)}</r>"
            self.assertEqual(texts(feed), [item.text or "" for item in etree.fromstring(feed)])


class CsvTests(SynchronousTestCase):
    ROWS = [{"name": "thé", "price": "4,50"}, {"name": "mate", "price": "3"}]

    def test_however_it_was_saved(self):
        clean = 'name,price\nthé,"4,50"\nmate,3\n'
        for feed in (
            clean,
            clean.encode("utf-8-sig"),
            Response(URL, body=clean.encode("utf-16")),
            clean.replace("\n", "\r"),
            clean.replace("\n", "\r\n\r\n"),
            "name;price\nthé;4,50\nmate;3",
            "name\tprice\nthé\t4,50\nmate\t3",
            'name, price\nthé, "4,50"\nmate, 3',
            clean.replace("\n", ",\n"),
            "sep=|\nname|price\nthé|4,50\nmate|3",
            f"Prices\n\n{clean},\n",
            f"Prices,\n,\n{clean}",
            "Prices, in euros\nname;price\nthé;4,50\nmate;3",
            'name,price\nthé,"4,50",\nmate,3,\n',
        ):
            self.assertEqual(list(csviter(feed)), self.ROWS, feed)

    def test_arguments(self):
        rows = csviter("thé:'4,50'\nmate:3".encode("cp850"), ":", ["name", "price"], "cp850", "'")
        self.assertEqual(list(rows), self.ROWS)

    def test_one_column_stays_one_column(self):
        self.assertEqual([row["tag"] for row in csviter("tag\na\nb;c\nd")], ["a", "b;c", "d"])

    def test_a_given_delimiter_is_taken_literally(self):
        self.assertEqual(list(csviter("a;b, c\n1;2, 3", ",")), [{"a;b": "1;2", " c": " 3"}])

    def test_a_row_that_groups_the_columns_is_passed_over(self):
        table = "name,kind,price\nAssam,black,£4.50\nSencha,green,6"
        for above in ("Tea,,Sales", ",,Sales", "Our teas\nTea,,Sales"):
            self.assertEqual(list(csviter(f"{above}\n{table}")), list(csviter(table)))

    def test_a_header_that_may_have_two_rows_is_refused_unless_named(self):
        for feed in (
            "Tea,,From\nname,kind,land\nAssam,black,India",
            "Tea,Tea,Sales\nname,kind,price\nAssam,black,4",
        ):
            error = self.assertRaises(csv.Error, list, csviter(feed))
            self.assertRegex(str(error), "Line 1 .*'name', 'kind'.*`headers`")
            self.assertEqual(list(csviter(feed, headers="abc"))[-1]["a"], "Assam")

    def test_row_labels_need_no_heading(self):
        rows = list(csviter(",kind\nAssam,black\nSencha,4\nOolong,5"))
        self.assertEqual(rows[0], {"": "Assam", "kind": "black"})

    def test_an_empty_feed_is_reported(self):
        for read in (csviter, texts):
            for body in (b"", b" \r\n", b"\xef\xbb\xbf"):
                with self.assertLogs(LOG, "WARNING") as log:
                    self.assertEqual(list(read(Response(URL, body=body))), [])
                self.assertIn(f"{URL}> is empty", log.output[0])

    def test_a_download_is_decoded_like_a_page_of_its_site(self):
        feed = Response("http://tea.example.uk/feed", body=b"price\n\xa35")
        self.assertEqual(list(csviter(feed)), [{"price": "£5"}])

    def test_an_unclosed_quote_is_named(self):
        error = self.assertRaises(csv.Error, list, csviter('a,b\n1,2\n3,"4\n5,6\n'))
        self.assertIn("line 3", str(error))

    def test_missing_cells_at_the_end_are_empty(self):
        rows = [{"a": "1", "b": "2", "c": ""}, {"a": "3", "b": "", "c": ""}]
        self.assertEqual(list(csviter("a;b;c\n1;2\n3")), rows)

    def test_rows_that_are_too_wide_are_reported(self):
        rows = []
        with self.assertLogs(LOG) as log, self.assertRaisesRegex(csv.Error, "line 2 .* 1 more"):
            rows.extend(csviter("a,b,c\n1,2,3,4\n1,2,3\n1,2,3,4\n4,5,6, "))
        self.assertEqual(rows, [{"a": "1", "b": "2", "c": "3"}, {"a": "4", "b": "5", "c": "6"}])
        lines = [record.getMessage() for record in log.records]
        self.assertEqual([line[:14] for line in lines], ["ignoring row 2", "ignoring row 4"])

    def test_columns_of_one_name_are_all_kept(self):
        for text, row in {
            "a,b,a\n1,2,3": {"a_1": "1", "b": "2", "a": "3"},
            "a,a_1,a\n1,2,3": {"a_1_1": "1", "a_1": "2", "a": "3"},
            "a,b,,,\n1,2,3,,5": {"a": "1", "b": "2", "_3": "3", "": "5"},
        }.items():
            self.assertEqual(list(csviter(text)), [row])

    def test_reads_what_the_csv_module_writes(self):
        rng = random.Random(4)
        pieces = ["a", "é", ",", ";", "\t", "|", '"', "\n", "\r\n", " ", "\u2028"]
        for _ in range(500):
            names = ["id", *"abc"[: rng.randrange(1, 4)]]
            rows = [
                {name: "".join(rng.choices(pieces, k=rng.randrange(4))) for name in names}
                | {"id": str(number)}
                for number in range(rng.randrange(6))
            ]
            feed = io.StringIO()
            writer = csv.DictWriter(feed, names, delimiter=rng.choice(",;\t|"))
            writer.writeheader()
            writer.writerows(rows)
            self.assertEqual(list(csviter(feed.getvalue())), rows, feed.getvalue())
