import enum
import io
import json
import random
from collections import OrderedDict
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from uuid import UUID

import attrs
from lxml import etree
from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exporters import CsvItemExporter, JsonLinesItemExporter, XmlItemExporter
from crawlkit.extensions.feedexport import ItemFilter
from crawlkit.frontier.items import pack_item, unpack_item
from crawlkit.item import Field, Item
from tests.exporters.support import Cup, Tea, export
from tests.support import run_python

Size = enum.Enum("Size", {"small": "s"})
Rank = enum.IntFlag("Rank", "first")
VALUES = [
    *(None, True, -1, 2**70, 1.5, float("nan"), "", "é\ud800", "=1", b"\xff"),
    *(date(2020, 1, 2), time(1, 2, 3, 4), datetime(2020, 1, 2, tzinfo=timezone.utc)),
    *(timedelta(-1, 2), Decimal("1.10"), UUID(int=5), PurePosixPath("/a"), Size.small, Rank.first),
    *({1}, frozenset(), object, Fraction(-1, 3), etree.XML("<a>text</a>").xpath("text()")[0]),
]


def written(item):
    """The item in each text format, or the kind of error that the format gives."""
    results = []
    for exporter in JsonLinesItemExporter, CsvItemExporter, XmlItemExporter:
        try:
            results.append(export(exporter, [item], encoding="utf-8", export_empty_fields=True))
        except TypeError:
            results.append(TypeError)
    return results


def both_ways(item):
    return [unpack_item(pack_item(item, trusted), trusted) for trusted in (True, False)]


class RoundTripTests(SynchronousTestCase):
    def test_a_stored_item_exports_the_same_bytes(self):
        dice = random.Random(4)

        def value(depth):
            if not depth or dice.random() < 0.4:
                return dice.choice(VALUES)
            first, second = value(depth - 1), value(depth - 1)
            key = dice.choice(["a", "$dict", "$item", 1, b"k"])
            shapes = [[first, second], (first,), {key: first}, Cup(first), Tea(tags=second)]
            return dice.choice(shapes)

        for _ in range(300):
            first, second = value(3), value(3)
            item = dice.choice(
                [
                    {"a": first, "b": second},
                    Tea(name=first, price=2),
                    Cup(first),
                    OrderedDict(a=first),
                ]
            )
            for copy in both_ways(item):
                self.assertEqual(written(copy), written(item))

    def test_the_class_comes_back_and_its_constructor_is_not_run_again(self):
        class Doubling(Item):
            count = Field()

            def __setitem__(self, name, value):
                super().__setitem__(name, value * 2)

        @dataclass(frozen=True, slots=True)
        class Frozen:
            count: int

        for item in Doubling(count=1), Frozen(2), attrs.make_class("Pot", ["count"])(2):
            for copy in both_ways(item):
                self.assertIs(type(copy), type(item))
                self.assertEqual(copy, item)

    def test_a_serializer_gets_the_real_value_even_if_that_cannot_be_stored(self):
        class Share(Item):
            part = Field(serializer=lambda fraction: [str(fraction.denominator)])

        item = Share(part=Fraction(1, 3))
        for copy in both_ways(item):
            self.assertEqual(written(copy), written(item))
            self.assertTrue(ItemFilter({"item_classes": [Share]}).accepts(copy))
            self.assertFalse(ItemFilter({"item_classes": [Tea]}).accepts(copy))

    def test_a_process_without_the_class_exports_the_same(self):
        item = Tea(price=1, tags=[Cup(1)])
        records = [pack_item(item, trusted).hex() for trusted in (True, False)]
        done = run_python(
            """
            import sys
            from crawlkit.exporters import JsonLinesItemExporter
            from crawlkit.frontier.items import unpack_item

            exporter = JsonLinesItemExporter(sys.stdout.buffer, export_empty_fields=True)
            for record in sys.argv[1:]:
                exporter.export_item(unpack_item(bytes.fromhex(record), True))
            assert "tests.exporters.support" not in sys.modules
            """,
            *records,
        )
        expected = json.loads(written(item)[0])
        self.assertEqual(list(map(json.loads, io.StringIO(done.stdout))), [expected] * 2)


class RefusalTests(SynchronousTestCase):
    def test_an_untrusted_store_is_never_unpickled(self):
        self.assertRaises(ValueError, unpack_item, pack_item({"a": 1}, True), False)

    def test_the_error_names_the_field(self):
        circle = []
        circle.append(circle)
        for item, name in ({"a": 1, "circle": circle}, "circle"), (Tea(price="free"), "price"):
            for trusted in True, False:
                error = self.assertRaises(ValueError, pack_item, item, trusted)
                self.assertIn(repr(name), str(error))
