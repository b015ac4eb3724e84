"""Speaks `codex app-server`'s protocol, and misbehaves as its first argument says."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

SESSION = "11111111-1111-1111-1111-111111111111"
CLAIM = json.dumps({"status": "PASS", "summary": "Done.", "blockers": []})


def send(**message):
    print(json.dumps(message), flush=True)


def tell(method, **params):
    send(method=method, params={"threadId": SESSION, **params})


def complete(text=CLAIM):
    tell("item/completed", item={"type": "agentMessage", "text": text})
    tell("turn/completed", turn={"status": "completed", "error": None})


def turn(fault, prompt):
    if os.access(".", os.W_OK):
        Path("prompt.txt").write_text(prompt)
    sessions = Path(os.environ["CODEX_HOME"], "sessions/2026/01/01")
    sessions.mkdir(parents=True, exist_ok=True)
    file = sessions / f"rollout-2026-01-01T00-00-00-{SESSION}.jsonl"
    file.symlink_to("/etc/passwd") if fault == "links-session" else file.write_text("{}\n")
    if fault.startswith("reconnects"):
        for number in (1, 2):
            tell("error", error={"message": f"Reconnecting... {number}/5"}, willRetry=True)
    if fault in ("exits-silently", "reconnects-and-exits"):
        sys.exit(0)
    if fault == "goes-silent":
        time.sleep(1000)
    if fault == "babbles":
        sys.stdout.buffer.write(b"\xff\x00\x1b[2J not json\n[]\n7\n" + b"[" * 100_000 + b"\n")
        sys.stdout.buffer.write(b"x" * 20_000_000 + b"\n")
        send(method="item/completed", params={"item": 5})
        send(method=["item/completed"], params=None)
        send(method="turn/completed", params={"threadId": "another", "turn": {"status": "failed"}})
        tell("item/completed", item={"type": "agentMessage", "text": "\ud800 \u2028 \0"})
    if fault == "is-blind":
        error = "bwrap: No permissions to create a new namespace"
        tell(
            "item/completed",
            item={"type": "commandExecution", "exitCode": 1, "aggregatedOutput": error},
        )
        complete('{"verdict": "approve", "summary": "Fine.", "findings": [], "openQuestions": []}')
    if fault == "reports-access":
        complete(f"read: {os.access('pay.py', os.R_OK)}, write: {os.access('pay.py', os.W_OK)}")
    if fault == "asks":
        send(id="q", method="item/commandExecution/requestApproval", params={"command": "curl x"})
        Path("answer.json").write_text(sys.stdin.readline())
    if fault.startswith("is-steered"):
        tell("item/completed", item={"type": "agentMessage", "text": CLAIM})
        content = json.loads(sys.stdin.readline())["params"]["input"]
        tell("item/completed", item={"type": "userMessage", "content": content})
        if fault == "is-steered-too-late":
            tell("turn/completed", turn={"status": "completed", "error": None})
            return
        tell("item/started", item={"type": "agentMessage", "text": ""})
    complete("All done!" if fault == "answers-in-prose" else CLAIM)
    if fault == "lingers":
        subprocess.Popen(["sleep", prompt], start_new_session=True)
        time.sleep(1000)


def main(fault):
    if fault == "talks-first":
        print("x" * 1_000_000, flush=True)
        print("y" * 1_000_000, file=sys.stderr, flush=True)
    while line := sys.stdin.readline():
        request = json.loads(line)
        method = request["method"]
        if method == "thread/resume" and fault == "forgets":
            send(id=request["id"], error={"code": -32600, "message": "no rollout found"})
        elif method.startswith("thread/"):
            other = method == "thread/resume" and fault == "resumes-another"
            send(id=request["id"], result={"thread": {"id": "2222" if other else SESSION}})
        elif method == "command/exec":
            send(
                id=request["id"], result={"exitCode": int(fault == "has-no-sandbox"), "stderr": ""}
            )
        elif method == "turn/start":
            send(id=request["id"], result={"turn": {"id": "1"}})
        elif "id" in request:
            send(id=request["id"], result={})
        if method == "turn/start":
            turn(fault, request["params"]["input"][0]["text"])


if __name__ == "__main__":
    print("codex-cli 0.0.0") if "--version" in sys.argv else main(sys.argv[1])
