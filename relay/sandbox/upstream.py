"""Connects to an outside host, through the user's own proxy if the environment names one."""

import base64
import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from socksio import ProtocolError, socks5

CONNECT_SECONDS = 30


def connect(host: str, port: int) -> socket.socket:
    """Follows HTTPS_PROXY, ALL_PROXY and NO_PROXY. Raises OSError."""
    proxies = getproxies()
    if (url := proxies.get("https") or proxies.get("all")) and not proxy_bypass(f"{host}:{port}"):
        try:
            outside = _through(urlsplit(url if "://" in url else f"http://{url}"), host, port)
        except (OSError, HTTPException, ProtocolError, ValueError) as error:
            raise OSError(f"your proxy failed: {error}") from None
    else:
        outside = socket.create_connection((host, port), CONNECT_SECONDS)
    outside.settimeout(None)
    return outside


def _through(proxy: SplitResult, host: str, port: int) -> socket.socket:
    user, password = (unquote(part or "").encode() for part in (proxy.username, proxy.password))
    if proxy.scheme in ("socks5", "socks5h"):
        with socket.create_connection((proxy.hostname, proxy.port or 1080), CONNECT_SECONDS) as to:
            _ask_socks(to, host, port, user, password)
            return to.dup()
    if proxy.scheme != "http":
        raise OSError(f"Relay tunnels through http:// and socks5://, but not {proxy.scheme}://")
    basic = f"Basic {base64.b64encode(user + b':' + password).decode()}"
    with closing(HTTPConnection(proxy.hostname or "", proxy.port, CONNECT_SECONDS)) as client:
        headers = {"Host": f"{host}:{port}", **({"Proxy-Authorization": basic} if user else {})}
        client.set_tunnel(host, port, headers)
        client.connect()
        return client.sock.dup()


def _ask_socks(to: socket.socket, host: str, port: int, user: bytes, password: bytes) -> None:
    state, methods = socks5.SOCKS5Connection(), socks5.SOCKS5AuthMethod

    def exchange(request: object) -> object:
        state.send(request)
        to.sendall(state.data_to_send())
        return state.receive_data(to.recv(1024))

    method = methods.USERNAME_PASSWORD if user else methods.NO_AUTH_REQUIRED
    exchange(socks5.SOCKS5AuthMethodsRequest([method]))
    if user:
        exchange(socks5.SOCKS5UsernamePasswordRequest(user, password))
    match exchange(
        socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port))
    ):
        case socks5.SOCKS5Reply(reply_code=code) if code != socks5.SOCKS5ReplyCode.SUCCEEDED:
            raise OSError(code.name)
