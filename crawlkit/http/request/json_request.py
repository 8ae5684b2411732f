"""A request with a JSON body."""

from __future__ import annotations

import json
import warnings
from typing import Any

from crawlkit.http.request import Request


class JsonRequest(Request):
    """Sends `data` as JSON, by POST unless `method` is given, and asks for JSON back."""

    attributes: tuple[str, ...] = (*Request.attributes, "dumps_kwargs")

    def __init__(
        self, *args: Any, dumps_kwargs: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        # Sorted keys give equal data equal fingerprints.
        self._dumps_kwargs = {"sort_keys": True, **(dumps_kwargs or {})}
        method_is_positional = len(args) > 2
        if self._move_data_to_body(kwargs) and not method_is_positional:
            kwargs.setdefault("method", "POST")
        super().__init__(*args, **kwargs)
        self.headers.setdefault("Content-Type", "application/json")
        self.headers.setdefault("Accept", "application/json, text/javascript, */*; q=0.01")

    @property
    def dumps_kwargs(self) -> dict[str, Any]:
        """The arguments for `json.dumps`."""
        return self._dumps_kwargs

    def replace(self, *args: Any, **kwargs: Any) -> Request:
        self._move_data_to_body(kwargs)
        return super().replace(*args, **kwargs)

    def _move_data_to_body(self, arguments: dict[str, Any]) -> bool:
        data = arguments.pop("data", None)
        if data is None:
            return False
        if arguments.get("body") is not None:
            warnings.warn("Both body and data passed. data will be ignored", stacklevel=3)
            return False
        arguments["body"] = self._dumps(data)
        return True

    def _dumps(self, data: Any) -> str:
        return json.dumps(data, **self._dumps_kwargs)
