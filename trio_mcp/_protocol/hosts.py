"""Which hosts are this machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """`host` is a name or an address, with or without the brackets of IPv6."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
