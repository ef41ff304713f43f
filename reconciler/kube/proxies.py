"""HTTP_PROXY, HTTPS_PROXY and NO_PROXY, read as Go programs read them."""

import os
import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.*)\]|(?P<plain>[^:]*)):(?P<port>\d*)")


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for this URL. Raises ValueError if we cannot use it."""
    target = URL(url)
    variable, proxy = _setting(f"{target.scheme}_proxy")
    if not proxy or _is_direct(target):
        return None
    return checked_proxy(proxy if "://" in proxy else f"http://{proxy}", variable)


def checked_proxy(proxy: str, setting: str) -> str:
    """Return the proxy's URL if we can use it. Errors leave it out, since it may hold a password."""
    try:
        url = URL(proxy)
    except ValueError:
        url = URL()
    if url.scheme in ("socks5", "socks5h"):
        raise ValueError(
            f"{setting} names a {url.scheme} proxy, which is not supported; use an http or https proxy"
        )
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError(f"{setting} is not a valid http or https URL")
    return proxy


def _setting(name: str) -> tuple[str, str]:
    """A variable and its value. Unlike in Python's own rules, upper case wins."""
    variable = name.upper() if os.environ.get(name.upper()) else name
    return variable, os.environ.get(variable, "")


def _is_direct(target: URL) -> bool:
    host = target.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = _setting("no_proxy")[1].lower().split(",")
    return any(_covers(entry.strip(), host, target.port) for entry in entries)


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    if parts := _WITH_PORT.fullmatch(entry):
        if parts["port"] not in ("", str(port)):
            return False
        entry = parts["bracketed"] or parts["plain"]
    if not entry:
        return False
    if address := _address(host):
        with suppress(ValueError):
            return address in ip_network(entry, strict=False)
        return False
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
