"""`setup` behind a company's proxy, with an index that needs a password and a private authority."""

import base64
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from relay.sandbox import proxy
from tests.support.things import write

PASSWORD = "index-password-1"
SETUP = """setup = ['curl -sSf --noproxy "" "$PIP_INDEX_URL" > fetched']"""


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        login = "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
        self.send_response(200 if self.headers["authorization"] == login else 401)
        self.send_header("content-length", "7")
        self.end_headers()
        self.wfile.write(b"package")

    def log_message(self, *args):
        pass


@pytest.fixture
def index(machine):
    """The host of an index whose certificate, and its key, lie in the user's home."""
    folder = write(machine.user_home, {"certificates/notes": ""}) / "certificates"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out ca.pem"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "ca.pem", folder / "key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"localhost:{server.server_port}"
        server.shutdown()


def test_a_running_stack_gives_setup_the_proxy_index_and_authority_of_a_later_command(
    machine, project, index
):
    write(project, {"relay.toml": SETUP})
    check = (
        'grep -x package fetched && test -z "$PIP_INDEX_URL$HTTPS_PROXY" '
        '&& test "$(ls "$SSL_CERT_DIR")" = ca.pem'
    )
    with proxy.serving([index]) as (_, pointers):
        variables = {
            "HTTPS_PROXY": pointers["HTTPS_PROXY"],
            "PIP_INDEX_URL": f"https://ada:{PASSWORD}@{index}/simple/",
            "CURL_CA_BUNDLE": str(machine.user_home / "certificates/ca.pem"),
            "SSL_CERT_DIR": str(machine.user_home / "certificates"),
        }
        run = ("run", "Look", "--executor", "command", "--check", check)
        assert machine.json(*run, cwd=project, env=variables)["workflow"]["state"] == "COMPLETED"
