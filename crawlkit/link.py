"""A link found on a page."""

from dataclasses import dataclass


@dataclass(unsafe_hash=True, slots=True)
class Link:
    """An absolute URL, with the text of its anchor and whether that says `rel="nofollow"`."""

    url: str
    text: str = ""
    fragment: str = ""
    nofollow: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.url, str):
            raise TypeError(f"Link urls must be str objects, got {type(self.url).__name__}")
