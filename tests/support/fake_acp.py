"""An ACP agent that follows a script, given as JSON in its first argument.

The script maps a method to the steps for each of its calls in turn; the last ones repeat. A step is
{"say": text}, {"update": ...}, {"request": method, "params": ...}, {"awaits": method},
{"sh": command}, {"exit": code}, or an answer other than the usual: {"result": ...}, {"error": ...}.
Every message that it gets is added to `received.jsonl`.
"""

import json
import subprocess
import sys

SESSION = {"sessionId": "fake/1"}
RESULTS = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}},
    "session/new": SESSION,
    "session/prompt": {"stopReason": "end_turn"},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline() or sys.exit(0)
    with open("received.jsonl", "a") as log:
        log.write(line)
    return json.loads(line)


def answer(method, steps):
    for step in steps:
        match step:
            case {"say": text}:
                content = {"type": "text", "text": text}
                update = {"sessionUpdate": "agent_message_chunk", "content": content}
                send(method="session/update", params={**SESSION, "update": update})
            case {"update": update}:
                send(method="session/update", params={**SESSION, "update": update})
            case {"request": wanted, "params": params}:
                send(id="own", method=wanted, params={**SESSION, **params})
                while receive().get("id") != "own":
                    pass
            case {"sh": command}:
                subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, check=False)
            case {"exit": code}:
                sys.exit(code)
            case {"awaits": awaited}:
                while receive().get("method") != awaited:
                    pass
            case _:
                return step
    return {"result": RESULTS.get(method, {})}


script = json.loads(sys.argv[1])
while True:
    if "id" in (message := receive()):
        calls = script.get(message["method"], [[]])
        send(id=message["id"], **answer(message["method"], calls.pop(0) if calls[1:] else calls[0]))
