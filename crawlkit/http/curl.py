"""Read and write curl commands."""

from __future__ import annotations

import re
import shlex
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from base64 import b64encode
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

from crawlkit.http.coerce import to_bytes

if TYPE_CHECKING:
    from crawlkit.http.request import Request

# Options that change what curl shows or how it connects, but not what it asks for.
_HARMLESS_FLAGS = (
    *("--compressed", "-s", "--silent", "-S", "--show-error", "-v", "--verbose", "-#"),
    *("--progress-bar", "-i", "--include", "-L", "--location", "-g", "--globoff"),
)
# What shlex does not know: $'...' strings, which browsers write, and continued lines. The other
# branches step over text in which those mean nothing.
_SHELL_PIECE = re.compile(
    r"""\$'(?P<escaped>(?:[^'\\]|\\.)*)'|(?P<continued>\\\r?\n)|\\.|'[^']*'|"(?:[^"\\]|\\.)*["]""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3][0-7]{2}|[abfnrtv\\'\"])")


def _unescape(match: re.Match[str]) -> str:
    character = match[0].encode().decode("unicode_escape")
    if match[0][1] == "u":
        return character
    return character.encode("latin-1").decode("ascii", "surrogateescape")  # One raw byte.


def _plain_quoting(piece: re.Match[str]) -> str:
    if piece["escaped"] is not None:
        return shlex.quote(_ESCAPE.sub(_unescape, piece["escaped"]))
    return "" if piece["continued"] else piece[0]


def _text_or_bytes(word: str) -> str | bytes:
    data = word.encode(errors="surrogateescape")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"There was an error parsing the curl command: {message}")


def _inline_data(data: str) -> str:
    if data.startswith("@"):
        raise ArgumentTypeError(f"{data} names a file. Pass its contents as body= instead")
    return data


def _escaped_data(data: str) -> str:
    name, equals, value = data.partition("=")
    if not equals:
        return quote(data, safe="")
    return f"{name}{equals if name else ''}{quote(value, safe='')}"


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("urls", nargs="*")
    add("--url")
    add("-X", "--request", dest="method")
    add("-I", "--head", dest="method", action="store_const", const="HEAD")
    add("-G", "--get", action="store_true")
    add("-u", "--user")
    add("-H", "--header", dest="headers", action="append", default=[])
    add("-A", "--user-agent", dest="headers", action="append", type="User-Agent: {}".format)
    add("-e", "--referer", dest="headers", action="append", type="Referer: {}".format)
    add("-b", "--cookie", dest="headers", action="append", type="Cookie: {}".format)
    add("-d", "--data", "--data-ascii", "--data-binary", action="append", type=_inline_data)
    add("--data-raw", dest="data", action="append")
    add("--data-urlencode", dest="data", action="append", type=_escaped_data)
    add(*_HARMLESS_FLAGS, action="store_true")
    return parser


def _read_options(command: str, ignore_unknown: bool) -> Namespace:
    program, *words = shlex.split(_SHELL_PIECE.sub(_plain_quoting, command)) or [""]
    if program != "curl":
        raise ValueError('A curl command must start with "curl"')
    parser = _parser()
    options, unknown = parser.parse_known_args(words)
    # The value of an unknown option looks like a URL too, so one with a scheme is preferred.
    spare = [*options.urls, *unknown]
    if options.url is None:
        bare = [word for word in spare if not word.startswith("-")]
        if not bare:
            parser.error("the following arguments are required: url")
        options.url = next((word for word in bare if re.match("https?://", word)), bare[0])
        spare.remove(options.url)
    if spare:
        message = f"Unrecognized options: {', '.join(spare)}"
        if not ignore_unknown:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)
    return options


def _headers_and_cookies(options: Namespace) -> tuple[list[tuple[str, Any]], dict[str, str]]:
    headers: list[tuple[str, Any]] = []
    cookies = {}
    for line in options.headers:
        if ":" not in line and not line.endswith(";"):  # "Name;" is curl's empty header.
            raise ValueError(f"The header {line!r} of the curl command has no colon")
        name, _, value = (part.strip() for part in line.partition(":"))
        if name.lower() != "cookie":
            headers.append((name.removesuffix(";"), _text_or_bytes(value)))
            continue
        for pair in value.split(";"):
            name, equals, value = (part.strip() for part in pair.partition("="))
            if equals:
                cookies[name] = re.sub(r'\A"([^"]*)"\Z', r"\1", value)
    if options.user:
        user, _, password = options.user.partition(":")
        headers.append(("Authorization", b"Basic " + b64encode(f"{user}:{password}".encode())))
    return headers, cookies


def curl_to_request_kwargs(
    curl_command: str, ignore_unknown_options: bool = True
) -> dict[str, Any]:
    """The `Request` arguments for a curl command, such as a browser's "Copy as cURL" gives.

    An unknown option is a warning, or a ValueError if `ignore_unknown_options` is false.
    """
    options = _read_options(curl_command, ignore_unknown_options)
    url = options.url if "://" in options.url else f"http://{options.url}"
    data = "&".join(options.data or ())
    if options.get and data:
        url, data = f"{url}{'&' if '?' in url else '?'}{data}", ""
    method = options.method or ("POST" if options.data and not options.get else "GET")
    headers, cookies = _headers_and_cookies(options)
    optional = {"headers": headers, "cookies": cookies, "body": _text_or_bytes(data)}
    return {"method": method.upper(), "url": url} | {k: v for k, v in optional.items() if v}


def _quoted(data: bytes) -> str:
    try:
        return "'" + data.decode().replace("'", "'\\''") + "'"
    except UnicodeDecodeError:
        return "$'" + "".join(f"\\x{byte:02x}" for byte in data) + "'"


def _cookie_line(cookies: Any) -> bytes:
    if not isinstance(cookies, dict):
        cookies = {each["name"]: each["value"] for each in cookies if {"name", "value"} <= {*each}}
    return b"; ".join(
        b"=".join(to_bytes(part if isinstance(part, bytes) else str(part)) for part in pair)
        for pair in cookies.items()
    )


def request_to_curl(request: Request) -> str:
    """A curl command that sends the request, quoted for a POSIX shell."""
    words = ["curl", "-X", shlex.quote(request.method), shlex.quote(request.url)]
    if request.body:
        words += ["--data-raw", _quoted(request.body)]
    for name, values in request.headers.items():
        for value in values:
            words += ["-H", _quoted(name + b": " + value if value else name + b";")]
    if cookies := _cookie_line(request.cookies):
        words += ["--cookie", _quoted(cookies)]
    return " ".join(words)
