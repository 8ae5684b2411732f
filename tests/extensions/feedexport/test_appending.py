import itertools
import json

from crawlkit.exceptions import SetupError
from crawlkit.exporters import CsvItemExporter
from tests.extensions.feedexport.support import TEXT_FORMATS, FeedCase

ITEMS = [{"a": "é", 1: 1}, {"=b": "x\ny", "a": 2}, {1: 3, "=b": 4, "c": [5]}]


class AppendTests(FeedCase):
    def test_several_runs_give_the_bytes_of_one(self):
        variants = {}, {"indent": 2}, {"indent": None}, {"encoding": "utf-16"}, {"fields": ["a"]}
        cases = itertools.product(TEXT_FORMATS, ["", ".gz"], enumerate(variants))
        for format, gz, (number, options) in cases:
            with self.subTest(format=format + gz, options=options):
                once, added = f"once{number}.{format}{gz}", f"added{number}.{format}{gz}"
                self.write(once, ITEMS, **options)
                for items in [], [], ITEMS[:1], [], ITEMS[1:2], ITEMS[2:]:
                    self.assertEqual(self.write(added, items, **options).failures, [])
                self.assertEqual(self.read(added), self.read(once))
        self.assertEqual([name for name in self.names() if "part" in name], [])

    def add_to(self, name, old, item, **options):
        (self.folder / name).write_bytes(old)
        self.write(name, [item], **options)
        return self.read(name)

    def test_files_as_people_save_them(self):
        for name, old, expected in [
            ("x.json", b'\xef\xbb\xbf [ {"a": 0}\r\n]\r\n\r\n', [{"a": 0}, {"a": 1}]),
            ("x.json", b"[]\n", [{"a": 1}]),
            ("x.json", b"\n", [{"a": 1}]),
        ]:
            self.assertEqual(json.loads(self.add_to(name, old, {"a": 1})), expected)
        for name, old, added in [
            ("x.jsonl", b'{"a": 0}', b'\n{"a": 1}\n'),
            ("x.csv", b'\xef\xbb\xbf"b",a\n0,0', b"\r\n,1\r\n"),
            ("x.csv", b'a\n"1\n2,3,4"\n', b"1\r\n"),
            ("x.csv", b"\r\n\r\nb,a\r\n", b",1\r\n"),
        ]:
            self.assertEqual(self.add_to(name, old, {"a": 1}), old + added)

    def test_listed_fields_go_under_their_own_headings(self):
        fields = {"new": "New", "b": "B", "a": "A"}
        item = {"a": 4, "old": 5, "b": 6, "new": 7}
        self.assertEqual(
            self.add_to("x.csv", b"A,old,B\n1,2,3\n", item, fields=fields),
            b"A,old,B,New\n1,2,3,\n4,,6,7\r\n",
        )

    def test_a_file_that_cannot_be_continued_stops_the_start_and_is_untouched(self):
        for name, old, reason in [
            ("x.json", b'[{"a": 1},', "not a whole JSON array"),
            ("x.json", b'[{"a": [1]', "not a whole JSON array"),
            ("x.json", b'{"a": 1}\n', "not a whole JSON array"),
            ("x.xml", b"<teas></teas>", "ends with </items>"),
            ("x.xml", b'<?xml version="1.0" encoding="latin1"?><items></items>', "in latin1"),
            ("x.csv", b"a;b\n1;2\n", "separated by ';'"),
            ("x.csv", b"My teas\na,b\n", "not the header"),
            ("x.csv", b"a\n" + b"1\n" * 50 + b"1,2\n", "not the header"),
            ("x.csv", "a,b\n".encode("utf-16"), "encoding"),
            ("x.json.gz", b"[]", "Not a gzipped file"),
            ("x.jsonl.gz", b"{}\n", "Not a gzipped file"),
        ]:
            (self.folder / name).write_bytes(old)
            error = self.assertRaises(SetupError, self.start, name)
            self.assertIn(reason, str(error))
            self.assertIn(name, str(error))
            self.assertEqual((self.folder / name).read_bytes(), old)

    def test_subclasses_made_for_appending_still_work(self):
        class Headless(CsvItemExporter):
            def __init__(self, file, **options):
                super().__init__(file, include_headers_line=not file.tell(), **options)

        class Marked(CsvItemExporter):
            def __init__(self, file, **options):
                file.write(b"\xef\xbb\xbf")
                super().__init__(file, **options)

        for exporter, mark in (Headless, b""), (Marked, b"\xef\xbb\xbf"):
            name = f"{exporter.__name__}.csv"
            for item in {"a": 1}, {"b": 2, "a": 3}:
                self.write(name, [item], {"FEED_EXPORTERS": {"csv": exporter}})
            self.assertEqual(self.read(name), mark + b"a,b\r\n1,\r\n3,2\r\n")

    def test_a_rewritten_file_keeps_its_mode_and_its_links(self):
        real = self.folder / "real"
        real.write_bytes(b"a\r\n1\r\n")
        real.chmod(0o600)
        (self.folder / "x.csv").symlink_to(real)
        self.write("x.csv", [{"b": 2}])
        self.assertEqual(real.read_bytes(), b"a,b\r\n1,\r\n,2\r\n")
        self.assertEqual(real.stat().st_mode & 0o777, 0o600)


class SharingTests(FeedCase):
    def test_two_crawls_can_add_lines_to_one_file(self):
        first, second, idle = (self.start("x.jsonl", store_empty=False) for _ in range(3))
        idle.close()
        for number in range(4):
            (first, second)[number % 2].scrape({"n": number}).clock.advance(1)
        first.close()
        second.close()
        self.assertEqual(self.read("x.jsonl"), b"".join(b'{"n": %d}\n' % n for n in range(4)))

    def test_any_other_file_has_one_writer(self):
        for name, options in ("x.json", {}), ("x.jl.gz", {}), ("x.jl", {"overwrite": True}):
            first = self.start(name, **options)
            error = self.assertRaises(SetupError, self.start, name, **options)
            self.assertIn("another crawl is writing it", str(error))
            first.scrape({"a": 1}).close()
            self.assertIn(b'{"a": 1}', self.read(name))
