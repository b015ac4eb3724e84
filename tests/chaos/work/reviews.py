"""A review by itself, and the review gate. The model's server counts the requests."""

from tests.chaos import attention
from tests.chaos.model import WORD, question
from tests.chaos.work.agents import AgentTask
from tests.chaos.work.case import Case, Unexpected, writing

PAID = "responses"
RUNS = "SELECT id, conversation_id, progress FROM runs WHERE id = %s OR workflow_id = %s"


def asking(number, root, transport=PAID):
    """The fields of an `Ask`."""
    return {
        "text": question(number),
        "files": ["pay.py"],
        "workspace_root": root,
        "transport": transport,
        "api_confirmed": transport == PAID,
        "idempotency_key": str(number),
    }


def check_requests(case, owner, transport):
    """A paid request is sent once at most. An agent's is sent again only after an interruption."""
    world, least, most = case.world, 0, 0
    for run_id, conversation_id, progress in world.sql(RUNS, owner, owner):
        if progress["status"] == "completed":
            least += 1
        elif not attention.unanswered(world, run_id):
            yield f"lost: {run_id} is {progress['status']}: {progress['trouble']}"
        if transport != PAID:
            most += 1 + attention.interruptions(world, conversation_id)
        elif progress["status"] != "failed":
            most += 1
    if not least <= (sent := len(world.model.reviews[case.number])) <= most:
        yield f"billed wrongly: {owner} was sent {sent} times, and not {least} to {most}"


class Review(Case):
    label = "review"

    def __init__(self, world, number, workspace=None, transport=PAID):
        super().__init__(world, number, workspace)
        self.transport = transport

    def run(self):
        world, ask = self.world, asking(self.number, self.workspace.root, self.transport)
        self.run_id = self.started(world.review(ask))
        [(_, owner, _)] = world.sql(RUNS, self.run_id, None)
        world.watcher.until(lambda sight: owner not in sight.with_job, self.run_id)
        [(_, _, progress)] = world.sql(RUNS, self.run_id, None)
        self.status = progress["status"]
        if self.status in ("queued", "running"):
            raise Unexpected(f"stuck: {self.run_id} is {self.status}, and has no job")
        if cause := attention.unanswered(world, self.run_id):
            world.count(f"asked, since {cause}")

    def check(self):
        yield from check_requests(self, self.run_id, self.transport)
        if self.status == "completed" and not self.world.call(self.client.verify, self.run_id).ok:
            yield f"false receipt: {self.run_id}"


def check_gate(case, transport):
    yield from check_requests(case, case.run_id, transport)
    review = case.receipt(case.run_id)["review"]
    words = {*WORD.findall(case.workspace.read(f"a/{case.name}"))}
    was_seen = any(words <= seen for seen in case.world.model.reviews[case.number])
    if not (was_seen and review and review["passed"] and review["transport"] == transport):
        yield f"not reviewed: {case.run_id} delivered what {transport} did not approve"


class Gate(Review):
    """What is delivered is what the reviewer saw."""

    def run(self):
        options = writing(self.name, self.world.marker)[1]
        options |= {"reviewer": self.transport, "api_confirmed": self.transport == PAID}
        self.run_id = self.delegate(question(self.number), options)
        self.delivers(self.run_id, self.name)

    def check(self):
        return check_gate(self, self.transport)


class Objection(AgentTask):
    """The reviewer sends the change back to its agent once."""

    def run(self):
        self.world.model.objections[self.number] = f"a/{self.name}"
        line = "mended-word-$(cat /proc/sys/kernel/random/uuid)"
        self.order(f"{self.name}-mend", f"echo {line} | tee a/{self.name} > b/{self.name}")
        self.run_id = self.start(question(self.number), reviewer=PAID, api_confirmed=True)
        self.delivers(self.run_id, self.name)

    def check(self):
        yield from check_gate(self, PAID)
        if "mended" not in self.workspace.read(f"a/{self.name}"):
            yield f"not reviewed: {self.run_id} delivered what the reviewer objected to"
