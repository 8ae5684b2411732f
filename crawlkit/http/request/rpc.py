"""A request that calls an XML-RPC method."""

from __future__ import annotations

from typing import Any

from crawlkit.http.request import Request

_CALL_OPTIONS = ("params", "methodname", "methodresponse", "allow_none")


class XmlRpcRequest(Request):
    """Posts the body that `xmlrpc.client.dumps` makes of `params`, `methodname` and the rest."""

    def __init__(self, *args: Any, encoding: str | None = None, **kwargs: Any) -> None:
        call = {name: kwargs.pop(name) for name in _CALL_OPTIONS if name in kwargs}
        if "params" in call and "body" not in kwargs:
            from xmlrpc.client import dumps

            kwargs["body"] = dumps(**call, encoding=encoding)
        # Calls have effects, so two equal ones are not duplicates.
        kwargs = {"method": "POST", "dont_filter": True, "encoding": encoding or "utf-8", **kwargs}
        super().__init__(*args, **kwargs)
        self.headers.setdefault("Content-Type", "text/xml")
