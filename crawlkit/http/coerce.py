"""Tell text from bytes, and one value from many."""

from __future__ import annotations


def to_bytes(text: str | bytes, encoding: str | None = None, errors: str = "strict") -> bytes:
    """Encode a string, as UTF-8 by default. Bytes pass through."""
    if isinstance(text, str):
        return text.encode(encoding or "utf-8", errors)
    if isinstance(text, bytes):
        return text
    raise TypeError(f"to_bytes must receive a str or bytes object, got {type(text).__name__}")


def to_unicode(text: str | bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """Decode bytes, as UTF-8 by default. A string passes through."""
    if isinstance(text, bytes):
        return text.decode(encoding or "utf-8", errors)
    if isinstance(text, str):
        return text
    raise TypeError(f"to_unicode must receive a bytes or str object, got {type(text).__name__}")


def is_listlike(x: object) -> bool:
    """Whether `x` is an iterable other than a string or bytes."""
    return not isinstance(x, str | bytes) and hasattr(x, "__iter__")


# NUL is missing because UTF-16 text is full of it.
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\t\n\r"))


def binary_is_text(data: bytes) -> bool:
    """Whether `data` is free of the control characters that text does not hold."""
    if not isinstance(data, bytes):
        raise TypeError(f"data must be bytes, got '{type(data).__name__}'")
    return len(data.translate(None, _CONTROL_BYTES)) == len(data)
