"""Unpack HTTP content codings, within a size limit, and tell a whole body from a damaged one."""

from __future__ import annotations

import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

GZIP_MAGIC = b"\x1f\x8b\x08"
#: Input is fed, and output drawn, in pieces of these sizes.
INPUT_STEP = 16 * 1024
OUTPUT_STEP = 1024 * 1024
_ZSTD_FRAME = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


class TooLarge(ValueError):
    """The unpacked data outgrew its limit."""


class Damaged(ValueError):
    """The data is cut short or corrupt. `partial` is what could be unpacked."""

    partial = b""


class BadChecksum(Damaged):
    """The data reached its own end mark, so `partial` is all of it, but its checksum differs."""


def unpack(data: bytes, coding: bytes, max_size: int = 0) -> bytes:
    """Undo `coding`, one of `CODINGS`, giving up as soon as there are over `max_size` bytes."""
    pieces: list[bytes] = []
    try:
        _pour(data, coding, max_size, pieces.append)
    except Damaged as error:
        error.partial = b"".join(pieces)
        raise
    return b"".join(pieces)


def unpack_file(source: BinaryIO, target: BinaryIO, coding: bytes, max_size: int = 0) -> None:
    """`unpack`, in little memory. After an error `target` has what could be unpacked."""
    _pour(_FileBytes(source), coding, max_size, target.write)


def _pour(data: Any, coding: bytes, max_size: int, write: Callable[[bytes], object]) -> None:
    size = 0
    for piece in CODINGS[coding](data):
        size += len(piece)
        if 0 < max_size < size:
            raise TooLarge(f"The data unpacks to more than {max_size} bytes.")
        write(piece)


class _FileBytes:
    """As much of `bytes` as the decoders use. A memory map would count as memory in use."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        self._file.seek(start)
        return self._file.read(stop - start)

    def startswith(self, prefix: bytes, start: int = 0) -> bool:
        return self[start : start + len(prefix)] == prefix

    def find(self, byte: bytes, start: int) -> int:
        for position in range(start, self._size, INPUT_STEP):
            if (found := self[position : position + INPUT_STEP].find(byte)) >= 0:
                return position + found
        return -1


class _Deflate:
    """One bare deflate stream within `data`. Once it has been iterated, `end` is where it ends."""

    def __init__(self, data: bytes, start: int) -> None:
        self._data = data
        self.end = start

    def __iter__(self) -> Iterator[bytes]:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        while not inflater.eof:
            given = self._data[self.end : self.end + INPUT_STEP]
            try:
                piece = inflater.decompress(given, OUTPUT_STEP)
            except zlib.error as error:
                raise Damaged(f"is corrupt ({error})") from None
            if not (given or piece or inflater.eof):
                raise Damaged("is cut short")
            left = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            self.end += len(given) - len(left)
            yield piece

    def has_checksum(self, checksum: bytes) -> bool:
        # Some servers leave the checksum out. The stream has its own end mark, so nothing is lost.
        return checksum.startswith(self._data[self.end : self.end + 4])


def _skip_gzip_header(data: bytes, start: int) -> int:
    """Where the deflate stream of the member at `start` begins (RFC 1952, section 2.3)."""
    flags = int.from_bytes(data[start + 3 : start + 4], "little")
    position = start + 10
    if flags & 4:
        position += 2 + int.from_bytes(data[position : position + 2], "little")
    for text_field in (8, 16):
        if flags & text_field:
            position = data.find(b"\0", position) + 1 or len(data)
    return position + (flags & 2)


def _gzip(data: bytes) -> Iterator[bytes]:
    if not data.startswith(GZIP_MAGIC):
        raise Damaged("is not gzip")
    start, is_sound = 0, True
    while data.startswith(GZIP_MAGIC, start):  # Anything else after a member is padding.
        stream, checksum = _Deflate(data, _skip_gzip_header(data, start)), 0
        for piece in stream:
            checksum = zlib.crc32(piece, checksum)
            yield piece
        is_sound &= stream.has_checksum(checksum.to_bytes(4, "little"))
        start = stream.end + 8
    if not is_sound:
        raise BadChecksum("fails its checksum")


def _deflate(data: bytes) -> Iterator[bytes]:
    # The coding is meant to have a zlib wrapper (RFC 1950), but many servers send it bare.
    if len(data) < 2 or data[:2][0] & 15 != 8 or int.from_bytes(data[:2], "big") % 31:
        yield from _Deflate(data, 0)
        return
    stream, checksum = _Deflate(data, 2), 1
    for piece in stream:
        checksum = zlib.adler32(piece, checksum)
        yield piece
    if not stream.has_checksum(checksum.to_bytes(4, "big")):
        raise BadChecksum("fails its checksum")


def _brotli(data: bytes) -> Iterator[bytes]:
    import brotli

    decoder, position, step, drawn, delivered = brotli.Decompressor(), 0, INPUT_STEP, 0, 0
    trouble_at = None
    while not decoder.is_finished():
        if position >= len(data):
            raise Damaged("is cut short")
        step = 1 if position == trouble_at else step
        given = data[position : position + step]
        try:
            while piece := decoder.process(given, output_buffer_limit=OUTPUT_STEP):
                given, drawn = b"", drawn + len(piece)
                if drawn > delivered:
                    yield piece[delivered - drawn :]
                    delivered = drawn
                if decoder.is_finished():
                    break
            position += step
        except brotli.error:
            if trouble_at is not None:
                raise Damaged("is corrupt") from None
            # The library also refuses bytes after the end, without saying where that is.
            # So start again, and go through this step a byte at a time.
            decoder, trouble_at, position, drawn = brotli.Decompressor(), position, 0, 0


def _zstd(data: bytes) -> Iterator[bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    position = 0
    while not position or _ZSTD_FRAME.match(data[position : position + 4]):
        decoder = zstd.ZstdDecompressor()
        while not decoder.eof:
            given = data[position : position + INPUT_STEP] if decoder.needs_input else b""
            if decoder.needs_input and not given:
                raise Damaged("is cut short")
            position += len(given)
            try:
                yield decoder.decompress(given, OUTPUT_STEP)
            except zstd.ZstdError as error:
                raise Damaged(f"is corrupt ({error})") from None
        position -= len(decoder.unused_data)


CODINGS: dict[bytes, Callable[[bytes], Iterator[bytes]]] = {
    b"gzip": _gzip,
    b"x-gzip": _gzip,
    b"deflate": _deflate,
    b"br": _brotli,
    b"zstd": _zstd,
}
