import csv
import gzip
import io
import random
import tempfile
from decimal import Decimal
from pathlib import Path, PurePosixPath

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.exporters import CsvItemExporter
from crawlkit.exporters.csvfile import CsvLayout
from tests.exporters.support import Tea, export


def rows(items, **options):
    return list(csv.reader(io.StringIO(export(CsvItemExporter, items, **options).decode(), "")))


class CellTests(SynchronousTestCase):
    def test_declared_fields_make_the_header(self):
        self.assertEqual(
            rows([Tea(tags=["a", "b"]), Tea(price=1, tags=[1, 2], name=b"x")]),
            [["name", "price", "tags"], ["", "", "a,b"], ["x", "€1.00", "[1, 2]"]],
        )

    def test_formulas_become_text(self):
        formulas = ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", "\r\n=1", " -x", "-e5", "+1 555"]
        for text in formulas:
            self.assertEqual(rows([{"a": text}])[1], ["'" + text])
        self.assertEqual(
            rows([{"=a": ["=x", "y"], "b": b"=z", "c": PurePosixPath("=p")}]),
            [["'=a", "b", "c"], ["'=x,y", "'=z", "'=p"]],
        )

    def test_numbers_and_other_text_stay(self):
        kept = [-5, -1.5e-30, Decimal("-2.50"), "-5", "+1.5", "-1,234.5", "-1e3", "-5%", "-", "a=b"]
        for value in kept:
            self.assertEqual(rows([{"a": value}])[1], [str(value)])

    def test_escaping_can_be_turned_off(self):
        self.assertEqual(rows([{"a": "=1"}], escape_formulas=False)[1], ["=1"])

    def test_build_row_override_is_still_escaped(self):
        class Stripped(CsvItemExporter):
            def _build_row(self, values):
                return [value.strip("x") for value in values]

        self.assertEqual(export(Stripped, [{"a": "x=1"}]), b"a\r\n'=1\r\n")


class LateColumnTests(SynchronousTestCase):
    def test_listed_fields_are_all_there_is(self):
        items = [{"a": 1}, {"b": 2, "c": 3}]
        self.assertEqual(rows(items, fields_to_export={"c": "C"}), [["C"], [""], ["3"]])

    def test_same_bytes_as_if_all_columns_had_been_listed(self):
        dice = random.Random(3)
        dialects = [
            {},
            {"delimiter": ";", "quoting": csv.QUOTE_ALL, "encoding": "utf-8-sig"},
            {"quoting": csv.QUOTE_NONNUMERIC, "encoding": "utf-16"},
            {"dialect": "excel-tab", "include_headers_line": False},
            {"quoting": csv.QUOTE_NONE, "escapechar": "\\"},
        ]
        for options in dialects * 20:
            items = [
                {
                    "id": number,
                    **{
                        dice.choice(["a", "b,", 'c"', "é"]): "".join(
                            dice.choices('x,;"\r\n\\', k=3)
                        )
                        for _ in range(dice.randrange(3))
                    },
                }
                for number in range(6)
            ]
            names = list(dict.fromkeys(name for item in items for name in item))
            self.assertEqual(
                export(CsvItemExporter, items, **options),
                export(CsvItemExporter, items, fields_to_export=names, **options),
            )

    def test_a_cell_larger_than_the_readers_limit(self):
        limit = csv.field_size_limit()
        data = export(CsvItemExporter, [{"a": "x" * 200_000}, {"b": 1}])
        self.assertEqual(csv.field_size_limit(), limit)
        self.assertEqual(data, b"a,b\r\n" + b"x" * 200_000 + b",\r\n,1\r\n")

    def test_rows_are_told_apart_as_by_the_csv_module(self):
        dice = random.Random(5)
        dialects = [{}, {"skipinitialspace": True}, {"quoting": csv.QUOTE_NONE, "escapechar": "^"}]
        for options in dialects * 500:
            text = "".join(dice.choices([*'xx,,"" ^', "\n"], k=dice.randrange(30))) + "x"
            reader = csv.reader(io.StringIO(text), **options)
            found = list(CsvLayout(reader.dialect, "utf-8")._rows(io.StringIO(text)))
            self.assertEqual([width for _, width in found], [len(row) for row in reader], text)
            self.assertEqual("".join(row for row, _ in found), text)

    def test_an_empty_first_item(self):
        self.assertEqual(rows([{}, {"a": 1}]), [["a"], ["1"]])

    def write_two(self, file):
        exporter = CsvItemExporter(file)
        exporter.export_item({"a": 1})
        exporter.export_item({"b": 2})
        exporter.finish_exporting()

    def test_a_pipelines_own_file_is_rewritten_from_where_it_began(self):
        with tempfile.TemporaryDirectory() as folder:
            for mode in "wb", "w+b", "ab":
                path = Path(folder, mode)
                with path.open(mode) as file:
                    file.write(b"title\n")
                    self.write_two(file)
                self.assertEqual(path.read_bytes(), b"title\na,b\r\n1,\r\n,2\r\n")

    def test_a_stream_keeps_the_values_and_says_what_its_header_lacks(self):
        packed = io.BytesIO()
        with self.assertLogs("crawlkit.exporters") as log, gzip.open(packed, "wb") as file:
            self.write_two(file)
        self.assertEqual(gzip.decompress(packed.getvalue()), b"a\r\n1\r\n,2\r\n")
        self.assertIn("lacks the last columns: b", log.output[0])
