"""What feeds, media pipelines and `s3:` requests need of boto3."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from crawlkit.utils.misc import require

if TYPE_CHECKING:
    from crawlkit.http import Request
    from crawlkit.settings import BaseSettings

_SETTINGS = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "region_name": "AWS_REGION_NAME",
    "use_ssl": "AWS_USE_SSL",
    "verify": "AWS_VERIFY",
    "max_pool_connections": "AWS_MAX_POOL_CONNECTIONS",
}
# On the command line a switch arrives as text, which boto3 would take for true, or for a path.
_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


def is_botocore_available() -> bool:
    return find_spec("botocore") is not None


def s3_client(settings: BaseSettings | None = None, **options: Any) -> Any:
    """An S3 client. Options are those of `boto3.client`, and fall back to the AWS_* settings."""
    boto3 = require("boto3", "S3 storage")
    chosen = {name: settings[key] for name, key in _SETTINGS.items()} if settings else {}
    chosen.update((name, value) for name, value in options.items() if value is not None)
    chosen = {name: value for name, value in chosen.items() if value not in (None, "")}
    for name in chosen.keys() & {"use_ssl", "verify"}:
        chosen[name] = _SWITCHES.get(str(chosen[name]).lower(), chosen[name])
    if size := chosen.pop("max_pool_connections", None):
        config = require("botocore.config", "S3 storage").Config
        chosen["config"] = config(max_pool_connections=int(size))
    # The default session is shared by the process and is not safe across threads.
    return boto3.Session().client("s3", **chosen)


def is_off(switch: object) -> bool:
    """Whether AWS_USE_SSL or AWS_VERIFY is set to false, rather than unset, true or a path."""
    return _SWITCHES.get(str(switch).lower()) is False


def sign(request: Request, keys: tuple[str, str, str | None], region: str) -> None:
    """Add S3's signature, version 4, to the headers. `keys` are the id, secret and token."""
    auth, awsrequest, credentials = (
        require(f"botocore.{name}", "An s3:// request with keys")
        for name in ("auth", "awsrequest", "credentials")
    )
    # The other headers are left out, since a proxy may change them.
    covered = {
        name: str(value)
        for name, value in request.headers.to_unicode_dict().items()
        if name.lower().startswith(("x-amz-", "content-md5", "content-type"))
    }
    draft = awsrequest.AWSRequest(request.method, request.url, covered, request.body)
    auth.S3SigV4Auth(credentials.Credentials(*keys), "s3", region).add_auth(draft)
    for name, value in draft.headers.items():
        request.headers[name] = value
