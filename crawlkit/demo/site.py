"""The demo shop as a `twisted.web` resource. The examples in the docs crawl it too."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from html import escape
from typing import NamedTuple

from twisted.web.resource import Resource
from twisted.web.server import Request


class Tea(NamedTuple):
    name: str
    kind: str
    origin: str
    price: float

    @property
    def path(self) -> str:
        return "/teas/" + self.name.lower().replace(" ", "-")


TEAS = (
    Tea("Assam", "black", "India", 4.5),
    Tea("Bancha", "green", "Japan", 3.8),
    Tea("Ceylon", "black", "Sri Lanka", 4.2),
    Tea("Da Hong Pao", "oolong", "China", 14.0),
    Tea("Darjeeling", "black", "India", 8.9),
    Tea("Dong Ding", "oolong", "Taiwan", 9.5),
    Tea("Genmaicha", "green", "Japan", 5.1),
    Tea("Gunpowder", "green", "China", 3.4),
    Tea("Gyokuro", "green", "Japan", 18.0),
    Tea("Keemun", "black", "China", 7.2),
    Tea("Longjing", "green", "China", 11.5),
    Tea("Nilgiri", "black", "India", 4.8),
    Tea("Sencha", "green", "Japan", 6.3),
    Tea("Silver Needle", "white", "China", 16.5),
    Tea("Tieguanyin", "oolong", "China", 8.4),
)
PAGE_SIZE = 5
PAGES = len(TEAS) // PAGE_SIZE
FORM_TOKEN = "steep-3-minutes"

View = Callable[..., str]
_routes: list[tuple[str, str, View]] = []


class DemoSite(Resource):
    """Serve every page of the shop."""

    isLeaf = True

    def render(self, request: Request) -> bytes:
        path = request.path.decode("latin-1")
        for pattern, content_type, view in _routes:
            if match := re.fullmatch(pattern, path):
                request.setHeader("Content-Type", f"{content_type}; charset=utf-8")
                return view(request, *match.groups()).encode()
        return status(request, "404").encode()


def _route(pattern: str, content_type: str = "text/html") -> Callable[[View], View]:
    def register(view: View) -> View:
        _routes.append((pattern, content_type, view))
        return view

    return register


def _page(title: str, body: str) -> str:
    return f"<!doctype html>\n<title>{title}</title>\n<h1>{title}</h1>\n{body}\n"


@_route(rf"/(?:page/([1-{PAGES}]))?")
def listing(request: Request, number: str | None) -> str:
    page = int(number or 1)
    rows = "".join(
        f'<li class="tea"><a href="{tea.path}">{tea.name}</a></li>\n'
        for tea in TEAS[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    )
    more = f'<a class="next" href="/page/{page + 1}">Next</a>' if page < PAGES else ""
    return _page("Tea shop", f"<ul>\n{rows}</ul>\n{more}")


@_route(r"(/teas/[a-z-]+)")
def detail(request: Request, path: str) -> str:
    for tea in TEAS:
        if tea.path == path:
            return _page(
                tea.name,
                f'<p><span class="kind">{tea.kind}</span> tea from '
                f'<span class="origin">{tea.origin}</span></p>\n'
                f'<p class="price">€{tea.price:.2f}</p>',
            )
    return status(request, "404")


@_route(r"/teas\.json", "application/json")
def as_json(request: Request) -> str:
    return json.dumps([tea._asdict() for tea in TEAS])


@_route(r"/teas\.csv", "text/csv")
def as_csv(request: Request) -> str:
    return "".join(",".join(map(str, row)) + "\r\n" for row in (Tea._fields, *TEAS))


@_route(r"/teas\.xml", "application/xml")
def as_xml(request: Request) -> str:
    def node(tea: Tea) -> str:
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in tea._asdict().items())
        return f"<tea>{fields}</tea>\n"

    return f"<teas>\n{''.join(map(node, TEAS))}</teas>\n"


@_route(r"/robots\.txt", "text/plain")
def robots(request: Request) -> str:
    return f"User-agent: *\nDisallow: /private\nSitemap: {_origin(request)}/sitemap.xml\n"


@_route(r"/sitemap\.xml", "application/xml")
def sitemap(request: Request) -> str:
    urls = "".join(f"<url><loc>{escape(_origin(request))}{tea.path}</loc></url>\n" for tea in TEAS)
    return f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{urls}</urlset>\n'


@_route("/login")
def login(request: Request) -> str:
    if request.method != b"POST":
        return _page(
            "Log in",
            f'<form method="post"><input type="hidden" name="token" value="{FORM_TOKEN}">\n'
            '<input name="user"> <input type="password" name="password"> '
            "<button>Log in</button></form>",
        )
    form = request.args or {}
    if form.get(b"token") != [FORM_TOKEN.encode()] or form.get(b"password") != [b"tea"]:
        return status(request, "403")
    request.addCookie("session", "open", path="/")
    request.redirect(b"/account")
    return ""


@_route("/account")
def account(request: Request) -> str:
    return _page("Your account", "") if request.getCookie(b"session") else status(request, "403")


@_route("/headers", "application/json")
def headers(request: Request) -> str:
    received = request.requestHeaders.getAllRawHeaders()
    return json.dumps({name.decode(): values[0].decode("latin-1") for name, values in received})


@_route("/redirect")
def redirect(request: Request) -> str:
    request.redirect(TEAS[0].path.encode())
    return ""


@_route("/script")
def script(request: Request) -> str:
    code = "document.querySelector('#offer').textContent = 'Today: ' + 'Sencha';"
    return _page("Offer", f'<p id="offer"></p>\n<script>{code}</script>')


@_route(r"/status/([2-5]\d\d)")
def status(request: Request, code: str) -> str:
    request.setResponseCode(int(code))
    return _page(f"Status {code}", "")


def _origin(request: Request) -> str:
    return f"http://{request.getHeader('Host')}"
