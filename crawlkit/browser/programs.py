"""Find the browser and its driver, and choose their command lines. Nothing is downloaded."""

from __future__ import annotations

import os
import shlex
import shutil
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from crawlkit.exceptions import SetupError
from crawlkit.utils.misc import require

if TYPE_CHECKING:
    from crawlkit.settings import BaseSettings

_BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_UNWANTED_FEATURES = (
    # These change the tab's page with no request for it, or with one for another URL.
    *("BackForwardCache", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "Prerender2"),
    # These start processes for each new window, which doubles the cost of a page.
    *("SpareRendererForSitePerProcess", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup"),
)
_ARGUMENTS = (
    "--headless",
    "--window-size=1280,1024",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    # What the crawl does not download for the browser goes nowhere, even to a literal address.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    f"--disable-features={','.join(_UNWANTED_FEATURES)}",
)
#: The usual id of the user nobody, for a system that does not list one.
_NOBODY = 65534


class Programs(NamedTuple):
    browser: str
    driver: str
    arguments: list[str]
    #: The ids of the user and group to run them as, if not the crawl's own.
    owner: tuple[int, int] | None = None


def find_programs(settings: BaseSettings) -> Programs:
    """Raise SetupError, saying what to install, if a part is missing."""
    if os.name != "posix":
        raise SetupError("meta['browser'] works on Linux and macOS only")
    if find_spec("selenium") is None:  # Importing it here would hold the reactor up.
        require("selenium", "meta['browser']")
    extra = settings["BROWSER_ARGUMENTS"]
    if isinstance(extra, str) and extra.startswith("-"):  # An argument may hold commas of its own.
        extra = shlex.split(extra)
    else:
        extra = settings.getlist("BROWSER_ARGUMENTS")
    return Programs(
        _find(settings, "BROWSER_PATH", "Chromium", _BROWSERS),
        _find(settings, "BROWSER_DRIVER_PATH", "ChromeDriver", ("chromedriver",)),
        [*_ARGUMENTS, *extra],
    )


def ways_to_start(programs: Programs) -> list[tuple[Programs, str | None]]:
    """The safest first, each with how it falls short. Chromium has no sandbox for root."""
    if os.geteuid() != 0:
        return [(programs, None)]
    import pwd

    try:
        nobody = pwd.getpwnam("nobody")
        owner = nobody.pw_uid, nobody.pw_gid
    except KeyError:
        owner = _NOBODY, _NOBODY
    bare = programs._replace(arguments=["--no-sandbox", *programs.arguments])
    return [
        (programs._replace(owner=owner), None),
        (bare._replace(owner=owner), "without its sandbox, which this system does not allow"),
        (bare, "as root and without its sandbox, since it did not start as the user nobody"),
    ]


def _find(settings: BaseSettings, setting: str, title: str, names: tuple[str, ...]) -> str:
    chosen = settings[setting]
    for name in [os.path.expanduser(chosen)] if chosen else names:
        if path := shutil.which(name):
            return os.path.abspath(path)
    problem = f"{setting} is {str(chosen)!r}, which is no program" if chosen else "none is on PATH"
    raise SetupError(
        f"meta['browser'] needs {title}, and {problem}. Install it (on Debian: apt install "
        f"chromium chromium-driver), or set {setting} to where it is."
    )
