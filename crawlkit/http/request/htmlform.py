"""Find a form on a page and read what it would submit, by the HTML standard."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from unicodedata import bidirectional

from frostwork.encoding import codec_name, resolve_label

from crawlkit.http.encoding import query_encoding
from crawlkit.http.request.controls import (
    SPACE,
    Element,
    has,
    input_value,
    kind_of,
    selected_values,
)
from crawlkit.http.urls import safe_url
from crawlkit.selector._tree import page_markup, parse_html
from crawlkit.selector.tags import replace_tags

if TYPE_CHECKING:
    from crawlkit.http.response.text import TextResponse

logger = logging.getLogger(__name__)

#: A name and its value, which is None for a file input.
Entry = tuple[str, str | None]

_CONTROLS = ("input", "button", "select", "textarea")
_LISTED = ("form", *_CONTROLS)
_BUTTONS = ("submit", "image", "reset", "button")
_WITH_DIRECTION = ("hidden", "text", "search", "tel", "url", "email", "password", "textarea")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_MARK = "crawlkit-form"


def _written_in(response: TextResponse, root: Element) -> dict[Element, Element]:
    """Map controls to the form between whose tags they stand: the parser's "form element pointer".

    A form that starts in one cell or `<div>` and ends in another does not hold its controls in the
    tree. So the page is parsed again, with each control marked by the number of the open form.
    """
    listed = {name.encode() for name in _LISTED}
    count = templates = 0
    is_open = False

    def mark(name: bytes, tag: bytes) -> bytes:
        nonlocal count, templates, is_open
        templates = max(0, templates + (name == b"template") - (name == b"/template"))
        if templates or (name == b"form" and is_open):
            return tag
        if name in (b"form", b"/form"):
            is_open = name == b"form"
            count += 1
        if not (is_open and name in listed):
            return tag
        return b'<%s %s="%d" %s' % (name, _MARK.encode(), count, tag[len(name) + 1 :])

    marked = parse_html(replace_tags(page_markup(response), mark), "", response.selector_parser)
    elements, twins = list(root.iter(*_LISTED)), [] if marked is None else [*marked.iter(*_LISTED)]
    if [element.tag for element in elements] != [twin.tag for twin in twins]:
        return {}  # The page is XML, or the spider has edited its tree.
    numbers = {e: n for e, twin in zip(elements, twins, strict=True) if (n := twin.get(_MARK))}
    forms = {number: element for element, number in numbers.items() if element.tag == "form"}
    return {element: forms[number] for element, number in numbers.items() if number in forms}


class _Owners:
    """The form that each control of a page belongs to."""

    def __init__(self, root: Element, written_in: dict[Element, Element]) -> None:
        self.written_in = written_in
        self.forms = list(root.iter("form"))
        with_ids = reversed(root.xpath("//*[@id != ''][not(ancestor::template)]"))
        self._by_id = {element.get("id"): element for element in with_ids}
        self.places = {control: place for place, control in enumerate(root.iter(*_CONTROLS))}
        self.owned: dict[Element, list[Element]] = {}
        for control in self.places:
            self.owned.setdefault(self.of(control), []).append(control)

    def of(self, element: Element) -> Element:
        if has(element, "form") and next(element.iterancestors("template"), None) is None:
            return self._by_id.get(element.get("form"))
        around = next(element.iterancestors("form", "template"), None)
        return self.written_in.get(element, around)


class PageForms:
    """The forms of a page, and their controls."""

    def __init__(self, response: TextResponse) -> None:
        self._response = response
        if not response.xpath("(//form)[1]"):
            raise ValueError(f"No <form> element found in {response}")
        root = response.selector.root
        kept = vars(response)  # A spider may submit each of a page's hundreds of forms.
        if "_written_in" not in kept:
            kept["_written_in"] = _written_in(response, root)
        shape = list(root.iter(*_LISTED))  # It may also add or remove a control in between.
        if kept.get("_form_shape") != shape:
            kept["_form_shape"], kept["_form_owners"] = shape, _Owners(root, kept["_written_in"])
        self._owners: _Owners = kept["_form_owners"]
        self._forms = self._owners.forms

    def controls(self, form: Element) -> list[Element]:
        """The controls of `form`, in the order of the page."""
        owners = self._owners
        controls = set(owners.owned.get(form, ()))
        # A browser ignores a <form> that starts inside another. To whoever picks it, it is one.
        if form not in owners.written_in:
            controls.update(each for each in form.iter(*_CONTROLS) if not has(each, "form"))
        return sorted(controls, key=owners.places.__getitem__)

    def _form_of_match(self, xpath: str | None, css: str | None) -> Element:
        matches = self._response.xpath(xpath) if xpath else self._response.css(css or "")
        for match in matches[:1]:
            for form in match.xpath("ancestor-or-self::form[1]"):
                return form.root
            if getattr(match.root, "tag", None) in _CONTROLS:
                owner = self._owners.of(match.root)
                if owner in self._forms:
                    return owner
        raise ValueError(f"No <form> element found with {xpath or css}")

    def find(
        self,
        name: str | None,
        element_id: str | None,
        xpath: str | None,
        css: str | None,
        number: int,
    ) -> Element:
        """The form that the first usable criterion picks."""
        forms, response = self._forms, self._response
        wanted = {key: value for key, value in (("name", name), ("id", element_id)) if value}
        for attribute, value in wanted.items():
            for form in forms:
                if form.get(attribute) == value:
                    return form
        if xpath or css:
            return self._form_of_match(xpath, css)
        if not -len(forms) <= number < len(forms):
            raise IndexError(f"Form number {number} not found in {response}")
        if wanted and len(forms) > 1 and not number:
            listed = ", ".join(map(_describe, forms[:20])) + (", ..." if forms[20:] else "")
            raise ValueError(f"No form in {response} has {wanted}. Its forms are {listed}")
        if wanted:
            logger.warning(
                "No form in %s has %s, so form number %d is used", response, wanted, number
            )
        return forms[number]


def _describe(form: Element) -> str:
    known = (f" {key}={form.get(key)!r:.80}" for key in ("id", "name", "action") if has(form, key))
    return f"<form{''.join(known)}>"


def _direction(control: Element, value: str) -> str:
    """Which way the control's text runs, for its `dirname`."""
    for element in (control, *control.iterancestors()):
        direction: str = element.get("dir", "").lower()
        if direction in ("ltr", "rtl"):
            return direction
        if direction == "auto":
            text = value if element is control else "".join(element.itertext())
            strong = (kind for kind in map(bidirectional, text) if kind in ("L", "R", "AL"))
            return "ltr" if next(strong, "L") == "L" else "rtl"
        if kind_of(element) == "tel":
            break
    return "ltr"


class Submission:
    """What a form sends when a button is pressed: the one `criteria` describes, or the first."""

    def __init__(
        self,
        response: TextResponse,
        form: Element,
        controls: list[Element],
        criteria: Mapping[str, Any] | None,
        press: bool,
    ) -> None:
        self._response = response
        self._form = form
        self._controls = controls
        self._button = self._choose_button(criteria) if press else None

    def _choose_button(self, criteria: Mapping[str, Any] | None) -> Element:
        buttons = [each for each in self._controls if kind_of(each) in ("submit", "image")]
        if criteria and buttons:
            return self._described_control(criteria)
        with suppress(ValueError):  # Scrapy ignores `clickdata` if there is no button to press.
            return self._described_control(criteria) if criteria else next(iter(buttons), None)

    def _described_control(self, criteria: Mapping[str, Any]) -> Element:
        if criteria.get("nr") is not None:
            numbered = [control for control in self._controls if control.tag != "button"]
            matches = numbered[criteria["nr"] :][:1]
        else:
            matches = [
                control
                for control in self._controls
                if all(control.get(key) == str(value) for key, value in criteria.items())
            ]
        if not matches:
            raise ValueError(f"No clickable element matching clickdata: {criteria!r}")
        if len(matches) > 1:
            raise ValueError(
                f"Multiple elements found ({len(matches)}) matching the criteria in clickdata: "
                f"{criteria!r}"
            )
        return matches[0]

    def _attribute(self, name: str) -> str:
        """The form's attribute, unless the button has its own, such as `formaction`."""
        value: str = self._form.get(name, "")
        return value if self._button is None else self._button.get(f"form{name}", value)

    @property
    def method(self) -> str:
        return self._attribute("method").upper()

    @property
    def enctype(self) -> str:
        return self._attribute("enctype").lower()

    @property
    def action(self) -> str:
        """The absolute URL that the form goes to."""
        response, action = self._response, self._attribute("action").strip(SPACE)
        if action.lower().startswith("javascript:"):
            raise ValueError(f"A script submits this form ({action:.80}). Pass its target as url")
        url = response.urljoin(action) if action else response.url
        return url if url.isascii() else safe_url(url, response.encoding)

    @property
    def encoding(self) -> str:
        """The encoding in which the server expects the values."""
        labels = self._form.get("accept-charset", "").replace(",", " ").split()
        return next(filter(None, map(codec_name, labels)), self._response.encoding)

    def entries(self, encoding: str) -> Iterator[Entry]:
        """The names and values to send, in order."""
        radios = [each for each in self._controls if kind_of(each) == "radio"]
        checked = {radio.get("name"): radio for radio in radios if has(radio, "checked")}
        for control in self._controls:
            if control is self._button:
                entries = self._pressed(control)
            elif kind_of(control) != "radio" or control is checked.get(control.get("name")):
                entries = self._held(control, encoding)
            else:
                continue
            for name, value in entries:
                yield _LINE_BREAK.sub("\r\n", name), value and _LINE_BREAK.sub("\r\n", value)

    def _pressed(self, button: Element) -> Iterator[Entry]:
        name, kind = button.get("name"), kind_of(button)
        if kind == "image":
            yield from ((f"{name}.{axis}" if name else axis, "0") for axis in "xy")
        elif name:
            # An <input> with no label of its own sends the one that the browser gave it.
            label = "Submit" if (button.tag, kind) == ("input", "submit") else ""
            yield name, button.get("value", label)

    def _held(self, control: Element, encoding: str) -> Iterator[Entry]:
        name, kind = control.get("name"), kind_of(control)
        if not name or kind in _BUTTONS:
            return
        if kind == "select":
            yield from ((name, value) for value in selected_values(control))
        elif kind in ("checkbox", "radio"):
            if has(control, "checked"):
                yield name, control.get("value", "on")
        elif kind == "file":
            yield name, None
        elif kind == "hidden" and name.lower() == "_charset_":
            yield name, resolve_label(query_encoding(encoding)) or encoding
        else:
            value = self._text(control) if kind == "textarea" else input_value(control)
            yield name, value
            if kind in _WITH_DIRECTION and control.get("dirname"):
                yield control.get("dirname"), _direction(control, value)

    def _text(self, textarea: Element) -> str:
        text = _LINE_BREAK.sub("\n", "".join(textarea.itertext()))
        # The standard's parser drops a line break after the start tag, and libxml2 does not.
        return text if self._response.selector_parser == "html5" else text.removeprefix("\n")
