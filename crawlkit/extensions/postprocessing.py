"""Plugins that transform a feed's bytes on their way to its storage."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from typing import IO, Any

from crawlkit.utils.misc import load_setting


class _Compressor:
    """A plugin that writes through one of the standard library's compressed files."""

    def __init__(self, file: IO[bytes], feed_options: Mapping[str, Any]) -> None:
        self.file = file
        self.feed_options = feed_options
        self._stream = self._open(file, "wb", feed_options)

    @staticmethod
    def _open(file: IO[bytes], mode: Any, feed_options: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def write(self, data: bytes) -> int:
        return int(self._stream.write(data))

    def close(self) -> None:
        self._stream.close()

    @classmethod
    def reader(cls, file: IO[bytes], feed_options: Mapping[str, Any]) -> Any:
        """A file of what was written to `file` through this plugin. Appending needs that."""
        return cls._open(file, "rb", feed_options)


def _given(feed_options: Mapping[str, Any], prefix: str, *names: str) -> dict[str, Any]:
    return {name: feed_options[prefix + name] for name in names if prefix + name in feed_options}


class GzipPlugin(_Compressor):
    """Options: gzip_compresslevel, gzip_mtime, gzip_filename."""

    @staticmethod
    def _open(file: IO[bytes], mode: Any, feed_options: Mapping[str, Any]) -> Any:
        from gzip import GzipFile

        options = _given(feed_options, "gzip_", "compresslevel", "mtime")
        # With no name given, gzip would record that of a temporary file.
        return GzipFile(feed_options.get("gzip_filename") or "", mode, fileobj=file, **options)


class Bz2Plugin(_Compressor):
    """Option: bz2_compresslevel."""

    @staticmethod
    def _open(file: IO[bytes], mode: Any, feed_options: Mapping[str, Any]) -> Any:
        from bz2 import BZ2File

        return BZ2File(file, mode, **_given(feed_options, "bz2_", "compresslevel"))


class LZMAPlugin(_Compressor):
    """Options: lzma_format, lzma_check, lzma_preset, lzma_filters."""

    @staticmethod
    def _open(file: IO[bytes], mode: Any, feed_options: Mapping[str, Any]) -> Any:
        import lzma

        options = _given(feed_options, "lzma_", "format", "check", "preset", "filters")
        if mode == "rb":
            # Only a raw stream does not say how it was made.
            raw = options.get("format") == lzma.FORMAT_RAW
            options = _given(feed_options, "lzma_", "format", "filters") if raw else {}
        return lzma.LZMAFile(file, mode, **options)


class PostProcessingManager(io.IOBase):
    """A file whose bytes go through `plugins`, first to last, and then to `file`."""

    _to_close: tuple[Any, ...] = ()

    def __init__(
        self, plugins: Iterable[Any], file: IO[bytes], feed_options: Mapping[str, Any]
    ) -> None:
        self.plugins = [load_setting(plugin, "FEEDS postprocessing") for plugin in plugins]
        self.file = file
        self.feed_options = feed_options
        self.head_plugin: Any = file
        if self.plugins:
            # The rest are a file of their own, so it is harmless for a plugin to close that.
            rest = PostProcessingManager(self.plugins[1:], file, feed_options)
            self.head_plugin = self.plugins[0](rest if self.plugins[1:] else file, feed_options)
            self._to_close = self.head_plugin, rest

    def write(self, data: bytes) -> int:
        written = self.head_plugin.write(data)
        return len(data) if written is None else int(written)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.file.tell()

    def close(self) -> None:
        """Close the plugins in order. The file is left for its storage."""
        stages, self._to_close = self._to_close, ()
        super().close()
        for stage in stages:
            stage.close()
