"""The built-in contracts."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

from itemadapter import ItemAdapter, is_item

from crawlkit import Request
from crawlkit.contracts import Contract
from crawlkit.exceptions import ContractFail


class _ArgumentContract(Contract):
    """Sets the request's argument of the same name to the rest of the line."""

    def read(self, text: str) -> Any:
        return text

    def adjust_request_args(self, args: dict[str, Any]) -> dict[str, Any]:
        return {**args, self.name: self.read(" ".join(self.args))}


class _JsonContract(_ArgumentContract):
    def read(self, text: str) -> Any:
        return json.loads(text)


class _EntryContract(Contract):
    """Adds a name and a value to one of the request's dicts."""

    argument: str

    def adjust_request_args(self, args: dict[str, Any]) -> dict[str, Any]:
        if not self.args:
            raise ValueError(f"Write @{self.name} NAME VALUE")
        name, *value = self.args
        return {**args, self.argument: {**(args.get(self.argument) or {}), name: " ".join(value)}}


class UrlContract(_ArgumentContract):
    """`@url URL`: the page to check against. A callback without one is not checked."""

    name = "url"


class MethodContract(_ArgumentContract):
    """`@method POST`"""

    name = "method"


class BodyContract(_ArgumentContract):
    """`@body TEXT`"""

    name = "body"


class CallbackKeywordArgumentsContract(_JsonContract):
    """`@cb_kwargs {"page": 1}`"""

    name = "cb_kwargs"


class MetadataContract(_JsonContract):
    """`@meta {"depth": 1}`"""

    name = "meta"


class HeaderContract(_EntryContract):
    """`@header NAME VALUE`"""

    name = "header"
    argument = "headers"


class CookieContract(_EntryContract):
    """`@cookie NAME VALUE`"""

    name = "cookie"
    argument = "cookies"


class ReturnsContract(Contract):
    """`@returns items|requests [MIN [MAX]]`: by default, at least one."""

    name = "returns"

    def __init__(self, method: Callable[..., Any], *args: Any) -> None:
        super().__init__(method, *args)
        if not 1 <= len(args) <= 3 or args[0].removesuffix("s") not in ("item", "request"):
            raise ValueError("Incorrect arguments: write @returns items|requests [MIN [MAX]]")
        self.obj_name, *bounds = args
        self.min_bound = int(bounds[0]) if bounds else 1
        self.max_bound = int(bounds[1]) if bounds[1:] else math.inf

    def post_process(self, output: list[Any]) -> None:
        wants_items = self.obj_name.startswith("item")
        count = sum(is_item(one) if wants_items else isinstance(one, Request) for one in output)
        if not self.min_bound <= count <= self.max_bound:
            expected = "..".join(map(str, sorted({self.min_bound, self.max_bound})))
            raise ContractFail(f"Returned {count} {self.obj_name}, expected {expected}")


class ScrapesContract(Contract):
    """`@scrapes FIELD...`: every item has these fields."""

    name = "scrapes"

    def post_process(self, output: list[Any]) -> None:
        for item in map(ItemAdapter, filter(is_item, output)):
            if missing := [field for field in self.args if field not in item]:
                raise ContractFail(f"Missing fields: {', '.join(missing)}")
