"""Item exporters: each writes items to a binary file in one format."""

from crawlkit.exporters.base import BaseItemExporter
from crawlkit.exporters.csv import CsvItemExporter
from crawlkit.exporters.json import JsonItemExporter, JsonLinesItemExporter
from crawlkit.exporters.python import (
    MarshalItemExporter,
    PickleItemExporter,
    PprintItemExporter,
    PythonItemExporter,
)
from crawlkit.exporters.xml import XmlItemExporter

__all__ = [
    "BaseItemExporter",
    "CsvItemExporter",
    "JsonItemExporter",
    "JsonLinesItemExporter",
    "MarshalItemExporter",
    "PickleItemExporter",
    "PprintItemExporter",
    "PythonItemExporter",
    "XmlItemExporter",
]
