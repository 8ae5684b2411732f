"""Find the tags in markup, where a tree no longer tells where they stood."""

from __future__ import annotations

import re
from collections.abc import Callable

# No part of this can fail once it has begun, so it reads a page in one pass.
_REST_OF_TAG = rb"""(?:[^>=]+|=[\t\n\f\r ]*(?:"[^"]*"?|'[^']*'?|[^\t\n\f\r >]*))*>?"""
_TOKEN = re.compile(
    rb"<!--(?:-?>|.*?(?:--!?>|\Z))|<[!?][^>]*"
    rb"|<(script|style|textarea|title|xmp|iframe|noembed|noframes)(?![^\t\n\f\r />])%s"
    rb"(?:(?<!/>).*?(?:</\1(?![^\t\n\f\r />])|\Z))?"
    rb"|<(/?[a-z][^\t\n\f\r />]*)%s" % (_REST_OF_TAG, _REST_OF_TAG),
    re.IGNORECASE | re.DOTALL,
)


def replace_tags(markup: bytes, replace: Callable[[bytes, bytes], bytes]) -> bytes:
    """Put `replace(name, tag)` for each tag, but not for what looks like one in a script, say.

    `name` is in lower case, after a slash if this is an end tag.
    """
    return _TOKEN.sub(
        lambda token: replace((token[1] or token[2] or b"").lower(), token[0]), markup
    )
