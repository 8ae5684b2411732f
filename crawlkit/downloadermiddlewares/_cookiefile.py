"""Fill cookie jars from `COOKIES_FILE`."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from http.cookiejar import Cookie
from pathlib import Path
from typing import Any

from crawlkit.exceptions import SetupError
from crawlkit.http.cookies.netscape import parse_cookies_txt

logger = logging.getLogger(__name__)


class CookieFiles:
    """A job notes which files it has had, since the site may have renewed their cookies since."""

    prefix = "cookiefile "

    def __init__(self, setting: Any) -> None:
        self._unloaded: dict[str, tuple[Any, list[Cookie], bytes]] = {}
        self._unsaved: dict[str, bytes] = {}
        for key, name in (setting if isinstance(setting, Mapping) else {None: setting}).items():
            try:
                data = Path(name).expanduser().read_bytes()
                cookies = parse_cookies_txt(data)
            except (OSError, TypeError, ValueError) as error:
                raise SetupError(f"Cannot read the COOKIES_FILE {name}: {error}") from None
            if all(cookie.is_expired() for cookie in cookies):
                logger.warning("The COOKIES_FILE %s has no cookie that has not expired", name)
            self._unloaded[self.prefix + ascii(key)] = key, cookies, hashlib.sha256(data).digest()

    def load(self, jars: Any) -> None:
        for name, (key, cookies, digest) in self._unloaded.items():
            for cookie in cookies:
                jars[key].set_cookie(cookie)
            self._unsaved[name] = digest
        self._unloaded = {}

    def changes(self) -> dict[str, bytes]:
        changes, self._unsaved = self._unsaved, {}
        return changes

    def restore(self, values: dict[str, bytes]) -> None:
        for name, digest in values.items():
            if name in self._unloaded and self._unloaded[name][2] == digest:
                del self._unloaded[name]
