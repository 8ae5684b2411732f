"""A mixin that gives a trial test a few pages on loopback."""

from __future__ import annotations

from urllib.parse import urljoin

from twisted.web.resource import Resource
from twisted.web.server import Site
from twisted.web.static import Data
from twisted.web.util import Redirect

from crawlkit.utils.reactor import global_reactor

_PAGES = {
    b"text": (b"Works", "text/plain"),
    b"html": (b"<body><p class='one'>Works</p><p class='two'>World</p></body>", "text/html"),
    b"redirected": (b"Redirected here", "text/plain"),
}


class SiteTest:
    """Serves /text, /html, /redirect and /redirected for the length of each test."""

    def setUp(self) -> None:
        super().setUp()  # type: ignore[misc]
        root = Resource()
        root.putChild(b"redirect", Redirect(b"/redirected"))
        for name, (body, content_type) in _PAGES.items():
            root.putChild(name, Data(body, content_type))
        self.site = global_reactor().listenTCP(0, Site(root), interface="127.0.0.1")
        self.baseurl = f"http://localhost:{self.site.getHost().port}/"

    def tearDown(self) -> object:
        super().tearDown()  # type: ignore[misc]
        return self.site.stopListening()

    def url(self, path: str) -> str:
        return urljoin(self.baseurl, path)
