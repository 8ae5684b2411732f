import io
import marshal
import pickle

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exporters import (
    MarshalItemExporter,
    PickleItemExporter,
    PprintItemExporter,
    PythonItemExporter,
)
from tests.exporters.support import Cup, Tea, export


class PythonFormatTests(SynchronousTestCase):
    def test_pickle_and_marshal_write_one_dict_an_item(self):
        for exporter, module in (PickleItemExporter, pickle), (MarshalItemExporter, marshal):
            file = io.BytesIO(export(exporter, [Tea(price=1), {"a": b"x"}]))
            self.assertEqual([module.load(file) for _ in "12"], [{"price": "€1.00"}, {"a": b"x"}])

    def test_pprint(self):
        self.assertEqual(export(PprintItemExporter, [Tea(name="é")]).decode(), "{'name': 'é'}\n")

    def test_plain_containers(self):
        item = {"a": (b"x", Tea(price=1)), "b": {"cup": Cup(1)}}
        self.assertEqual(
            PythonItemExporter(binary=False).export_item(item),
            {"a": ["x", {"price": "€1.00"}], "b": {"cup": {"size": 1, "colour": "WHITE"}}},
        )
