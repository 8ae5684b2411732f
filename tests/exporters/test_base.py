import attrs
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exporters import BaseItemExporter, JsonLinesItemExporter
from tests.exporters.support import Cup, Tea, export


def fields(item, **options):
    return list(BaseItemExporter(**options).get_serialized_fields(item))


class FieldTests(SynchronousTestCase):
    def test_declared_order_and_serializers(self):
        self.assertEqual(fields(Tea(price=4, name="a")), [("name", "a"), ("price", "€4.00")])
        self.assertEqual(fields(Cup(2)), [("size", 2), ("colour", "WHITE")])

    def test_attrs_items(self):
        pot = attrs.make_class("Pot", {"litres": attrs.field(metadata={"serializer": str})})
        self.assertEqual(fields(pot(3)), [("litres", "3")])

    def test_listed_fields_choose_order_and_rename(self):
        item = {"a": 1, "b": 2, "c": 3}
        self.assertEqual(fields(item, fields_to_export=["c", "x", "a"]), [("c", 3), ("a", 1)])
        self.assertEqual(fields(item, fields_to_export={"b": "B"}), [("B", 2)])

    def test_empty_fields_skip_the_serializer(self):
        self.assertEqual(
            fields(Tea(name="a"), export_empty_fields=True),
            [("name", "a"), ("price", None), ("tags", None)],
        )

    def test_unknown_option(self):
        error = self.assertRaises(TypeError, BaseItemExporter, colour="red")
        self.assertIn("colour", str(error))


class OverrideTests(SynchronousTestCase):
    def test_either_name_of_the_fields_method_is_honoured(self):
        class Old(JsonLinesItemExporter):
            def _get_serialized_fields(self, item, default_value=None, include_empty=None):
                return [*super()._get_serialized_fields(item), ("extra", 1)]

        class New(JsonLinesItemExporter):
            def get_serialized_fields(self, item, default_value=None, include_empty=None):
                return [*self._get_serialized_fields(item), ("extra", 1)]

        for exporter in Old, New:
            self.assertEqual(export(exporter, [{"a": 0}]), b'{"a": 0, "extra": 1}\n')

    def test_serialize_field_sees_plain_dicts(self):
        class Loud(JsonLinesItemExporter):
            def serialize_field(self, field, name, value):
                return value.upper()

        self.assertEqual(export(Loud, [{"a": "x"}]), b'{"a": "X"}\n')

    def test_configure_can_take_options(self):
        class Signed(BaseItemExporter):
            def _configure(self, options, dont_fail=False):
                self.signature = options.pop("signature")
                super()._configure(options, dont_fail)

        exporter = Signed(signature="me", indent=2)
        self.assertEqual((exporter.signature, exporter.indent), ("me", 2))
