"""The spider of `crawlkit site`, on a site in memory."""

import random

import pytest

from crawlkit.core.outcomes import LOST
from crawlkit.spiders._pages import LimitReached, Pages, file_name, write_file
from crawlkit.spiders.site import SiteSpider
from crawlkit.testing import Page, run_crawl
from tests.support import require_module

HOST = "https://shop.test"


@pytest.fixture(autouse=True)
def library():
    require_module("html_to_markdown")


def page(text, *links):
    menu = "".join(f'<a href="{link}">x</a>' for link in links)
    return f"<title>{text}</title><nav>{menu}</nav><p>{text} <a href=#top>up</a></p>"


def moved(location):
    return Page("", status=302, headers={"Location": location})


def sitemap(*paths, kind="urlset", entry="url"):
    entries = "".join(f"<{entry}><loc>{HOST}{path}</loc></{entry}>" for path in paths)
    return Page(f"<{kind}>{entries}</{kind}>", headers={"Content-Type": "text/xml"})


def crawl(site, start="/docs/", **options):
    site = {HOST + path if path[0] == "/" else path: reply for path, reply in site.items()}
    return run_crawl(SiteSpider, site, url=HOST + start, **options)


def titles(result):
    return sorted(item["title"] for item in result.items)


def losses(result):
    return result.crawler.outcomes.by_reason(LOST)


def test_each_page_of_the_folder_is_given_once():
    links = ["index.html", "a#one", "a?utm=1", "old", "out", "no", "http://shop.test/docs/b"]
    outside = [
        "/docs2/",
        "/blog",
        "%2e%2e/blog",
        "//other.test/docs/",
        "a.pdf",
        "http://[",
        "tel:1",
    ]
    result = crawl(
        {
            "/robots.txt": f"User-agent: *\nDisallow: /docs/no\nSitemap: {HOST}/all.xml",
            "/all.xml": sitemap("/all.xml", "/one.xml", kind="sitemapindex", entry="sitemap"),
            "/one.xml": sitemap("/docs/orphan", "/blog", "/docs/a", "/docs/data"),
            "/docs/data": Page("{}", headers={"Content-Type": "application/json"}),
            **dict.fromkeys(["/docs/", "/docs/index.html"], page("Start", *links, *outside)),
            **dict.fromkeys(["/docs/a", "/docs/a?utm=1"], page("A")),
            **{f"/docs/{name}": page(name) for name in ("b", "orphan", "no")},
            "/docs/old": moved("/docs/a"),
            "/docs/out": moved("/blog"),
        }
    )
    assert (titles(result), losses(result)) == (["A", "Start", "b", "orphan"], {})
    assert result.items[0] == {
        "url": f"{HOST}/docs/",
        "title": "Start",
        "markdown": f"Start [up]({HOST}/docs/#top)\n",
    }
    others = {url for url in result.urls if not url.startswith(f"{HOST}/docs/")}
    assert others == {
        f"{HOST}/{name}" for name in ("robots.txt", "all.xml", "one.xml", "sitemap.xml")
    }
    assert not [url for url in result.urls if url.endswith(("/no", "blog", ".pdf"))]


@pytest.mark.parametrize(
    "broken", [Page("", status=500), "<p>Not found", Page("<urlset><url"), moved("/docs/a")]
)
def test_a_broken_sitemap_is_no_loss(broken):
    result = crawl(
        {"/sitemap.xml": broken, "/docs/": page("S", "b"), "/docs/b": page("B", "a")}
        | {"/docs/a": page("A")}
    )
    assert (titles(result), losses(result)) == (["A", "B", "S"], {})


@pytest.mark.parametrize(
    ("start", "final", "expected"),
    [
        ("/docs", "/docs/", ["In"]),
        ("/docs", "/docs", ["In"]),
        ("/docs/intro", "/docs/intro", ["In"]),
        ("/old/", "/docs/intro.html", ["In"]),
        ("/docs/", "/docs/en/intro.html", ["In"]),
        ("/", "/docs/", ["In", "Out"]),
        ("/", "https://new.test/docs/", ["New"]),
    ],
)
def test_the_folder_is_that_of_where_the_start_leads(start, final, expected):
    site = {"/docs/in": page("In"), "/out": page("Out"), "https://new.test/docs/in": page("New")}
    site |= {"https://new.test/out": page("Out"), start: moved(final)}
    site[final] = page("Start", "/docs/in", "/out")
    assert titles(crawl(site, start)) == [*expected, "Start"]


@pytest.mark.parametrize(
    ("site", "cause"),
    [({}, "HTTP 404"), ({"/robots.txt": "User-agent: *\nDisallow: /"}, "robots.txt")],
)
def test_a_start_that_gives_no_page_is_a_loss(site, cause):
    assert losses(crawl(site)) == {("request", cause): 1}


CHAIN = {"/docs/": page("S", "a", "b"), "/docs/a": page("A", "c"), "/docs/b": page("B", "./")}
CHAIN |= {"/docs/c": page("C", "d"), "/docs/d": page("D")}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": ["/c$", "/d$"]}, "CD"),
        ({"exclude": "/c$"}, "ABS"),
        ({"depth": 0}, "S"),
        ({"depth": 2}, "ABCS"),
        ({"limit": 3}, "ABS"),
    ],
)
def test_options(options, expected):
    result = crawl(CHAIN, **options)
    assert ("".join(titles(result)), result.crawler.exit_status) == (expected, 0)


def test_depth_is_that_of_the_shortest_way_even_if_it_is_slow():
    site = {"/docs/": page("S", "slow", "a"), "/docs/slow": Page(page("W", "c"), delay=5)}
    site |= {"/docs/a": page("A", "b"), "/docs/b": page("B", "c"), "/docs/c": page("C", "d")}
    assert "".join(titles(crawl(site | {"/docs/d": page("D")}, depth=3))) == "ABCDSW"


def test_links_with_a_new_session_each_time_come_to_an_end():
    def site(request):
        return page("Same", f"/?session={random.random()}")

    assert titles(run_crawl(SiteSpider, site, url=f"{HOST}/")) == ["Same"]


def test_a_password_in_the_url_is_sent_and_not_written():
    def site(request):
        return page(request.url, "/a") if b"Authorization" in request.headers else Page(status=401)

    result = run_crawl(SiteSpider, site, url="https://me:secret@shop.test/")
    assert len(result.items) == 2
    assert "secret" not in str(result.items)


def test_claims_outlast_a_run(tmp_path):
    for _ in range(2):
        pages = Pages(str(tmp_path))
        assert pages.claim("1", "/a", "A", "a.md", 2) == "a.md"
        assert pages.claim("2", "/b", "A", "b.md", 2) is None
        assert pages.claim("3", "/A", "C", "A.md", 2).startswith("A~")
        with pytest.raises(LimitReached):
            pages.claim("4", "/d", "D", "d.md", 2)
        pages.close()


def test_no_file_leaves_the_folder_or_replaces_another(tmp_path):
    folder, pages, chance = tmp_path / "out", Pages(None), random.Random(1)
    pieces = [
        "a",
        "A",
        "/",
        "/",
        "..",
        "%2e%2e",
        "%2F",
        "%5C",
        "%00",
        ".md",
        ".html",
        "?",
        "é" * 99,
    ]
    targets = {"".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(400)}
    for target in targets:
        write_file(folder, pages.claim(target, target, target, file_name(target), 0), target)
    pages.close()
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert all(file.is_relative_to(folder) and file.suffix == ".md" for file in files)
    assert len({str(file).lower() for file in files}) == len(targets)

    (folder / "link").symlink_to(tmp_path)
    with pytest.raises(OSError, match="leads out"):
        write_file(folder, "link/a.md", "")


@pytest.mark.parametrize("is_job", [False, True])
def test_under_delta_a_page_keeps_its_url_whichever_answers_first(tmp_path, is_job):
    runs = iter(range(9))

    def changes(pages):
        settings = {"DELTA_FILE": tmp_path / "d.db", "DELTA_KEY": "url", "CONCURRENT_REQUESTS": 1}
        settings["JOBDIR"] = str(tmp_path / f"job{next(runs)}") if is_job else None
        site = {f"/docs/{name}": page(text) for name, text in pages.items()}
        result = crawl({"/docs/": page("Home", *pages), **site}, settings=settings)
        assert result.crawler.exit_status == 0
        gone = (tmp_path / "d.gone.jsonl").read_text().count("\n")
        return [item["url"].removeprefix(f"{HOST}/docs/") for item in result.items], gone

    assert changes({"a": "Tea"}) == (["", "a"], 0)
    for order in ("ab", "ba"):
        assert changes(dict.fromkeys(order, "Tea")) == ([], 0)
    for order in ("ab", "ba"):
        assert changes(dict.fromkeys(order, f"Tea {order}")) == (["a"], 0)
    assert changes({"b": "Tea ba"}) == (["b"], 1)
