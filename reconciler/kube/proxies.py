"""HTTP_PROXY, HTTPS_PROXY and NO_PROXY, read as Go programs read them."""

import ipaddress
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(url: str) -> str | None:
    """Unlike Python's own rules, loopback is never proxied and NO_PROXY may list address ranges."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    settings = urllib.request.getproxies_environment()
    proxy = settings.get(parts.scheme)
    if not proxy or host == "localhost" or urllib.request.proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback:
            return None
        for entry in settings.get("no", "").split(","):
            with suppress(ValueError):
                if address in ipaddress.ip_network(entry.strip(), strict=False):
                    return None
    return proxy if "://" in proxy else f"http://{proxy}"
