"""The patterns, names and file types that links are chosen by."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from crawlkit.utils.misc import arg_to_iter

_NOT_PAGES = """
    3gp 7z 7zip aac ai aiff apk asf asx au avi bat bin bmp bz2 cdr cpl css dmg doc docb docm docx
    dotm dotx drw dxf eps exe flv gif hta ico iso jar jpeg jpg js m4a m4v mid mng mov mp3 mp4 mpg
    msi msp odg odp ods odt ogg pct pdf png potm potx pps ppt pptm pptx ps psp pst py qt ra rar rb
    rm rss sh svg swf tar tar.gz tif tiff wav webm webp wma wmv xls xlsm xlsx xltm xltx xz zip
"""
IGNORED_EXTENSIONS = _NOT_PAGES.split()

Strings = str | Iterable[str] | None
Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None


def compile_patterns(patterns: Patterns) -> list[Any]:
    return [re.compile(each) if isinstance(each, str) else each for each in arg_to_iter(patterns)]


def any_found(patterns: Iterable[re.Pattern[str]], text: str) -> bool:
    return any(pattern.search(text) for pattern in patterns)


class NameTest:
    """Tell whether a tag or attribute is wanted. "*" stands for every name."""

    def __init__(self, wanted: Strings, denied: Strings = None) -> None:
        self._denied = frozenset(arg_to_iter(denied))
        names = frozenset(() if "*" in self._denied else arg_to_iter(wanted))
        self.only: frozenset[str] | None = None if "*" in names else names - self._denied

    def __call__(self, name: str) -> bool:
        return name not in self._denied if self.only is None else name in self.only
