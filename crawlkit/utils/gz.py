"""Unpack gzip files, such as sitemaps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from crawlkit.utils._codings import GZIP_MAGIC, Damaged, TooLarge, unpack

if TYPE_CHECKING:
    from crawlkit.http import Response

__all__ = ["TooLarge", "gunzip", "gzip_magic_number"]


def gunzip(data: bytes, *, max_size: int = 0) -> bytes:
    """Unpack as much of `data` as is readable, or raise `gzip.BadGzipFile` if none is.

    Raises `TooLarge`, a ValueError, as soon as there are more than `max_size` bytes.
    """
    try:
        return unpack(data, b"gzip", max_size) if data else b""
    except Damaged as error:
        if error.partial:
            return error.partial
        from gzip import BadGzipFile

        raise BadGzipFile(f"The data {error}.") from None


def gzip_magic_number(response: Response) -> bool:
    """Say whether the body starts as a gzip file does."""
    return response.body.startswith(GZIP_MAGIC)
