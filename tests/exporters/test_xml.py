import io
import random
from xml.etree import ElementTree
from xml.sax.saxutils import XMLGenerator

from lxml import etree
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exporters import XmlItemExporter
from tests.exporters.support import Cup, Tea, export


def inside(item, **options):
    data = export(XmlItemExporter, [item], **options)
    return data.partition(b"<item>")[2].rpartition(b"</item>")[0].decode()


class XmlTests(SynchronousTestCase):
    def test_document(self):
        self.assertEqual(
            export(XmlItemExporter, [Tea(tags=["a"])], indent=1, root_element="teas").decode(),
            '<?xml version="1.0" encoding="utf-8"?>\n'
            "<teas>\n <item>\n  <tags>\n   <value>a</value>\n  </tags>\n </item>\n</teas>",
        )

    def test_nested_items_and_bytes(self):
        self.assertEqual(
            inside({"cup": Cup(1), "raw": b"a<b"}),
            "<cup><size>1</size><colour>WHITE</colour></cup><raw>a&lt;b</raw>",
        )

    def test_names_are_made_legal(self):
        item = {"full name": 1, "2nd": 2, "og:title": 3, "": 4, "größe": 5, "m²": 6, 7: 7}
        tags = [each.tag for each in etree.fromstring(export(XmlItemExporter, [item]))[0]]
        self.assertEqual(tags, ["full_name", "_2nd", "og_title", "_", "größe", "m_", "_7"])

    def test_text_survives_except_what_xml_forbids(self):
        root = etree.fromstring(export(XmlItemExporter, [{"a": "x\r\n\t]]>\x00\x1b\ud800"}]))
        self.assertEqual(root[0][0].text, "x\r\n\t]]>\ufffd\ufffd\ufffd")

    def test_anything_is_well_formed_in_any_encoding(self):
        dice = random.Random(2)

        def text():
            return "".join(chr(dice.randrange(dice.choice([128, 0x300, 0x11000]))) for _ in "abc")

        for encoding in "utf-8", "utf8", "utf-8-sig", "utf-16", "latin_1", "cp1252", "ascii":
            items = [{text(): text()} for _ in range(100)]
            data = export(XmlItemExporter, items, encoding=encoding)
            self.assertEqual(len(etree.fromstring(data)), 100)
            self.assertEqual(len(ElementTree.fromstring(data)), 100)

    def test_a_failed_item_leaves_nothing_behind(self):
        file = io.BytesIO()
        exporter = XmlItemExporter(file)
        exporter.start_exporting()
        self.assertRaises(ValueError, exporter.export_item, Tea(name="a", price="free"))
        exporter.finish_exporting()
        self.assertTrue(file.getvalue().endswith(b"<items></items>"))


class SubclassTests(SynchronousTestCase):
    def test_fields_written_by_hand(self):
        class Attributes(XmlItemExporter):
            def _export_xml_field(self, name, serialized_value, depth):
                self._beautify_indent(depth=depth)
                self.xg.startElement("field", {name: serialized_value})
                self.xg.endElement("field")
                self._beautify_newline()

        data = export(Attributes, [{"a": "b"}], indent=1)
        self.assertIn(b'<item>\n  <field a="b"></field>\n </item>', data)

    def test_own_generator_and_namespace(self):
        class Shop(XmlItemExporter):
            def __init__(self, file, **options):
                self._configure(options)
                self.item_element = self.root_element = "entry"
                self.xg = XMLGenerator(file, "utf-8")

            def start_exporting(self):
                self.xg.startElement("entry", {"xmlns:g": "urn:g"})

        self.assertEqual(etree.fromstring(export(Shop, [{"g:id": 1}]))[0][0].tag, "{urn:g}id")
