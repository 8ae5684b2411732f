"""A link found on a page."""

from dataclasses import dataclass


@dataclass(init=False, unsafe_hash=True, slots=True)
class Link:
    """An absolute URL, with the text of its anchor and whether that says `rel="nofollow"`."""

    url: str
    text: str
    fragment: str
    nofollow: bool

    def __init__(
        self, url: str, text: str = "", fragment: str = "", nofollow: bool = False
    ) -> None:
        if not isinstance(url, str):
            raise TypeError(f"Link urls must be str objects, got {type(url).__name__}")
        self.url = url
        self.text = text
        self.fragment = fragment
        self.nofollow = nofollow
