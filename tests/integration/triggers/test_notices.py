"""Notices through each channel, and free text in answer."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from relay.base.errors import LimitExceeded, Refused
from tests.support.large_proofs import huge_proof, verified_as
from tests.support.prices import append, prices, run
from tests.support.things import write

FIX = "echo new > value.txt"
HIDDEN = """\
import unittest
class Hidden(unittest.TestCase):
    def test_only_hidden(self):
        self.fail("only_hidden")
"""


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.taken += [body] * (server.status == 200)
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.taken, server.status = [], 200
        server.url = f"json://127.0.0.1:{server.server_port}/s3cret-path"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_each_channel_hears_once_and_is_told_what_to_run(bench, hook, tmp_path, capsys):
    file = tmp_path / "notices.jsonl"
    bench.relay("notify", "add", "journal", "--file", file)
    bench.relay("notify", "add", "chat", "--url", hook.url, "--on", "attention")
    bench.relay("notify", "add", "log", "--console", "--on", "completed")
    assert "s3cret" not in bench.relay("notify", "list")
    objective = "Tell <!channel> and @everyone [this](http://127.0.0.1:9) \x1b[2J"
    bench.run(FIX, task=objective, accept=["It is new."], deliver="patch")
    asked = bench.state().attention
    bench.reply("accept")
    bench.work()

    waiting, ended = lines(file)
    assert (waiting["id"], waiting["next"]) == (asked.attention_id, list(asked.next_steps))
    assert objective in waiting["title"]
    assert ended["next"] == [f"relay {word} {bench.run_id}" for word in ("diff", "apply", "verify")]
    proven = bench.view()["result"]["proof"]["summary"]
    assert waiting["message"] == f"{proven}\n{asked.message}"
    assert ended["message"].startswith(f"{proven}\nAccepted by ")
    [sent] = hook.taken
    assert f"relay human reply {asked.attention_id} --text accept" in sent["message"]
    assert [live for live in ("<!", "@everyone", "](", "\x1b") if live in sent["title"]] == []
    console = capsys.readouterr().err
    assert f"{bench.run_id} completed: Tell" in console
    assert "\x1b" not in console


def test_a_notice_is_enough_to_act_on_and_quotes_no_hidden_test(bench, hook, tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_PUBLIC_URL", "https://relay.example/team/")
    monkeypatch.setenv("RELAY_WATCH_TOKEN", "the-watch-token")
    file = tmp_path / "notices.jsonl"
    bench.relay("notify", "add", "journal", "--file", file, "--person", bench.client.person)
    bench.relay("notify", "add", "chat", "--url", hook.url, "--project", "project")
    bench.relay("notify", "add", "elsewhere", "--url", hook.url, "--project", "another")
    write(prices(bench).project, {"test_hidden.py": HIDDEN})
    work = append("def doubled(cents):\n    raise ValueError('no sum')", "prices.py")
    run(bench, work, hidden=["test_hidden.py"], budget={"attempts": 1})

    [line], [sent] = lines(file), hook.taken
    link = f"https://relay.example/team/ui/workflows/{bench.run_id}"
    assert (line["project"], line["person"]) == ("project", bench.client.person)
    assert (line["files"], line["link"]) == (["prices.py"], link)
    assert sent["message"].startswith(f"project, {bench.client.person}\nOpen: {link}\n")
    assert re.search(r"\nFails: \S*doubl\S*: .*no sum", sent["message"])
    assert "\nFiles: prices.py\n" in sent["message"]
    assert not re.search("only_hidden|test_hidden|watch-token", json.dumps([line, sent]))


def test_a_notice_of_a_branch_says_what_the_inbox_says_to_merge_it(bench, tmp_path):
    bench.relay("notify", "add", "journal", "--file", file := tmp_path / "notices.jsonl")
    bench.run(FIX, deliver="branch", grant=["git_commit"])
    merge = f"git -C {bench.project} merge {bench.state().delivered.commit[:12]}"
    assert lines(file)[0]["next"][1] == bench.client.inbox().ready.entries[0].commands[0] == merge


def test_a_long_sentence_is_said_once_and_leaves_room_for_the_rest(bench, tmp_path):
    file = tmp_path / "notices.jsonl"
    bench.relay("notify", "add", "journal", "--file", file)
    bench.submit()
    bench.work("attempt")
    bench.engine.report(bench.claim(), verified_as(huge_proof()))
    bench.work()
    [message] = [line["message"] for line in lines(file)]
    assert (message.startswith("Altered: "), message.count("Altered: ")) == (True, 1)
    assert "…\n- altered 0 x" in message
    assert len(message) == 1501


def test_a_broken_channel_is_retried_and_has_one_attention(bench, hook, tmp_path):
    file, hook.status = tmp_path / "notices.jsonl", 500
    bench.relay("notify", "add", "chat", "--url", hook.url, "--on", "completed")
    bench.relay("notify", "add", "journal", "--file", file, "--on", "attention")
    ended = [bench.run(FIX, deliver="patch")["workflow"]["run_id"] for _ in range(2)]
    for _ in range(5):
        bench.hurry()
    [attention] = bench.client.status(1)["attention"]
    assert "relay notify test chat" in attention["message"]
    assert [line["id"] for line in lines(file)] == [attention["attention_id"]]
    hook.status = 200
    bench.hurry()
    assert sorted(sent["title"].split()[0] for sent in hook.taken) == sorted(ended)
    assert (bench.client.status(1)["attention"], bench.hurry()) == ([], 0)


def test_a_notice_is_dropped_once_answered_or_after_its_last_try(bench, hook):
    hook.status = 500
    bench.relay("notify", "add", "chat", "--url", hook.url)
    bench.run(FIX, accept=["It is new."])
    bench.reply("reject")
    while bench.hurry():
        pass
    outcomes = dict(bench.sql("SELECT id, state->>'outcome' FROM errands"))
    assert "answered" in outcomes[f"notice:chat:ATT-{bench.run_id[2:]}-1"]
    assert "Not sent" in outcomes[f"notice:chat:{bench.run_id}"]
    assert bench.client.status(1)["open_attention"] == 1
    bench.relay("notify", "remove", "chat")
    assert bench.client.status(1)["open_attention"] == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--url", "nonsense"], "Apprise can use"),
        (["--url-env", "UNSET"], "UNSET is not set"),
        (["--file", "/no/such/folder/x"], "does not exist"),
        (["--console", "--url", "json://127.0.0.1"], "Give one of"),
    ],
)
def test_a_channel_that_cannot_work_is_refused(bench, flags, words):
    assert words in bench.relay("notify", "add", "chat", *flags, ok=False)


def test_only_an_operators_plain_yes_grants_and_only_once(bench):
    run_id = bench.submit(command=FIX, needs=["network", "publish"])
    for text, trusted in [("yes", False), ("yes, but not prod", True), ("continue", True)]:
        with pytest.raises(Refused, match="relay approval grant"):
            bench.client.signal(run_id, text, trusted=trusted)
    with pytest.raises(LimitExceeded):
        bench.client.signal(run_id, "yes " * 2000)
    for _ in range(2):
        assert "approval.granted" in bench.relay("signal", run_id, "Yes", "--idempotency-key", "k")
    assert bench.state().granted == {"network"}
    bench.relay("signal", run_id, "no, too risky", "--untrusted")
    assert bench.state().status == "FAILED"


def test_no_stranger_resumes_what_an_operator_paused(bench):
    run_id = bench.submit(command=FIX)
    bench.client.pause(run_id)
    bench.client.signal(run_id, "the PR was updated", trusted=False)
    with pytest.raises(Refused, match="relay workflow resume"):
        bench.client.signal(run_id, "continue", trusted=False)
    assert bench.work()["workflow"]["state"] == "PAUSED"
    bench.client.signal(run_id, "continue")
    assert bench.work()["workflow"]["state"] == "COMPLETED"


def test_news_wakes_only_a_workflow_that_waits_for_it(bench):
    run_id = bench.submit(command=FIX, accept=["It is new."])
    bench.decide("WAIT")
    bench.client.signal(run_id, "CI failed on main", trusted=False)
    assert bench.state().news == "CI failed on main"
    asked = bench.work()["attention"]
    bench.client.signal(run_id, "the PR was updated", trusted=False)
    with pytest.raises(Refused, match="only a pause"):
        bench.client.signal(run_id, "continue", trusted=False)
    with pytest.raises(Refused, match="no approval"):
        bench.client.signal(run_id, "yes")
    assert bench.work()["attention"] == asked
