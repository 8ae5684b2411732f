"""What can be told of a host without asking DNS."""

from __future__ import annotations

import socket
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from crawlkit.http.memo import memoize

_NAT64 = IPv6Network("64:ff9b::/96")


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


@memoize
def is_public(address: str) -> bool:
    """Whether `address` is on the open internet, even when it is IPv4 dressed as IPv6."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        translated = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    site_local = isinstance(ip, IPv6Address) and ip.is_site_local
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or site_local)
