"""Read `cookies.txt`, the format in which browsers' extensions, curl and wget save cookies.

`http.cookiejar.MozillaCookieJar` refuses or misreads what they really write: no title line, a
port after the host, 0 for a session's cookie, a flag that disagrees with the domain's dot.
"""

from __future__ import annotations

import re
from http.cookiejar import Cookie

from w3lib.encoding import read_bom

from crawlkit.http.cookies.parsing import make_cookie

# Spaces will do for tabs, which are lost when the text is copied from a terminal.
_LINE = re.compile(
    r"""(?P<http_only>\#HttpOnly_)? (?P<domain>[^\s\#]+)
    \s+ (?P<subdomains>TRUE|FALSE) \s+ (?P<path>/[^\t]*?)? \s* (?<=\s)(?P<secure>TRUE|FALSE)
    (?:\t|\ +) (?P<expires>-?\d{1,20}(?:\.\d*)?)?
    (?: \t (?P<name>[^\t]*) (?:\t(?P<value>.*))? | \ + (?P<word>\S+) \ * (?P<rest>.*) )""",
    re.VERBOSE | re.IGNORECASE,
)
_HOST = re.compile(r"\[(.*)\](?::\d+)?|([^:]*):\d+")
_LONGEST_LINE = 20_000


def parse_cookies_txt(data: bytes) -> list[Cookie]:
    """The file's cookies, expired or not. Raises ValueError for a line that is none."""
    encoding, mark = read_bom(data)
    body = data[len(mark or b"") :]
    text = body.decode(encoding or "utf-8", "surrogateescape")
    cookies = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = line.lstrip()
        if not line or (line.startswith("#") and not line.lower().startswith("#httponly_")):
            continue
        fields = _LINE.fullmatch(line) if len(line) < _LONGEST_LINE else None
        if fields is None:  # The line is not quoted, as it may hold a secret.
            found = "JSON" if line.startswith(("[", "{")) else "no cookie"
            raise ValueError(
                f"line {number} is {found}. Save the cookies in the Netscape format, where a line "
                "has the domain, TRUE or FALSE, the path, TRUE or FALSE, the expiry, the name and "
                "the value, with tabs between them"
            )
        cookies.append(_cookie(fields))
    return cookies


def _cookie(fields: re.Match[str]) -> Cookie:
    domain = fields["domain"].lower()
    if with_port := _HOST.fullmatch(domain):
        domain = with_port[1] or with_port[2]
    if fields["subdomains"].upper() == "TRUE":
        domain = f".{domain.removeprefix('.')}"
    name, value = fields["name"] or fields["word"], fields["value"] or fields["rest"] or ""
    expires = float(fields["expires"] or 0)
    return make_cookie(
        name or value,
        value if name else None,
        domain,
        fields["path"] or "/",
        secure=fields["secure"].upper() == "TRUE",
        expires=expires if expires > 0 else None,
        http_only=bool(fields["http_only"]),
    )
