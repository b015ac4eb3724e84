"""The scripted model, which answers by what a request says, and counts the requests for reviews."""

import json
import re
from collections import defaultdict

from tests.support import model_server
from tests.support.scripts import SAYS

WORD = re.compile(r"word-[0-9a-f-]{36}")
PAID_DELAY = 0.3


def order(name):
    """The text that makes an agent run `Model.commands[name]`."""
    return f"Carry out order {name}."


def question(number):
    """The text by which the requests for a review are counted."""
    return f"Is case {number} right?"


class Model(model_server.ModelServer):
    def __init__(self):
        super().__init__()
        self.commands = {}
        self.objections = {}
        """By case: the file that reviewers object to, until it says `mended`."""
        self.reviews = defaultdict(list)
        """By case: for each request for a review, the words of written files that it held."""

    def next_step(self, request):
        body = request["body"]
        agent = "claude" if "messages" in body else "codex"
        text = json.dumps(body.get("messages") or body["input"])
        if '"verdict"' in json.dumps([body.get("text"), body.get("tools")]):
            return self._review(text, agent, is_paid=not body.get("stream"))
        for name in re.findall(r"Carry out order ([\w-]+)\.", text):
            if f"finished {name}." not in text:
                return SAYS[agent].awaits(f"{self.commands[name]}\nprintf 'finished %s.' {name}")
        return SAYS[agent].claims()

    def _review(self, text, agent, *, is_paid):
        number, words = int(re.search(r"Is case (\d+) right", text)[1]), WORD.findall(text)
        self.reviews[number].append(set(words))
        findings = []
        if (file := self.objections.get(number)) and "mended-" not in text:
            claim = order(f"{number}-mend")
            findings.append(model_server.finding(file, (1, 1), words[0], claim=claim))
        answer = model_server.claude_reviews if agent == "claude" else model_server.reviews
        return answer(*findings) | {"delay": PAID_DELAY * is_paid}
