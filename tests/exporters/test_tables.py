import io
import json
import math
import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from uuid import UUID

import duckdb
import pytest

from crawlkit import Field, Item
from crawlkit.exporters.parquet import ParquetItemExporter
from crawlkit.exporters.sqlite import SqliteItemExporter

EXPORTERS = {"parquet": ParquetItemExporter, "sqlite": SqliteItemExporter}
NOON = datetime(2024, 5, 6, 12, 0, 0, 7)
_NO_DOWNLOADS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
DUCK = duckdb.connect(config={**_NO_DOWNLOADS, "threads": 1})


def query(path, columns="*"):
    """The rows as another program reads them: DuckDB for Parquet."""
    if path.suffix == ".parquet":
        return _dicts(DUCK.execute(f"SELECT {columns} FROM read_parquet(?)", [str(path)]))
    with closing(sqlite3.connect(path)) as database:
        return _dicts(database.execute(f"SELECT {columns} FROM items"))


def _dicts(cursor):
    names = [each[0] for each in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def export(path, items, **options):
    with path.open("wb") as file:
        exporter = EXPORTERS[path.suffix[1:]](file, **options)
        exporter.start_exporting()
        for item in items:
            exporter.export_item(item)
        exporter.finish_exporting()
    return path


def add(path, items):
    exporter = EXPORTERS[path.suffix[1:]](io.BytesIO())
    for item in items:
        exporter.export_item(item)
    exporter.write_file(part := path.with_name("part"), path, append=True)
    exporter.drop_rows()
    return part.replace(path)


@pytest.fixture(params=EXPORTERS)
def path(request, tmp_path):
    return tmp_path / f"items.{request.param}"


class Grade(IntEnum):
    FINE = 2


SAME = object()
# The values of a column, and what they are read back as from Parquet and from SQLite.
COLUMNS = [
    ([1, None, 2**63 - 1, -(2**63)], SAME, SAME),
    ([1, 2.5], [1.0, 2.5], SAME),
    ([1, 2.5, "n/a"], ["1", "2.5", "n/a"], SAME),
    (["007", "1e3", "", "a\0b", "茶"], SAME, SAME),
    ([2**53 + 1, 0.5], ["9007199254740993", "0.5"], SAME),
    ([1, 2**63], [Decimal(1), Decimal(2**63)], [1, str(2**63)]),
    ([-(10**40)], [str(-(10**40))], [str(-(10**40))]),
    ([10**5000], ["1" + "0" * 5000], ["1" + "0" * 5000]),
    ([True, False], SAME, [1, 0]),
    ([True, 2], ["true", "2"], [1, 2]),
    ([0.1, 5e-324, math.nan, -math.inf], SAME, [0.1, 5e-324, "NaN", -math.inf]),
    ([math.nan, "a"], ["NaN", "a"], ["NaN", "a"]),
    ([b"\xff\0", b""], SAME, SAME),
    ([b"\xff", "a"], ["\\xff", "a"], SAME),
    (["\ud83d!"], ["\\ud83d!"], ["\\ud83d!"]),
    ([date(1, 2, 3)], SAME, ["0001-02-03"]),
    ([NOON], SAME, [NOON.isoformat()]),
    ([NOON, NOON.date()], *[[NOON.isoformat(), "2024-05-06"]] * 2),
    (
        [Decimal("-1.10"), 3, Decimal("1E+2")],
        [Decimal("-1.10"), Decimal("3.00"), Decimal("100.00")],
        ["-1.10", 3, "1E+2"],
    ),
    ([Decimal("0.1"), 0.2], ["0.1", "0.2"], ["0.1", 0.2]),
    ([Decimal("NaN"), Decimal(1)], *[["NaN", "1"]] * 2),
    ([Decimal("1E-60")], *[["1E-60"]] * 2),
    ([time(1, 2), UUID(int=0)], *[["01:02:00", str(UUID(int=0))]] * 2),
    ([Grade.FINE], [2], [2]),
    ([None], SAME, SAME),
    ([[], None], SAME, ["[]", None]),
    ([{}, None], SAME, ["{}", None]),
    ([[], (1, None), {2}], [[], [1, None], [2]], ["[]", "[1, null]", "[2]"]),
    ([[1, "a", [2]]], [["1", "a", "[2]"]], ['[1, "a", [2]]']),
    ([[math.inf]], SAME, ['["Infinity"]']),
    ([[1], "a", {"b": 1}], *[["[1]", "a", '{"b": 1}']] * 2),
    (
        [{"a": [{"b": 1}]}, {"c": "茶"}],
        [{"a": [{"b": 1}], "c": None}, {"a": None, "c": "茶"}],
        ['{"a": [{"b": 1}]}', '{"c": "茶"}'],
    ),
    ([{1: "a", "1": "b"}], [{"1_": "a", "1": "b"}], ['{"1_": "a", "1": "b"}']),
]


@pytest.mark.parametrize("case", range(len(COLUMNS)))
def test_a_column_holds_all_its_values_also_after_rows_are_added(path, case):
    values, *read = COLUMNS[case]
    expected = read[path.suffix == ".sqlite"]
    expected = values if expected is SAME else expected
    export(path, [{"v": value} for value in values])
    assert repr([row["v"] for row in query(path)]) == repr(expected)
    add(path, [{"late": 1}])
    assert repr([row["v"] for row in query(path)]) == repr([*expected, None])


def test_a_time_with_a_zone_is_the_same_instant(tmp_path):
    moment = NOON.replace(tzinfo=timezone(timedelta(hours=2)))
    path = add(export(tmp_path / "a.parquet", [{"at": moment}]), [{"at": moment}])
    assert query(path, 'epoch_us("at") AS us') == [{"us": 1714989600000007}] * 2


def test_the_last_item_may_bring_a_column_and_change_a_type(path):
    rows = query(export(path, [*({"n": n} for n in range(3000)), {"n": 0.5, "late": "x"}, {}]))
    assert [row["n"] for row in rows] == [*range(3000), 0.5, None]
    assert [row["late"] for row in rows] == [None] * 3000 + ["x", None]


def test_a_name_is_only_a_name(path):
    names = ['a"); DROP TABLE items; --', "select", "rowid", "a.b", "?", "x y\n", "[", "%s", "茶"]
    item = {name: n for n, name in enumerate(names)}
    export(path, [{"nul\0": 1, 7: 2}])
    first, second = query(add(path, [item]))
    assert (first["nul\\x00"], first["7"]) == (1, 2)
    assert {name: second[name] for name in names} == item


def test_names_that_differ_in_case_keep_their_columns_apart(path):
    export(path, [{"name": 1, "Name": 2, "NAME": 3, "Name_2": 4, "in": {"a": 5, "A": 6}}])
    add(path, [{"Name_2": 40, "NAME": 30, "Name": 20, "name": 10}])
    first, second = (list(row.values()) for row in query(path))
    assert (first[:4], second[:4]) == ([1, 2, 3, 4], [10, 20, 30, 40])
    inner = json.loads(first[4]) if path.suffix == ".sqlite" else first[4]
    assert list(inner.values()) == [5, 6]


def test_fields_past_the_limit_of_columns_share_one(path):
    item = {f"f{n}": n for n in range(2300)}
    export(path, [item])
    add(path, [{"f0": -1, "more": 5, "_other": 6}])
    first, second = query(path)
    assert len(first) == 2000
    rest = [row.pop("_other") for row in (first, second)]
    rest = [json.loads(each) if path.suffix == ".sqlite" else each for each in rest]
    assert first | rest[0] == item
    assert (second["f0"], rest[1]) == (-1, {"more": 5, "_other": 6})


def test_dicts_with_ever_new_keys_are_a_map(tmp_path):
    items = [{"stock": {f"sku{n}": {"left": [n], "tags": {}}}} for n in range(300)]
    path = add(export(tmp_path / "a.parquet", items), [{"stock": {}}])
    rows = query(path, "stock, typeof(stock) AS type")
    assert rows[0]["type"].startswith("MAP(VARCHAR, STRUCT")
    assert [rows[n]["stock"] for n in (0, 299, 300)] == [
        {"sku0": {"left": [0], "tags": "{}"}},
        {"sku299": {"left": [299], "tags": "{}"}},
        {},
    ]


def test_what_is_nested_very_deep_is_json(tmp_path):
    value = 1
    for _ in range(60):
        value = [value]
    read = query(add(export(tmp_path / "a.parquet", [{"v": value}]), []))[0]["v"]
    while isinstance(read, list):
        read, value = read[0], value[0]
    assert json.loads(read) == value


def test_a_row_group_stays_small_where_large_rows_follow_many_small_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("crawlkit.exporters.parquet._GROUP_BYTES", 50_000)
    path = export(tmp_path / "a.parquet", [{"v": ""}] * 5000 + [{"v": "x" * 1000}] * 200)
    groups = DUCK.execute("SELECT max(row_group_num_rows) FROM parquet_metadata(?)", [str(path)])
    assert groups.fetchone() == (50,)


def test_a_table_with_no_rows_can_be_read_and_added_to(path):
    assert query(export(path, [])) == []
    assert query(add(path, [{"n": 1}])) == [{"n": 1}]
    assert query(export(path, [], fields_to_export=["a", "b"]), "a, b") == []


def test_declared_and_listed_fields_are_columns(path):
    class Tea(Item):
        name = Field(serializer=str.upper)
        price = Field()

    @dataclass
    class Pot:
        name: str

    items = [Tea(name="a"), Pot("b")]
    assert query(export(path, items)) == [{"name": name, "price": None} for name in "Ab"]
    export(path, [*items, {"name": "c", "x": 1}], fields_to_export={"no": "No", "name": "Tea"})
    assert query(path) == [{"No": None, "Tea": name} for name in "Abc"]


def test_an_item_that_fits_no_column_names_its_field_and_spoils_nothing(path):
    loop = []
    loop.append(loop)
    with path.open("wb") as file:
        exporter = EXPORTERS[path.suffix[1:]](file)
        for value in (object(), {"in": [object()]}, loop):
            with pytest.raises(ValueError, match="the field 'bad' fits no column"):
                exporter.export_item({"n": 1, "bad": value})
        exporter.export_item(item := {"n": 2})
        item["n"] = 3
        exporter.finish_exporting()
    assert query(path) == [{"n": 2}]


def test_no_random_value_is_lost_in_parquet(tmp_path):
    rng = random.Random(5)
    leaves = [None, 3, -(2**60), 2**70, 0.25, True, "tea", [], {}]

    def value(depth):
        kind = rng.randrange(4) if depth else 0
        members = [value(depth - 1) for _ in range(rng.randrange(3))] if kind > 1 else []
        forms = [rng.choice(leaves)] * 2 + [members, dict(zip("ab", members, strict=False))]
        return forms[kind]

    def same(written, read):
        if isinstance(read, str) and not isinstance(written, str):
            return json.loads(read) == written
        if isinstance(written, dict):
            return written.keys() <= read.keys() and all(
                same(written.get(key), read[key]) for key in read
            )
        if isinstance(written, list):
            return len(written) == len(read) and all(map(same, written, read))
        return written == read and isinstance(written, bool) == isinstance(read, bool)

    items = [{f"c{n}": value(3) for n in range(200)} for _ in range(3)]
    assert same(items, query(export(tmp_path / "a.parquet", items)))
