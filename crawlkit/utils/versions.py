"""The versions of crawlkit and of what it runs on."""

from __future__ import annotations

import platform
from collections.abc import Iterable
from importlib import metadata

from crawlkit.version import __version__

SOFTWARE = (
    *("crawlkit", "Twisted", "treq", "lxml", "cssselect", "parsel", "w3lib", "pyOpenSSL"),
    *("cryptography", "Python", "Platform"),
)


def get_versions(software: Iterable[str] | None = None) -> list[tuple[str, str]]:
    """Pair each distribution's name, or "Python" or "Platform", with its version."""
    known = {
        "crawlkit": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    return [
        (name, known.get(name.lower()) or metadata.version(name)) for name in software or SOFTWARE
    ]
