"""Many rows to one SQL statement, which costs about half as much as `executemany`."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence


def marks(count: int) -> str:
    """Placeholders for so many values, in brackets."""
    return f"({', '.join('?' * count)})"


def chunks(values: Sequence[object], width: int = 1) -> Iterator[Sequence[object]]:
    """Runs of whole rows. They have only a few lengths, so every statement stays compiled."""
    done = 0
    for rows in (64, 8, 1):
        while len(values) - done >= rows * width:
            yield values[done : done + rows * width]
            done += rows * width


def insert_rows(
    db: sqlite3.Connection, table: str, columns: tuple[str, ...], values: Sequence[object]
) -> int:
    """Add the rows that `values` holds end to end, and return how many of them were new."""
    # sqlite3 looks for an adapter for each `bytes`, which takes longer than this copy.
    values = [bytearray(value) if type(value) is bytes else value for value in values]
    insert = f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES "
    width = len(columns)
    return sum(
        db.execute(insert + ", ".join([marks(width)] * (len(chunk) // width)), chunk).rowcount
        for chunk in chunks(values, width)
    )
