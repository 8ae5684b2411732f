"""Seeded generators of links, forms and tag soup, as sloppy as those of real pages."""

from html import escape

_STARTS = (
    *("", "", "", "/", "/", "./", "../", "../../../", "?", "#", "\\", "//", "\\\\", "/\\", "///"),
    *("http:", "https:", "http:/", "http://", "https://", "HTTP://", "https:////", "https:\\\\"),
)
_HOSTS = (
    *("a.test", "a.test", "A.Test", "a.test:8", "a.test:80", "a.test:443", "a.test:", "a.test."),
    *("bü.test", "faß.test", "0x7f.1", "1.2.3", "[0::1]", "u:p@a.test", "a%41.test", "a_b.test"),
)
_PIECES = (
    *("a", "b", "Z9", "x.html", "/", "/", "/", "//", "\\", ".", "..", "../", "./", "%2e", "%2E%2e"),
    *("?", "?", "#", "a=1", "a[]=2", "%2F", "%41", "%", "%zz", " ", "\t", "\n", "é", "茶", "€"),
    *"!\"$&'()*+,-:;<=>@[]_`{}~^|",
)


def link(rng):
    start = rng.choice(_STARTS)
    if start[-2:] in ("//", "\\\\", "/\\") or start.startswith("https"):
        start += rng.choice(_HOSTS) + rng.choice(("/", "/", "\\", "?", "#"))
    elif start.startswith("http"):
        start += "a/"
    pieces = "".join(rng.choices(_PIECES, k=rng.randrange(6)))
    if len(start) < 2 and (start + pieces).strip()[:1] in "/\\":
        pieces = f"p{pieces}"  # Or the pieces might become a host.
    return rng.choice(("", "", "", " ", "\n")) + start + pieces + rng.choice(("", "", "", " "))


_NAMES = ("a", "a", "b", "c", "d[]", "é", "x y", 'q"\n', "", "_charset_")
_TEXTS = ("", "1", "x", " x  y ", "a\nb", "a\r\nb\r", "é&=+%", "茶€①", "~*", "שלום", "\xa0x\xa0")
_VALUES = {
    "number": ("1", "-1.50", "1e3", "1,5", " 1", "+1", "1.", ".5", "1e999", "x"),
    "range": ("", "7", "7.5", "-3", "250", "x", "0.30"),
    "color": ("#AABBCC", "#abc", "#12345", "", "x"),
    "date": ("2024-02-29", "2023-02-29", "2024-2-9", "12024-01-01", "0000-01-01", "31/12/2024"),
    "month": ("2024-12", "2024-13"),
    "week": ("2020-W53", "2021-W53", "2021-W01", "2021-w01"),
    "time": ("09:30", "9:30", "09:30:00", "24:00", "09:30:15.250"),
    "datetime-local": ("2024-01-02T03:04", "2024-01-02 03:00:00", "2024-01-02T03:04:10.500", "x"),
    "email": (" a@b.test ", "a@b.test , c@d.test", "a\n@b.test"),
    "url": (" http://a.test/\n ", "x"),
}
_TYPES = (
    *("text", "hidden", "hidden", "password", "search", "tel", "odd", " hidden", "file", "reset"),
    *("checkbox", "CheckBox", "radio", "radio", "radio", "button", "submit", "image", *_VALUES),
)
_ACTIONS = ("", " ", "go", "/go?old=1", "?x", " ../go ", "\\go\\on", "go?é=[1]", "/go#part", "é")
_METHODS = ("get", "post", "POST", "post", "put", "")
_ENCTYPES = ("multipart/form-data", "Multipart/Form-Data", "text/plain", "odd", "")
_WRAPPERS = (
    *("{}", "{}", "{}", "<div>{}</div>", "<p>{}", "<label>{}</label>", "<fieldset>{}</fieldset>"),
    *("<table><tr><td>{}</td></tr></table>", "<div dir=rtl>{}</div>", "<template>{}</template>"),
    *("<!-- {} -->", "<script>/* {} */</script>", "</body>{}", "</html>{}"),
)
# Where a form's tags may stand among the others, and three runs of controls.
_LAYOUTS = (
    "{0}{form}{1}{go}</form>{2}",
    "{form}{0}{go}{1}</form><form id=other>{2}</form>",
    "{form}{0}{1}{go}{2}",
    "<div>{form}{0}</div>{1}{go}</form>{2}",
    "<table>{form}<tr><td>{0}<td>{go}{1}</td></tr></form></table>{2}",
    "<table><tr><td>{form}{0}</td><td>{1}{go}</form></td></tr></table>{2}",
    "{form}{0}{go}<form id=other>{1}</form>{2}</form>",
)


def _attributes(rng, chance, **choices):
    chosen = [(name, rng.choice(each)) for name, each in choices.items() if rng.random() < chance]
    return "".join(f' {name}="{escape(value)}"' for name, value in chosen)


def _select(rng, common):
    def option():
        state = _attributes(rng, 0.25, selected=[""], disabled=[""], value=_TEXTS)
        return f"<option{state}>{escape(rng.choice(_TEXTS))}{rng.choice(('', '</option>'))}"

    def group():
        return f"<optgroup{_attributes(rng, 0.5, disabled=[''])}>{option()}{option()}</optgroup>"

    options = "".join(rng.choice((option, option, group))() for _ in range(rng.randrange(4)))
    look = _attributes(rng, 0.3, multiple=[""], size=("0", "1", "4", " 2x", "x"))
    return f"<select{common}{look}>{options}</select>"


def _control(rng):
    common = _attributes(rng, 0.95, name=_NAMES)
    common += _attributes(rng, 0.15, form=("f", "f", "other", "none", ""))
    tag = rng.choice(("input",) * 6 + ("select", "select", "textarea", "button"))
    if tag == "select":
        return _select(rng, common)
    if tag == "textarea":
        text = rng.choice(("", "\n", "\n\n")) + escape(rng.choice(_TEXTS))
        return f"<textarea{common}{_attributes(rng, 0.2, dirname=['way'])}>{text}</textarea>"
    if tag == "button":
        return f"<button{common} value=1></button>"
    kind = rng.choice(_TYPES)
    common += _attributes(rng, 0.8, value=_VALUES.get(kind, _TEXTS), checked=[""])
    if kind == "range":
        common += _attributes(
            rng, 0.5, min=("1", "-2.5", "x"), max=("10", "0"), step=("2", "0.1", "any", "0")
        )
    if kind == "email":
        common += _attributes(rng, 0.5, multiple=[""])
    if kind in ("text", "search", "tel"):
        common += _attributes(rng, 0.3, dirname=["way"], dir=("rtl", "auto"))
    return f'<input type="{kind}"{common}>'


def form_page(rng):
    """A page with a form whose id is f, and a button of it whose id is go."""
    runs = (
        "".join(rng.choice(_WRAPPERS).format(_control(rng)) for _ in range(rng.randrange(5)))
        for _ in range(3)
    )
    form = _attributes(rng, 0.7, action=_ACTIONS, method=_METHODS, enctype=_ENCTYPES)
    form += _attributes(rng, 0.2, **{"accept-charset": ("utf-8", "odd latin1", "utf-16", "gbk")})
    go = _attributes(rng, 0.7, name=("go", "a"), value=("", "1"))
    go += _attributes(rng, 0.2, formaction=_ACTIONS, formmethod=_METHODS, formenctype=_ENCTYPES)
    button = rng.choice(("<button{}></button>", "<input type=submit{}>", "<input type=image{}>"))
    go = "<input type=hidden name=token>" + button.format(f" id=go{go}")
    base = rng.choice(("", "", "<base href=/other/folder/>"))
    layout = rng.choice(_LAYOUTS).format(*runs, form=f"<form id=f{form}>", go=go)
    return f"<!doctype html><html><head>{base}</head><body>{layout}"


_SOUP = (
    *("p", "div", "b", "i", "a", "font", "span", "h1", "ul", "li", "dl", "dd", "pre", "form"),
    *("table", "tr", "td", "caption", "svg", "button", "center", "body", "html", "br", "x-y"),
)


def tag_soup(rng):
    shapes = ("<{}>", "<{}>", "<{} Class='a b' @click=x>", "</{}>", "text", "\n&amp;é", "<!--c-->")
    pieces = (rng.choice(shapes).format(rng.choice(_SOUP)) for _ in range(rng.randrange(1, 20)))
    return "<!doctype html><body>" + "".join(pieces)
