"""The generated pages of each workload. Page `number` is the same on every machine."""

from __future__ import annotations

from pathlib import Path
from random import Random

WORDS = (
    *("amber", "basket", "café", "delta", "ember", "fjord", "garnet", "harbor", "indigo"),
    *("juniper", "kettle", "lantern", "meadow", "nectar", "orchid", "river", "书店", "价格"),
)
#: The pages of one host in the broad crawl, each of which links to the next.
PAGES_PER_HOST = 10


def _prose(dice: Random, words: int) -> str:
    return " ".join(dice.choices(WORDS, k=words))


def _document(body: str) -> str:
    return f'<!doctype html><html><head><meta charset="utf-8"></head><body>{body}</body></html>'


def _children(number: int, pages: int) -> range:
    """Pages form a tree, so that each can be reached from page 0."""
    return range(min(4 * number + 1, pages), min(4 * number + 5, pages))


def fetch(number: int, pages: int) -> str:
    return _document(f"<p>{_prose(Random(number), 120)}</p>")


def write_files(folder: Path, pages: int) -> None:
    """The pages of `fetch`, for nginx to serve."""
    folder.mkdir()
    for number in range(pages):
        (folder / str(number)).write_text(fetch(number, pages), encoding="utf-8")


def broad(number: int, pages: int) -> str:
    link = f'<a href="/{number + 1}">Next</a>' if number + 1 < PAGES_PER_HOST else ""
    return _document(f"<p>{_prose(Random(number), 120)}</p>{link}")


def quotes(number: int, pages: int) -> str:
    dice = Random(number)
    rows = []
    for row in range(10):
        tags = "".join(f'<a class="tag" href="/{tag}">{tag}</a>' for tag in dice.sample(WORDS, 3))
        rows.append(
            f'<div class="quote" id="q{number}-{row}"><span class="text">{_prose(dice, 25)}</span>'
            f'<span>by <small>{_prose(dice, 2)}</small></span><div class="tags">{tags}</div></div>'
        )
    rows += [f'<li class="next"><a href="/{n}">Next</a></li>' for n in _children(number, pages)]
    return _document("".join(rows))


def shop(number: int, pages: int) -> str:
    """About 25 KB: a menu of 60 links that all pages share, and 24 links of its own."""
    dice = Random(number)
    menu = "".join(
        f'<li><a href="/{aisle}?ref=list&amp;lang=en">Aisle {aisle}</a></li>'
        for aisle in range(min(60, pages))
    )
    cards = "".join(
        f'<article><img src="/{other}.jpg" alt="{_prose(dice, 3)}"><h3>'
        f'<a href="{other}?ref=list&amp;lang=en">{_prose(dice, 4)}</a></h3>'
        f"<p>{_prose(dice, 60)}</p></article>"
        for other in (*_children(number, pages), *dice.choices(range(pages), k=20))
    )
    specs = "".join(f"<tr><th>{_prose(dice, 1)}<td>{_prose(dice, 3)}</tr>" for _ in range(8))
    return _document(
        f'<ul>{menu}</ul><main class="product" data-sku="SKU-{number}"><h1>{_prose(dice, 5)}</h1>'
        f'<p class="price">£{dice.randrange(100, 9999) / 100}</p><p>{_prose(dice, 700)}</p>'
        f"<table>{specs}</table></main>{cards}"
    )
