"""Select parts of a page by CSS, XPath or JMESPath."""

from crawlkit.selector.unified import Selector, SelectorList

__all__ = ["Selector", "SelectorList"]
