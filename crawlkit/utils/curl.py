"""Read a curl command."""

from crawlkit.http.curl import curl_to_request_kwargs

__all__ = ["curl_to_request_kwargs"]
