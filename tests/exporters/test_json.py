import io
import json
import random
from datetime import date, datetime, timezone
from decimal import Decimal

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exporters import JsonItemExporter, JsonLinesItemExporter
from crawlkit.http import Headers
from crawlkit.utils.serialize import ScrapyJSONEncoder
from tests.exporters.support import Cup, Tea, export


def strict(data):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(data, parse_constant=refuse)


def line(item, **options):
    return strict(export(JsonLinesItemExporter, [item], **options))


class ValueTests(SynchronousTestCase):
    def test_nan_and_infinity_are_null_at_any_depth(self):
        nan, infinity = float("nan"), float("inf")
        item = {"a": nan, "b": [(-infinity, 1.5)], "c": Cup(nan), "d": {infinity}}
        self.assertEqual(
            line(item),
            {"a": None, "b": [[None, 1.5]], "c": {"size": None, "colour": "WHITE"}, "d": [None]},
        )

    def test_bytes_dates_and_decimals(self):
        noon = datetime(2020, 1, 2, 12, tzinfo=timezone.utc)
        self.assertEqual(
            line({"b": "é".encode() + b"\xff", "t": noon, "d": Decimal("1.10")}),
            {"b": "é\\xff", "t": "2020-01-02T12:00:00+00:00", "d": "1.10"},
        )

    def test_unusual_keys(self):
        item = {"h": Headers({"etag": "x"}), date(2020, 1, 2): 1, (1, 2): 2, None: 3}
        self.assertEqual(
            line(item), {"h": {"Etag": ["x"]}, "2020-01-02": 1, "[1, 2]": 2, "null": 3}
        )

    def test_control_characters_and_half_a_surrogate_pair(self):
        item = {"text": "a\x00\n\x1b\\\ud83d"}
        self.assertEqual(line(item, encoding="utf-8"), item)

    def test_text_is_escaped_only_with_no_encoding(self):
        self.assertEqual(export(JsonLinesItemExporter, [{"a": "é"}]), b'{"a": "\\u00e9"}\n')
        self.assertEqual(
            export(JsonLinesItemExporter, [{"a": "é"}], encoding="latin1"), b'{"a": "\xe9"}\n'
        )

    def test_plain_dicts_match_the_json_module(self):
        dice = random.Random(1)

        def value(depth):
            scalars = [None, True, dice.random(), dice.getrandbits(70), chr(dice.randrange(0xD000))]
            if depth and dice.random() < 0.5:
                members = [value(depth - 1) for _ in range(dice.randrange(3))]
                return dice.choice([members, dict(enumerate(members))])
            return dice.choice(scalars)

        for _ in range(200):
            item = {"a": value(3), "b": value(3)}
            self.assertEqual(
                export(JsonLinesItemExporter, [item], encoding="utf-8"),
                json.dumps(item, ensure_ascii=False).encode() + b"\n",
            )


class ArrayTests(SynchronousTestCase):
    def test_layouts(self):
        items = [{"a": 1}, Tea(name="b")]
        self.assertEqual(export(JsonItemExporter, items), b'[{"a": 1},{"name": "b"}]')
        self.assertEqual(
            export(JsonItemExporter, items, indent=0), b'[\n{"a": 1},\n{"name": "b"}\n]'
        )
        self.assertEqual(export(JsonItemExporter, items[:1], indent=2), b'[\n{\n  "a": 1\n}\n]')

    def test_one_byte_order_mark(self):
        for encoding in "utf-16", "utf-8-sig":
            data = export(JsonItemExporter, [{"a": "é"}, {}], encoding=encoding)
            self.assertEqual(data, '[{"a": "é"},{}]'.encode(encoding))

    def test_a_failed_item_leaves_nothing_behind(self):
        file = io.BytesIO()
        exporter = JsonItemExporter(file)
        exporter.start_exporting()
        for number in range(2):
            self.assertRaises(TypeError, exporter.export_item, {"a": object()})
            exporter.export_item({"a": number})
        exporter.finish_exporting()
        self.assertEqual(strict(file.getvalue()), [{"a": 0}, {"a": 1}])

    def test_subclass_that_never_calls_the_constructor(self):
        class Wrapped(JsonItemExporter):
            def __init__(self, file, **options):
                self._configure(options, dont_fail=True)
                self.file, self.first_item = file, True
                self.encoder = ScrapyJSONEncoder(sort_keys=True)

            def start_exporting(self):
                self.file.write(b'{"all": [')

            def finish_exporting(self):
                self.file.write(b"]}")

        self.assertEqual(export(Wrapped, [{"b": 1, "a": 2}, {}]), b'{"all": [{"a": 2, "b": 1},{}]}')
        self.assertFalse(Wrapped.can_resume())
