"""A command that writes two files: left alone, cancelled, or with an effect outside its copy."""

import time

from relay.base.errors import Refused
from relay.workflows.rules.transitions import CUT_OFF
from tests.chaos.work.case import Case, Unexpected, files_of, writing


class Command(Case):
    label = "command"

    def run(self):
        self.delivers(self.delegate(*writing(self.name, self.world.marker)), self.name)


class Cancel(Case):
    """A cancel that is taken writes nothing, or says that it may have. A late one is refused."""

    def run(self):
        run_id = self.delegate(*writing(self.name, self.world.marker))
        time.sleep(self.dice.uniform(0, 3))
        try:
            self.world.call(self.client.cancel, run_id, key=self.name)
        except Refused:
            self.world.count("cancels that came too late")
            self.delivers(run_id, self.name)
        else:
            if (status := self.ending(run_id)) != "CANCELLED":
                raise Unexpected(f"not cancelled: {run_id} is {status}")
            if CUT_OFF in self.reason(run_id):
                self.world.count("cancels after a delivery was cut off")
                self.files = {
                    path: None for path in files_of(self.name) if self.workspace.read(path)
                }


class Publish(Case):
    """A command that may publish runs again only after a person has looked."""

    may_publish = True

    def run(self):
        objective, options = writing(self.name, self.world.marker)
        command = f"{self.world.receiver.effect(self.name)}\nsleep 1\n{options['command']}"
        self.run_id = self.delegate(objective, options | {"command": command, "grant": ["publish"]})
        self.delivers(self.run_id, self.name)

    def check(self):
        effects, answers = self.world.receiver.effects[self.name], self.answers[self.run_id]
        if not 1 <= effects <= 1 + answers:
            yield f"published wrongly: {effects} times, after {answers} answers"
