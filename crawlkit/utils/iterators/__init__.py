"""Read XML and CSV feeds one record at a time."""

from crawlkit.utils.iterators._csv import csviter
from crawlkit.utils.iterators._xml import xmliter, xmliter_lxml

__all__ = ["csviter", "xmliter", "xmliter_lxml"]
