"""The values that a form's controls hold once the page has loaded, by the HTML standard."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from datetime import date
from decimal import ROUND_FLOOR, Decimal
from typing import Any

Element = Any

SPACE = " \t\n\f\r"

_SPACES = re.compile(r"[ \t\n\f\r]+")
_SIZE = re.compile(r"[ \t\n\f\r]*\+?0*([0-9]+)")
_FLOAT = re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_COLOR = re.compile(r"#(?:[0-9a-f]{3}){1,2}")
_YEAR = r"(?!0+-)(?P<year>[0-9]{4,6})"
_MONTH = rf"{_YEAR}-(?P<month>[0-9]{{2}})"
_DATE = rf"{_MONTH}-(?P<day>[0-9]{{2}})"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,3})?)?"
_CALENDAR = {
    "date": _DATE,
    "month": _MONTH,
    "week": rf"{_YEAR}-W(?P<week>[0-9]{{2}})",
    "time": _TIME,
    "datetime-local": rf"{_DATE}[T ]{_TIME}",
}


def kind_of(control: Element) -> str:
    """The type of an input or a button, or else the name of the element."""
    kind: str = control.get("type", "").lower()
    if control.tag == "button":
        if kind in ("submit", "reset", "button"):
            return kind
        return "button" if {"command", "commandfor"}.intersection(control.keys()) else "submit"
    if control.tag == "input":
        return kind if kind in _INPUT_TYPES else "text"
    return str(control.tag)


def has(element: Element, attribute: str) -> bool:
    return element.get(attribute) is not None


def _is_disabled(option: Element) -> bool:
    group = next(option.iterancestors("optgroup", "select"))
    return has(option, "disabled") or (group.tag == "optgroup" and has(group, "disabled"))


def _option_value(option: Element) -> str:
    if has(option, "value"):
        return str(option.get("value"))
    # libxml2 nests the options that follow an unclosed tag.
    depth = option.xpath("count(ancestor-or-self::option)")
    own = option.xpath(".//text()[not(parent::script)][count(ancestor::option) = $n]", n=depth)
    return _SPACES.sub(" ", "".join(own)).strip(SPACE)


def selected_values(select: Element) -> list[str]:
    options = list(select.iter("option"))
    chosen = [option for option in options if has(option, "selected")]
    if not has(select, "multiple"):
        size = _SIZE.match(select.get("size", ""))
        is_list_box = size is not None and size[1] not in ("0", "1")
        if not chosen and not is_list_box:
            chosen = [option for option in options if not _is_disabled(option)][:1]
        chosen = chosen[-1:]
    return [_option_value(option) for option in chosen if not _is_disabled(option)]


def _one_line(value: str, control: Element) -> str:
    return value.replace("\r", "").replace("\n", "")


def _address(value: str, control: Element) -> str:
    several = kind_of(control) == "email" and has(control, "multiple")
    line = _one_line(value, control)
    return ",".join(each.strip(SPACE) for each in (line.split(",") if several else [line]))


def _number(value: str, control: Element) -> str:
    return value if _FLOAT.fullmatch(value) and math.isfinite(float(value)) else ""


def _range(value: str, control: Element) -> str:
    def read(attribute: str) -> Decimal | None:
        text = _number(control.get(attribute, ""), control)
        return Decimal(repr(float(text))) if text else None

    least, most, given, step = map(read, ("min", "max", "value", "step"))
    low = least or Decimal(0)
    high = max(low, Decimal(100) if most is None else most)
    number = min(max((low + high) / 2 if given is None else given, low), high)
    if control.get("step", "").lower() != "any":
        step = step if step and step > 0 else Decimal(1)
        base = given or low if least is None else least
        steps = ((number - base) / step + Decimal("0.5")).to_integral_value(ROUND_FLOOR)
        nearest = base + steps * step
        nearest += step if nearest < low else -step if nearest > high else 0
        number = nearest if low <= nearest <= high else number
    return f"{number.normalize() + 0:f}"


def _color(value: str, control: Element) -> str:
    value = value.strip(SPACE).lower()
    if not _COLOR.fullmatch(value):
        return "#000000"
    return value if len(value) == 7 else "#" + "".join(digit * 2 for digit in value[1:])


def _date_or_time(value: str, control: Element) -> str:
    kind = kind_of(control)
    match = re.fullmatch(_CALENDAR[kind], value)
    if match is None:
        return ""
    parts = {name: int(digits) for name, digits in match.groupdict().items()}
    year = 2000 + parts.get("year", 0) % 400  # The calendar repeats, and Python's ends at 9999.
    try:
        date(year, parts.get("month", 1), parts.get("day", 1))
        date.fromisocalendar(year, parts.get("week", 1), 1)
    except ValueError:
        return ""
    if kind != "datetime-local":
        return value
    value = value.rstrip("0").removesuffix(".") if "." in value else value
    return (value.removesuffix(":00") if value.count(":") == 2 else value).replace(" ", "T")


_SANITIZERS: dict[str, Callable[[str, Element], str]] = {
    **dict.fromkeys(("text", "search", "tel", "password"), _one_line),
    **dict.fromkeys(("url", "email"), _address),
    **dict.fromkeys(_CALENDAR, _date_or_time),
    "number": _number,
    "range": _range,
    "color": _color,
}
_INPUT_TYPES = {
    *_SANITIZERS,
    *("hidden", "checkbox", "radio", "file", "submit", "image", "reset", "button"),
}


def input_value(control: Element) -> str:
    """The `value` attribute, after the "value sanitization algorithm" of the input's type."""
    value: str = control.get("value", "")
    sanitize = _SANITIZERS.get(kind_of(control))
    return sanitize(value, control) if sanitize else value
