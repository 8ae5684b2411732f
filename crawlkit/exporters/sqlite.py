"""SQLite: the table `items`, whose columns declare no type and so convert no value."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import count, groupby
from pathlib import Path
from typing import Any

from crawlkit.exporters.table import INT64, OTHER, TableItemExporter, as_text, fitted

_MAGIC = b"SQLite format 3\0"
#: The table of the fields whose columns have other names. It is there only if there are some.
_RENAMED = "items_renamed"
_TABLES = "SELECT lower(tbl_name) FROM sqlite_master"


class SqliteItemExporter(TableItemExporter):
    """The table `items` of a database. Lists and dicts are JSON."""

    def check_file(self, path: Path, append: bool) -> None:
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError("the file is not an SQLite database. Move it away")
        try:
            with closing(sqlite3.connect(path, timeout=1)) as database:
                kinds = database.execute("SELECT type FROM sqlite_master WHERE name LIKE 'items'")
                kind = next(kinds, ["table"])[0]
                kinds.close()
        except sqlite3.Error as error:
            raise ValueError(f"the database cannot be read: {error}") from error
        if kind != "table":
            raise ValueError(f"the database's `items` is no table, but of the type {kind}")
        _refuse_if_open(path)

    def write_file(self, path: Path, old: Path | None = None, append: bool = False) -> None:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            if old:
                with closing(sqlite3.connect(old, isolation_level=None)) as source:
                    source.execute("BEGIN")  # A read gives up on a lock, where `backup` would not.
                    tables = {name for (name,) in source.execute(_TABLES)}
                    if append or tables - {"items", _RENAMED}:
                        source.backup(database)
            database.execute("BEGIN")
            self._fill(database, append)
            database.execute("COMMIT")
        if old:
            _refuse_if_open(old)

    def _fill(self, database: sqlite3.Connection, append: bool) -> None:
        columns = _columns_of(database) if append else {}
        if not columns:
            database.execute("DROP TABLE IF EXISTS items")
            database.execute(f"DROP TABLE IF EXISTS {_RENAMED}")
        new = _name_columns(self._columns_after(columns), columns)
        if columns:
            for column in new.values():
                database.execute(f"ALTER TABLE items ADD COLUMN {_quoted([column])}")
        else:
            database.execute(f"CREATE TABLE items ({_quoted(new.values())})")
        if renamed := [pair for pair in new.items() if pair[0] != pair[1]]:
            database.execute(f"CREATE TABLE IF NOT EXISTS {_RENAMED} (field, name)")
            database.executemany(f"INSERT INTO {_RENAMED} VALUES (?, ?)", renamed)
        columns |= new
        for fields, rows in groupby(fitted(self._rows(), columns), tuple):
            names, marks = _quoted(map(columns.__getitem__, fields)), ",".join("?" * len(fields))
            values = f"({names}) VALUES ({marks})" if fields else "DEFAULT VALUES"
            cells = ([*map(_cell, row.values())] for row in rows)
            database.executemany(f"INSERT INTO items {values}", cells)


def _refuse_if_open(path: Path) -> None:
    # The last connection removes the log. Left there, it would be applied to the new file.
    if os.path.exists(f"{path}-wal"):
        raise ValueError("another program has the database open in WAL mode. Close it there")


def _columns_of(database: sqlite3.Connection) -> dict[str, str]:
    """The column of each field, or nothing if there is no table worth keeping."""
    names = [row[1] for row in database.execute("PRAGMA table_info(items)")]
    if names == [OTHER] and not database.execute("SELECT 1 FROM items LIMIT 1").fetchall():
        return {}
    fields = {}
    if database.execute(f"PRAGMA table_info({_RENAMED})").fetchall():
        fields = dict(database.execute(f"SELECT name, field FROM {_RENAMED}"))
    return {fields.get(name, name): name for name in names}


def _name_columns(fields: list[str], old: dict[str, str]) -> dict[str, str]:
    """A column for each field that has none. To SQLite, names in another ASCII case are one."""
    taken = {name.encode().lower() for name in old.values()}
    wanted = {field.encode().lower() for field in fields}
    new = {}
    for field in fields:
        if field in old:
            continue
        name = field
        if name.encode().lower() in taken:
            numbered, unfit = (f"{field}_{n}" for n in count(2)), taken | wanted
            name = next(each for each in numbered if each.encode().lower() not in unfit)
        taken.add(name.encode().lower())
        new[field] = name
    return new


def _quoted(names: Iterable[str]) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def _cell(value: Any) -> Any:
    kind = type(value)
    if kind is int:
        return value if value in INT64 else str(value)
    if kind is float:  # SQLite would store NaN as NULL.
        return value if value == value else "NaN"
    return value if value is None or kind in (str, bytes, bool) else as_text(value)
