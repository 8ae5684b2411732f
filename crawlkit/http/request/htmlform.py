"""Find a form on a page and read what it would submit."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from w3lib.encoding import resolve_encoding

if TYPE_CHECKING:
    from crawlkit.http.response.text import TextResponse

logger = logging.getLogger(__name__)

Element = Any
Entry = tuple[str, str]

_CONTROLS = ("input", "button", "select", "textarea")
_SPACES = re.compile(r"[ \t\n\f\r]+")
_EVERY_CONTROL = "//*[self::input or self::button or self::select or self::textarea]"


def _kind(control: Element) -> str:
    default = {"input": "text", "button": "submit"}.get(control.tag)
    kind: str = (control.get("type") or default).strip().lower() if default else control.tag
    return kind


def _is_clickable(control: Element) -> bool:
    return _kind(control) in ("submit", "image")


def _option_value(option: Element) -> str:
    value: str = option.get("value", _SPACES.sub(" ", "".join(option.itertext())).strip())
    return value


def _selected_values(select: Element) -> list[str]:
    options = list(select.iter("option"))
    chosen = [option for option in options if option.get("selected") is not None]
    if select.get("multiple") is None:
        chosen = chosen[-1:] or [option for option in options if option.get("disabled") is None][:1]
    return [_option_value(option) for option in chosen]


def _values(control: Element) -> list[str]:
    kind = _kind(control)
    if control.tag == "button" or kind in ("submit", "image", "reset"):
        return []
    if control.tag == "select":
        return _selected_values(control)
    if control.tag == "textarea":
        return ["".join(control.itertext()).removeprefix("\n")]  # As HTML has it.
    if kind in ("checkbox", "radio"):
        return [] if control.get("checked") is None else [control.get("value") or "on"]
    return [control.get("value", "")]


def _enclosing_form(response: TextResponse, xpath: str | None, css: str | None) -> Element:
    matches = response.xpath(xpath) if xpath else response.css(css or "")
    for match in matches[:1]:
        for form in match.xpath("ancestor-or-self::form[1]"):
            return form.root
    raise ValueError(f"No <form> element found with {xpath or css}")


def find_form(
    response: TextResponse,
    name: str | None,
    element_id: str | None,
    xpath: str | None,
    css: str | None,
    number: int,
) -> Element:
    """The form that the first usable criterion picks."""
    forms = [form.root for form in response.xpath("//form")]
    if not forms:
        raise ValueError(f"No <form> element found in {response}")
    wanted = {key: value for key, value in (("name", name), ("id", element_id)) if value}
    for attribute, value in wanted.items():
        for form in forms:
            if form.get(attribute) == value:
                return form
    if xpath or css:
        return _enclosing_form(response, xpath, css)
    if not -len(forms) <= number < len(forms):
        raise IndexError(f"Form number {number} not found in {response}")
    if wanted:
        logger.warning("No form in %s has %s, so form number %d is used", response, wanted, number)
    return forms[number]


class HtmlForm:
    """A `<form>` element and the controls that belong to it."""

    def __init__(self, response: TextResponse, element: Element) -> None:
        self._response = response
        self._element = element
        inside, own_id = set(element.iter(*_CONTROLS)), element.get("id")
        self._controls = [
            control
            for control in element.xpath(_EVERY_CONTROL)
            if control in inside or (own_id and control.get("form") == own_id)
        ]

    @property
    def method(self) -> str:
        method: str = self._element.get("method", "GET")
        return method.strip().upper()

    @property
    def action(self) -> str:
        """The absolute URL that the form goes to."""
        action = self._element.get("action", "").strip()
        return self._response.urljoin(action) if action else self._response.url

    @property
    def encoding(self) -> str:
        """The encoding in which the server expects the values."""
        labels = self._element.get("accept-charset", "").replace(",", " ").split()
        return next(filter(None, map(resolve_encoding, labels)), self._response.encoding)

    def entries(self) -> Iterator[Entry]:
        """The names and values that the form holds, without any button's."""
        for control in self._controls:
            if name := control.get("name"):
                for value in _values(control):
                    yield name, value

    def click(self, criteria: Mapping[str, Any] | None) -> list[Entry]:
        """What pressing a button adds: the one that `criteria` describes, or else the first."""
        buttons = [control for control in self._controls if _is_clickable(control)]
        if not buttons:
            return []
        button = self._described_control(criteria) if criteria else buttons[0]
        return [(button.get("name"), button.get("value", ""))] if button.get("name") else []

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
