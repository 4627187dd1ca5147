"""The way out of a network that demands a proxy."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def proxy_for(url: URL) -> str | None:
    """HTTPS_PROXY, less NO_PROXY. Plain HTTP always goes direct, for a proxy could read the passages in it."""
    if url.scheme != "https" or url.host in LOOPBACK_HOSTS or proxy_bypass(url.host or ""):
        return None
    return getproxies().get("https")
