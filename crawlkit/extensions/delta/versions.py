"""Tell one state of an item from another."""

from __future__ import annotations

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from crawlkit.extensions.delta.store import Version
from crawlkit.frontier.items import ItemContent
from crawlkit.itemfields import fields_of, is_filled, is_record
from crawlkit.utils.serialize import ScrapyJSONEncoder

_encoder = ScrapyJSONEncoder()


class Versions:
    def __init__(self, key_fields: Sequence[str]) -> None:
        self._key_fields = key_fields
        self._content = ItemContent(trusted=True)

    def of(self, item: Any) -> Version:
        key = self._key(item)
        filled = json.dumps(
            [str(name) for name, each in fields_of(item).items() if is_filled(each)]
        )
        return Version(_digest([key, self._content.fields(item)]), key, filled)

    def digest_before(self, pipelines: list[str], item: Any) -> bytes:
        return _digest([pipelines, self._key(item), self._content.fields(item)])

    def _key(self, item: Any) -> str | None:
        fields = fields_of(item)
        key = {name: fields.get(name) for name in self._key_fields}
        if all(value is None or value == "" for value in key.values()):
            return None
        return json.dumps(_plain(key), sort_keys=True)


def exact_digest(item: Any) -> bytes:
    return _digest(item)


def _digest(value: Any) -> bytes:
    return sha256(json.dumps(_plain(value), sort_keys=True).encode()).digest()[:16]


def _plain(value: Any) -> Any:
    """`value` in JSON's types, the same in every process."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if is_record(value):
        return {str(name): _plain(each) for name, each in fields_of(value).items()}
    try:
        return _plain(_encoder.default(value))
    except (TypeError, ValueError):
        return repr(value)
