"""What can be told of a host without asking DNS."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from ipaddress import IPv6Address
from typing import NamedTuple

from crawlkit.http.memo import memoize
from crawlkit.http.urls import safe_url, split_url

#: Given a host and its addresses, returns those that may be dialled, or raises if none may.
AddressFilter = Callable[[str, Sequence[str]], Sequence[str]]


@memoize
def fixed_addresses(host: str) -> tuple[str, ...]:
    """The addresses that `host` spells out or always means; none if it needs looking up."""
    name = host.removesuffix(".")
    if name == "localhost" or name.endswith(".localhost"):  # RFC 6761, section 6.3
        return ("127.0.0.1", "::1")
    try:
        if ":" in host:
            return (str(IPv6Address(host)),)
        # Like a browser, this takes 127.1, 0x7f.0.0.1 and 2130706433 too.
        return (socket.inet_ntoa(socket.inet_aton(name)),)
    except (OSError, ValueError):
        return ()


def normal_domain(domain: str) -> str:
    """Spell `domain` as hosts are spelt in requests: in lower case and ASCII."""
    domain = domain.strip().removeprefix("*.").strip(".[]").lower()
    if not domain.isascii():
        with suppress(ValueError):
            return split_url(safe_url(f"http://{domain}/", "utf-8")).host
    return domain


def in_domains(host: str, domains: Collection[str]) -> bool:
    """Say whether `host` is one of `domains`, or a subdomain of one."""
    host = host.rstrip(".")
    while host:
        if host in domains:
            return True
        host = host.partition(".")[2]
    return False


class Domains(NamedTuple):
    """A spider's `allowed_domains`, as every part of crawlkit reads them."""

    #: Each stands for itself and its subdomains.
    usable: set[str]
    #: Those that name one host outright, which `*.example.com` does not.
    hosts: set[str]
    #: Entries with a scheme, a port or a path. Taking their host would allow more than they say.
    unusable: list[str]


def parse_domains(entries: object) -> Domains:
    """Read `allowed_domains`: a collection, or the string that `-a allowed_domains=a,b` gives."""
    parsed = Domains(set(), set(), [])
    if isinstance(entries, str):
        entries = entries.split(",")
    # On a spider's class, it may be a property.
    for entry in map(str.strip, filter(None, entries if isinstance(entries, Iterable) else ())):
        if "/" in entry or re.fullmatch(r"(\[.*\]|[^:]*):\d+", entry):
            parsed.unusable.append(entry)
        elif domain := normal_domain(entry):
            parsed.usable.add(domain)
            if not entry.startswith(("*", ".")):
                parsed.hosts.add(domain)
    return parsed
