"""Generated forms, links and markup, read by Chromium and by crawlkit.

They must agree, but for the differences that the manual lists. Each of those is named where it is
allowed for. Set CRAWLKIT_TEST_SEED to try other pages.
"""

import json
import os
import random
import re
import signal
import subprocess
import tempfile
import threading
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from urllib.parse import parse_qsl

from twisted.trial.unittest import SynchronousTestCase

from crawlkit.http import FormRequest, HtmlResponse
from crawlkit.linkextractors import LinkExtractor
from tests.support import pages, require_module, require_program

SEED = int(os.environ.get("CRAWLKIT_TEST_SEED", "1"))
CHARSETS = ("utf-8", "utf-8", "windows-1252", "gbk", "shift_jis", "euc-kr")

_HARNESS = """<!doctype html><meta charset=utf-8><link rel=icon href=data:,><body><script>
(async () => {
    const frame = document.body.appendChild(document.createElement("iframe")), results = [];
    const loaded = action => new Promise(done => { frame.onload = done; action(); });
    for (const path of %s) {
        await loaded(() => { frame.src = path; });
        const page = frame.contentDocument;
        try { results.push(await (async () => { %s })()); }
        catch (error) { results.push(`${error}`); }
    }
    await fetch("/results", {method: "POST", body: JSON.stringify(results)});
})();
</script>"""


class Site(BaseHTTPRequestHandler):
    """Serves each page once, and notes every other request."""

    def do_GET(self):
        server, kind = self.server, self.headers.get("Content-Type", "")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/results":
            server.results.put(json.loads(body))
        elif self.path not in server.pages:
            server.received.append((self.command, self.path, kind, body))
        charset, content = server.pages.pop(self.path, ("utf-8", b""))
        self.send_response(200)
        self.send_header("Content-Type", f"text/html; charset={charset}")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def in_chromium(markups, script, rng):
    """The responses for these pages, what `script` returned on each, and the requests it caused."""
    program = require_program("chromium")
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.results, server.received, server.pages = Queue(), [], {}
        site, responses = f"http://127.0.0.1:{server.server_port}", []
        for number, markup in enumerate(markups):
            path = f"/{number}" + rng.choice(("/a/page", "/a//b/", "/a/page;v=1?q=/1"))
            charset = rng.choice(CHARSETS)
            body = markup.encode(charset, "xmlcharrefreplace")
            server.pages[path] = charset, body
            headers = {"Content-Type": f"text/html; charset={charset}"}
            responses.append(HtmlResponse(site + path, body=body, headers=headers))
        server.pages["/"] = "utf-8", (_HARNESS % (json.dumps([*server.pages]), script)).encode()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
            command = [
                *(program, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
                *("--disable-background-networking", "--disable-component-update"),
                *("--disable-sync", "--no-proxy-server", f"--user-data-dir={profile}"),
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                *(["--no-sandbox"] if os.geteuid() == 0 else []),
                *("--disable-ipc-flooding-protection", f"{site}/"),
            ]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, start_new_session=True, **quiet) as browser:
                try:
                    return responses, server.results.get(timeout=300), server.received
                finally:
                    os.killpg(browser.pid, signal.SIGKILL)
                    server.shutdown()


def as_understood(method, target, kind, body):
    """A request less its boundary, and less the choice of escapes, which differs for * and ~."""

    def fields(query):
        return parse_qsl(query, keep_blank_values=True, encoding="latin-1")

    kind, _, boundary = kind.partition("; boundary=")
    if method == "GET":
        path, _, query = target.partition("?")
        return method, path, fields(query), kind, body
    if boundary:
        return method, target, kind, body.replace(boundary.encode(), b"")
    return method, target, kind, body if kind == "text/plain" else fields(body.decode())


def where_it_leads(url):
    """A default port stays if it is written, and the fragment is not sent."""
    return re.sub(r"^(http://[^/]*):80/|^(https://[^/]*):443/", r"\1\2/", url).partition("#")[0]


def outline(element):
    inner = [element.text or ""]
    for child in element:
        inner += [outline(child) if isinstance(child.tag, str) else "#comment", child.tail or ""]
    return [element.tag, dict(element.items()), *filter(None, inner)]


class LikeChromiumTests(SynchronousTestCase):
    maxDiff = None

    def setUp(self):
        self.rng = random.Random(SEED)

    def check_forms(self, count, parser):
        markups = [pages.form_page(self.rng) for _ in range(count)]
        script = """
            const button = page.getElementById("go");
            button.form.noValidate = true;
            // Against the standard, Chromium minds the form's method when it writes text/plain.
            if ((button.formEnctype || button.form.enctype) == "text/plain") {
                button.form.method = button.formMethod || button.form.method;
                if (button.form.method == "get") button.formEnctype = "odd";
            }
            await loaded(() => button.form.requestSubmit(button));
        """
        responses, errors, received = in_chromium(markups, script, self.rng)
        self.assertEqual(errors, [None] * count)
        for response, wanted in zip(responses, received, strict=True):
            response.selector_parser = parser
            request = FormRequest.from_response(response, formid="f", clickdata={"id": "go"})
            kind = request.headers.get("Content-Type", b"").decode()
            got = request.method, request.url_parts.target, kind, request.body
            with self.subTest(page=response.text, encoding=response.encoding):
                self.assertEqual(as_understood(*got), as_understood(*wanted))

    def test_forms(self):
        self.check_forms(120, "lxml")

    def test_forms_in_the_html5_tree(self):
        require_module("selectolax")
        self.check_forms(40, "html5")

    def test_links(self):
        def page():
            base = self.rng.choice(
                ("", "", "<base href='https://b.test/c//d/e?f'>", "<base href=g/>")
            )
            hrefs = (escape(pages.link(self.rng)) for _ in range(200))
            return base + "".join(f'<a href="{href}"></a>' for href in hrefs)

        script = "return [...page.links].map(a => /^https?:$/.test(a.protocol) ? a.href : null);"
        responses, results, _ = in_chromium([page() for _ in range(25)], script, self.rng)
        extractor, compared = LinkExtractor(unique=False, deny_extensions=[]), 0
        for response, urls in zip(responses, results, strict=True):
            for anchor, url in zip(response.css("a"), urls, strict=True):
                if url is None:
                    continue
                compared += 1
                context = response.url, response.encoding, response._base_url()
                (link,) = extractor._extract_links(anchor, *context)
                found = {where_it_leads(each.url) for each in (link, response.follow(anchor))}
                with self.subTest(href=anchor.attrib["href"], context=context):
                    self.assertEqual(found, {where_it_leads(url)})
        self.assertGreater(compared, 4000)

    def test_html5_trees(self):
        require_module("selectolax")
        soups = [pages.tag_soup(self.rng) for _ in range(1000)]
        script = """
            const attributes = node =>
                Object.fromEntries([...node.attributes].map(each => [each.name, each.value]));
            const outline = node => node.nodeType == 3 ? node.data : node.nodeType == 8 ? "#comment"
                : [node.localName, attributes(node), ...[...node.childNodes].map(outline)];
            return JSON.parse(page.body.textContent).map(soup => {
                const root = new DOMParser().parseFromString(soup, "text/html").documentElement;
                root.normalize();
                return outline(root);
            });
        """
        _, (trees,), _ = in_chromium([escape(json.dumps(soups))], script, self.rng)
        for soup, tree in zip(soups, trees, strict=True):
            response = HtmlResponse("http://a.test/", body=soup, encoding="utf-8")
            response.selector_parser = "html5"
            with self.subTest(soup=soup):
                self.assertEqual(outline(response.selector.root), tree)
