"""The user's proxy variables, in a form that HTTP libraries accept."""

from collections.abc import Mapping

NAMES = ("http_proxy", "https_proxy", "all_proxy")


def respelled(variables: Mapping[str, str]) -> dict[str, str]:
    """Those with GNOME's `socks://`, as `socks5://`. httpx refuses the former, even unused."""
    return {
        name: value.replace("socks", "socks5", 1)
        for name, value in variables.items()
        if name.lower() in NAMES and value.startswith("socks://")
    }
