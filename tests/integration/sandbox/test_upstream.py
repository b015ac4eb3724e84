"""Tunnels go through the user's own proxy. test_logins.py has one that speaks HTTP."""

import socket

import pytest

from relay.sandbox import forwarding, upstream


def socks_server(heard, code):
    def serve(connection):
        for answer in (b"\5\2", b"\1\0", b"\5%c\0\1\0\0\0\0\0\0" % code, b"pong"):
            heard.append(connection.recv(1024))
            connection.sendall(answer)

    return forwarding.on_loopback(serve)


def test_a_socks_proxy_gets_its_password_and_the_hosts_name(monkeypatch):
    with socks_server(heard := [], code=0) as port:
        monkeypatch.setenv("ALL_PROXY", f"socks5://me:p%40ss@127.0.0.1:{port}")
        with upstream.connect("localhost", 9) as outside:
            outside.sendall(b"ping")
            assert outside.recv(4) == b"pong"
    assert heard[1:] == [b"\1\2me\4p@ss", b"\5\1\0\3\tlocalhost\0\t", b"ping"]


def test_a_proxy_that_fails_is_named_and_never_gone_around(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as target, socks_server([], code=2) as port:
        for scheme, said in {"socks5": "NOT_ALLOWED", "https": "not https://"}.items():
            monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:secret@127.0.0.1:{port}")
            with pytest.raises(OSError, match=f"your proxy failed.*{said}"):
                upstream.connect(*target.getsockname())
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        upstream.connect(*target.getsockname()).close()
