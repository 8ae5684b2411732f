"""Find the links of a page that a spider should follow."""

from crawlkit.linkextractors._filters import IGNORED_EXTENSIONS
from crawlkit.linkextractors.lxmlhtml import LxmlLinkExtractor as LinkExtractor

__all__ = ["IGNORED_EXTENSIONS", "LinkExtractor"]
