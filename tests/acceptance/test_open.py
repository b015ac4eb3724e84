"""`relay open` on a real stack, with a script in place of the browser."""

import json
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.things import write

BROWSER = f"""#!{sys.executable}
import html, json, pathlib, re, sys, urllib.parse, urllib.request
file = pathlib.Path(urllib.request.url2pathname(urllib.parse.urlsplit(sys.argv[1]).path))
link = html.unescape(re.search('url=(.*?)"', file.read_text())[1])
page, code = link.split("#code=")
body, headers = json.dumps({{"code": code}}).encode(), {{"Content-Type": "application/json"}}
sign_in = urllib.request.Request(urllib.parse.urljoin(page, "/actions/sign-in"), body, headers)
seen = {{"argv": sys.argv, "mode": file.stat().st_mode & 0o777, "page": page, "code": code}}
answer = json.load(urllib.request.urlopen(sign_in))
pathlib.Path(sys.argv[0]).with_suffix(".json").write_text(json.dumps(seen | answer))
"""


def session(url, token):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        headers = {"Content-Type": "application/json", "Relay-Token": token}
        connection.request("POST", "/actions/session", "{}", headers)
        return connection.getresponse().status


def test_invariant_19_no_argument_or_file_holds_the_token_and_it_ends_with_the_stack(
    new_machine, project, tmp_path
):
    machine, browser = new_machine(RELAY_WATCH_PORT="0"), tmp_path / "browser"
    write(tmp_path, {"browser": BROWSER})
    browser.chmod(0o755)
    run_id = machine.json("run", "Look", "--command", "true", "--check", "true", cwd=project)[
        "workflow"
    ]["run_id"]
    shown = machine.relay("open", run_id, env={"BROWSER": str(browser), "RELAY_USER": "colleague"})
    seen = json.loads(browser.with_suffix(".json").read_text())
    assert shown.stdout == f"Opened {seen['page']} as colleague.\n"
    assert seen["page"] == f"{machine.json('status')['dashboard']}ui/workflows/{run_id}"
    assert (seen["person"], seen["mode"]) == ("colleague", 0o600)
    assert list(machine.user_home.glob("relay-open-*")) == []
    logs = [file.read_text() for file in machine.home.glob("stack/logs/*")]
    for secret in (seen["code"], seen["token"]):
        assert secret not in "".join([*seen["argv"], shown.stderr, *logs])
    assert session(seen["page"], seen["token"]) == 200

    assert "--print" in machine.relay("open", env={"BROWSER": "false"}, code=1).stderr
    assert len(machine.json("token", "list")["tokens"]) == 1
    printed = machine.relay("open", "--print", "--url", "http://relay.example:8787")
    assert printed.stdout.startswith("http://relay.example:8787/#code=")
    assert "plain HTTP" in printed.stderr

    machine.relay("down")
    assert session(machine.json("up")["dashboard"], seen["token"]) == 403
