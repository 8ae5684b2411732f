"""Which hosts and paths a cookie reaches (RFC 6265, section 5.1)."""

from __future__ import annotations

import contextlib
from functools import cache, lru_cache
from http.cookiejar import Cookie
from typing import Any


@cache
def _suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    # Encoding every rule would take most of the loading time, so names are decoded instead.
    return PublicSuffixList(accept_encoded_idn=False)


@lru_cache(maxsize=4096)
def is_public_suffix(domain: str) -> bool:
    """Say whether unrelated parties own the names under `domain`, as under co.uk."""
    with contextlib.suppress(UnicodeError):
        domain = domain.encode("ascii").decode("idna")
    return _suffix_list().privatesuffix(domain) is None  # Nobody owns a name with an empty label.


@lru_cache(maxsize=4096)
def parent_domains(host: str) -> tuple[str, ...]:
    """The domains above `host`, nearest first. An IP address has none."""
    labels = host.split(".")
    if ":" in host or labels[-1].isdigit():
        return ()
    return tuple(".".join(labels[start:]) for start in range(1, len(labels)))


def potential_domain_matches(domain: str) -> list[str]:
    """The domains, with and without a leading dot, whose cookies might reach the host `domain`."""
    names = [domain, *parent_domains(domain)[:-1]]
    return names + [f".{name}" for name in names]


def domain_covers(domain: str, host: str) -> bool:
    """Say whether `host` may set cookies of `domain`."""
    domain = domain.removeprefix(".")
    return domain == host or (domain in parent_domains(host) and not is_public_suffix(domain))


def scope_of(cookie: Cookie) -> str:
    """The domain of `cookie`, with a leading dot unless it is for that host alone."""
    return f".{cookie.domain.removeprefix('.')}" if cookie.domain_specified else cookie.domain


def reaches(scope: str, host: str) -> bool:
    """Say whether a cookie with this `scope_of` is sent to `host`."""
    return scope == host or (scope.startswith(".") and domain_covers(scope, host))


def path_covers(cookie_path: str, path: str) -> bool:
    return path.startswith(cookie_path) and (
        cookie_path.endswith("/") or path[len(cookie_path) : len(cookie_path) + 1] in ("", "/")
    )


def default_path(path: str) -> str:
    return path.rpartition("/")[0] or "/"
