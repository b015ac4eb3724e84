"""Carries out one request for each line of its input. It runs on the release's code."""

import json
import os
import sys
from pathlib import Path

import relay
from relay.cli.main import relay as commands


def delegate(client, task, is_file, root, options):
    return client.delegate(Path(task) if is_file else task, root, relay.Options(**options))


def review(client, ask):
    return client.reviews.submit(relay.Ask(**ask)).id


def command(cwd, *arguments):
    os.chdir(cwd)
    commands.main(list(arguments), standalone_mode=False)


def answer(name, arguments):
    try:
        if name == "command":
            return {"result": command(*arguments)}
        with relay.Client.connect() as client:
            return {"result": {"delegate": delegate, "review": review}[name](client, *arguments)}
    except relay.RelayError as error:
        return {"error": str(error), "passes": error.retryable or error.code == "unavailable"}


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, open(os.devnull, "w")  # noqa: SIM115
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), file=answers, flush=True)
