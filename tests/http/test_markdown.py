"""`response.markdown()`"""

import sys

import pytest

from crawlkit.http import HtmlResponse
from tests.support import require_module

TEXT = "<h1>Tea</h1><p>Steep it.</p>"
LONG = "Tea is steeped in water. " * 30
LINKS = "<a href=/a>Home</a> | <a href=/b>About</a> | <a href=/c>Shop</a>"


@pytest.fixture(autouse=True)
def library():
    require_module("html_to_markdown")


def markdown(html, url="http://shop.test/docs/page.html"):
    return HtmlResponse(url, body=html, encoding="utf-8").markdown()


@pytest.mark.parametrize(
    "page",
    [
        f"<div>Promo</div><main>{TEXT}<nav>{LINKS}</nav></main><div>More</div>",
        f"<div>Promo</div><div role=main>{TEXT}</div><main hidden>Old</main>",
        "<title>Tea - Shop</title><header><h1>Tea</h1></header><main><p>Steep it.</p></main>",
        f"<header><h1>Shop</h1>{LINKS}</header>{TEXT}<footer>{LONG}</footer>",
        f"<header><nav>{LINKS}</nav><h1>Tea</h1></header><p>Steep it.</p>",
        f"<div id=topMenu>{LINKS}</div><div>{TEXT}</div><div class='site-footer'>Made here</div>",
        f"<div>{LINKS}</div><div>{TEXT}</div><p>© 2024 Shop</p>",
        f"{TEXT}<div>{LINKS}</div>",
        f"<article>{TEXT}</article><aside>About me</aside><div class=cookie-banner>We use</div>",
        f"<div class=has-sidebar><div>{TEXT}</div><div class=sidebar>Tags</div></div>",
        f"<form>{TEXT}<button>Send</button><select><option>One</select></form>",
        f"<main></main>{TEXT}<script>x</script><noscript>Turn it on</noscript><svg><text>i</svg>",
        "<h1>Tea<a href=#tea>¶</a></h1><a name=b></a><p><a name=c>Steep</a>\nit.</p>",
    ],
)
def test_only_the_content_is_left(page):
    assert markdown(page) == "# Tea\n\nSteep it.\n"


@pytest.mark.parametrize(
    "page",
    [
        f"{TEXT}<div class=menu><p>Kept, at 4.50</p></div>",
        f"{TEXT}<div id=footer><h2>Footer</h2><p>Kept</p></div>",
        f"{TEXT}<aside>Kept</aside>",
        f"{TEXT}<h2>See also</h2><ul><li><a href=a>Kept</a><li><a href=b>Other</a></ul>",
        f"{TEXT}<h2>Licence</h2><p>© 2020 Kept</p>",
        f"{TEXT}<div hidden role=tabpanel>Kept</div>",
        f"{TEXT}<div style='display: none'>Kept</div>",
        f"{TEXT}<h3><button>Kept?</button></h3>",
        f"{TEXT}<blockquote>Drink.<footer>Kept</footer></blockquote>",
        f"<article><header>By Kept</header>{TEXT}</article>",
        f"<article>{TEXT}</article><article>Kept</article>",
        f"{TEXT}<table class=related><tr><th>Kept<tr><td>{LINKS}</table><p>End",
        "<main><h1>Tea</h1></main><p>Kept",
        "<div class=content-sidebar-wrap><h2>Tea</h2><p>Kept</p></div>",
        "<header><h1>Shop</h1></header><div><header><h2>Kept</h2></header><div>Tea</div></div>",
        f"<main>{TEXT}</main><main>Kept</main>",
        f"<main>{TEXT}</main><div><p>Kept {LONG} {LONG}</p></div>",
        f"<nav>{LINKS}<p>Kept {LONG}",
        f"<div class=sidebar><pre>Kept</pre></div>{TEXT}",
        f"<noscript><p>Kept {LONG}</p></noscript>",
        "<nav><a href=a>Kept</a></nav>",
        f"<body>{TEXT}</body></html><p>Kept",
        f"{TEXT}<table>Kept<tr><td>a<td>b</table>",
        f"{TEXT}<table><form><tr><td>Kept<td>b</tr></form><tr><td>a<td>b</table>",
        f"{TEXT}<table><td>Kept<td>b</table>",
        f"{TEXT}<table></table>Kept",
        "<div>" * 500 + "Kept",
    ],
)
def test_content_is_never_dropped(page):
    assert "Kept" in markdown(page)


def test_a_column_of_links_is_a_menu():
    page = f"<h1>Shop</h1><table><tr><td>{LINKS}<td><p>{LONG}</table>"
    assert markdown(page) == f"# Shop\n\n{LONG.strip()}\n"


CODE = "if a &lt; b_*:\n\n    <a href=x><span>go</span></a>(__x__)"


@pytest.mark.parametrize(
    "page",
    [
        f"<pre><code class='hljs language-python'>{CODE}</code></pre>",
        f"<div class=highlight-python><div><pre><button>Copy</button>{CODE}</pre></div></div>",
        f"<a href=x><code><pre class=language-python>{CODE}</pre></code></a>",
        f"<pre class=language-python><span class=linenos>1</span>{CODE}</pre>",
        f"<table><td class=linenos><pre>1\n2</pre><td><pre class=lang-python>{CODE}</pre></table>",
    ],
)
def test_code_is_fenced_as_it_stands(page):
    assert markdown(page) == "```python\nif a < b_*:\n\n    go(__x__)\n```\n"


def test_tables():
    assert markdown("<table><tr><th>Tea<th>a|b<tr><td>Assam<td>4<br>5</table>") == (
        "| Tea | a\\|b |\n| --- | --- |\n| Assam | 4<br>5 |\n"
    )
    assert "| Assam | 4 |" in markdown("<table border=0><tr><td colspan=2>T<tr><td>Assam<td>4")
    assert "```\na\n b\n```" in markdown("<table><tr><th>Code<tr><td><pre>a\n b</pre></table>")


def test_links_are_absolute_and_hold_no_password():
    page = "<p><a href=../_a_>A</a> <a href=' JavaScript:x()'>B</a> "
    page += "<img src=data:, data-src=c alt=C>"
    assert markdown(page, "http://me:secret@shop.test/docs/") == (
        "[A](http://shop.test/_a_) B ![C](http://shop.test/docs/c)\n"
    )
    assert markdown("<base href=//cdn.test/x/><a href=y>Y</a>") == "[Y](http://cdn.test/x/y)\n"


def test_text_stays_text():
    assert markdown("<p>&lt;b&gt; *a* __b__ [c](d) `e` snake_case, 1 * 2 &lt; 3") == (
        "\\<b> \\*a\\* \\_\\_b__ [c]\\(d) \\`e\\` snake_case, 1 * 2 < 3\n"
    )


def test_a_power_is_not_run_into_its_number():
    assert markdown("<p>10<sup>2</sup> <img src=data:, alt='a\x01b'>") == "10^2^ a b\n"


def test_selectors_still_see_the_whole_page():
    response = HtmlResponse("http://shop.test/", body=f"<nav>Menu</nav><main>{LONG}".encode())
    before = response.selector.get()
    assert response.markdown() == response.markdown()
    assert response.selector.get() == before


def test_empty_and_too_deep_pages():
    assert markdown("") == ""
    with pytest.raises(ValueError, match="too deeply"):
        markdown("<div>" * 1500 + "Lost")


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "html_to_markdown", None)
    with pytest.raises(ImportError, match="pip install html-to-markdown"):
        markdown(TEXT)
