"""The steps in `meta["browser"]["actions"]`, and the input events that they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from crawlkit.browser.session import Session

#: What may follow each action's name.
_FORMS = {
    "click": ["selector"],
    "click_until_gone": ["selector", "selector rounds"],
    "fill": ["selector text"],
    "press": ["key", "selector key"],
    "scroll_to_end": ["", "rounds", "selector", "selector rounds"],
    "select": ["selector text"],
    "wait_for": ["selector"],
}
#: Each named key's `keyCode`, and the text that it types.
_KEYS = {
    "Backspace": (8, ""),
    "Tab": (9, ""),
    "Enter": (13, "\r"),
    "Escape": (27, ""),
    "Space": (32, " "),
    "PageUp": (33, ""),
    "PageDown": (34, ""),
    "End": (35, ""),
    "Home": (36, ""),
    "ArrowLeft": (37, ""),
    "ArrowUp": (38, ""),
    "ArrowRight": (39, ""),
    "ArrowDown": (40, ""),
    "Delete": (46, ""),
}

# Gets the element ready, and does what no input event can. It answers with one of `wait`, `fail`,
# `gone`, `point`, `type` and `done`.
_PREPARE = """(name, selector, text) => {
    let all = [document.scrollingElement];
    try { if (selector) all = [...document.querySelectorAll(selector)]; }
    catch { return {fail: "that is not a CSS selector"}; }
    const absent = why => name == "click_until_gone" ? {gone: true} : {wait: why};
    if (!all.length) return absent("nothing matches the selector");
    if (name == "wait_for") return {done: true};
    const isShown = e => e.getClientRects().length && getComputedStyle(e).visibility == "visible";
    // Sites hide a <select> or a checkbox behind something prettier.
    const label = name == "click" && [...all[0].labels ?? []].find(isShown);
    const element = all.find(isShown) ?? (name == "select" ? all[0] : label);
    if (!element) return absent("the element is hidden");
    if (element.matches(":disabled, [aria-disabled=true]")) return absent("it is disabled");
    const changed = () => {
        for (const kind of ["input", "change"])
            element.dispatchEvent(new Event(kind, {bubbles: true}));
        return {done: true};
    };
    if (name == "scroll_to_end") {
        const before = element.scrollTop;
        element.scrollTo({top: element.scrollHeight, behavior: "instant"});
        return element.scrollTop == before ? {gone: true} : {done: true};
    }
    if (name == "select") {
        if (!(element instanceof HTMLSelectElement)) return {fail: "the element is no <select>"};
        const options = [...element.options].filter(o => !o.disabled);
        const option = options.find(o => o.value == text) ?? options.find(o => o.label == text);
        if (!option) return {wait: "no option has that value or label"};
        option.selected = true;
        return changed();
    }
    element.scrollIntoView({block: "center", inline: "center", behavior: "instant"});
    if (name == "press") { element.focus(); return {done: true}; }
    if (name == "fill") {
        const kinds = "textarea, input:not([type=checkbox], [type=radio], [type=file])";
        if (!element.isContentEditable && !element.matches(kinds))
            return {fail: "the element takes no text"};
        if (element.readOnly) return {wait: "the element is read-only"};
        element.focus();
        if (/^(date|time|month|week|range|color)/.test(element.type)) {  // Picked, not typed.
            const value = Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value");
            value.set.call(element, text);
            const isTaken = element.value.toLowerCase() == text.toLowerCase();
            return isTaken ? changed() : {fail: `the text is no ${element.type}`};
        }
        if (!document.activeElement?.contains(element) || !document.activeElement.matches(":focus"))
            return {wait: "the element takes no focus"};
        if (element.select) element.select(); else getSelection().selectAllChildren(element);
        return {type: true};
    }
    let top = null;
    for (const box of element.getClientRects()) {
        const x = (Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2;
        const y = (Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2;
        top = document.elementFromPoint(x, y);
        if (element.contains(top) || top?.closest("label")?.control == element)
            return {point: [x, y]};
    }
    if (!top) return {wait: "the element is out of reach"};
    return {wait: `<${top.localName}${top.id && " id=" + top.id}> covers the element`};
}"""


class Action(NamedTuple):
    number: int
    name: str
    selector: str = ""
    text: str = ""
    key: str = ""
    rounds: int = 0

    @property
    def repeats(self) -> bool:
        return self.name in ("click_until_gone", "scroll_to_end")

    def __str__(self) -> str:
        """Without the text, which may be a password."""
        target = self.selector or self.key
        return f"step {self.number} of the actions ({self.name}{target and f' {target!r}'})"


def read_actions(given: Sequence[Any]) -> tuple[Action, ...]:
    return tuple(_read_action(number, step) for number, step in enumerate(given, 1))


def _read_action(number: int, step: Any) -> Action:
    if not (isinstance(step, list | tuple) and step and isinstance(step[0], str)):
        raise ValueError(f"step {number} must be a tuple such as ('click', 'button')")
    name, *values = step
    if name not in _FORMS:
        raise ValueError(f"step {number} is {name!r}, and not one of {', '.join(_FORMS)}")
    forms = [form.split() for form in _FORMS[name]]
    for form in forms:
        if len(form) == len(values) and all(map(_fits, form, values)):
            return Action(number, name, **dict(zip(form, values, strict=True)))
    wanted = " or ".join(f"({', '.join([repr(name), *form])})" for form in forms)
    hints = {
        "press": f"; a key is one character or one of {', '.join(_KEYS)}",
        "fill": "; the text is a str",
        "select": "; the text is a str",
    }
    raise ValueError(f"step {number} must be {wanted}{hints.get(name, '')}")


def _fits(kind: str, value: Any) -> bool:
    if kind == "rounds":
        return type(value) is int and value > 0
    if not isinstance(value, str):
        return False
    if kind == "key":
        return value in _KEYS or (len(value) == 1 and value.isprintable())
    return kind == "text" or bool(value.strip())


class NotReady(Exception):
    """The page does not allow the action now, or if `is_final`, ever."""

    def __init__(self, why: str, is_final: bool = False) -> None:
        super().__init__(why)
        self.is_final = is_final


class Input:
    """The mouse and keyboard of one page. Its methods block."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def perform(self, action: Action) -> bool:
        """Do one round of `action`. False if it repeats, and has come to its end."""
        if action.name == "press" and not action.selector:
            self._press(action.key)
            return True
        answer = self._session.call(_PREPARE, action.name, action.selector, action.text)
        answer = answer or {"wait": "the page is being replaced"}
        if "wait" in answer or "fail" in answer:
            raise NotReady(answer.get("wait") or answer["fail"], is_final="fail" in answer)
        if "point" in answer:
            self._click(*answer["point"])
        elif "type" in answer:
            self._type(action.text)
        elif action.key:
            self._press(action.key)
        return "gone" not in answer

    def _click(self, x: float, y: float) -> None:
        self._session.send_input("dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        for kind in ("mousePressed", "mouseReleased"):
            event = {"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}
            self._session.send_input("dispatchMouseEvent", **event)

    def _type(self, text: str) -> None:
        """Replace the selection. No character is taken for a key, so a line end sends no form."""
        if not text:
            self._press("Delete")
            return
        # Some pages listen for keys and not for input.
        self._session.send_input("dispatchKeyEvent", type="rawKeyDown", key="Unidentified")
        self._session.send_input("insertText", text=text)
        self._session.send_input("dispatchKeyEvent", type="keyUp", key="Unidentified")

    def _press(self, key: str) -> None:
        is_plain = key.isascii() and key.isalnum()
        code, text = _KEYS.get(key) or (ord(key.upper()) if is_plain else 0, key)
        event = {"key": " " if key == "Space" else key, "windowsVirtualKeyCode": code}
        if key in _KEYS:
            event["code"] = key
        self._session.send_input("dispatchKeyEvent", type="keyDown", text=text, **event)
        self._session.send_input("dispatchKeyEvent", type="keyUp", **event)
