"""A decision. The packet is stored before a model sees it, and the answer before it is acted on."""

from relay import limits
from relay.deciders import packet, rules
from relay.errors import Unavailable
from relay.handlers.job import Job
from relay.machines import events
from relay.store import events as log


def run(job: Job) -> None:
    if job.terms.decider == "rules":
        job.report(
            events.DecisionMade(decider="rules", decision=rules.decide(job.terms, job.state))
        )
        return
    from relay.deciders import model  # loads `openai`, which most workers never need

    settings, work = job.settings, job.state.last.work if job.state.last else None
    if not settings.openai_api_key:
        raise Unavailable("The `openai` decider needs a key. Set OPENAI_API_KEY.")
    name = job.terms.decision_model or settings.decision_model or model.DEFAULT_MODEL
    patch = job.get(work.patch)[: 2 * limits.PACKET].decode(errors="replace") if work else ""
    history = _history(job)
    text = packet.build(job.terms, job.state, history, patch, job.engine.redactor)
    job.report(events.DecisionRequested(model=name, packet=job.put("packet", text.encode())))
    job.report(model.decide(settings.openai_api_key, settings.openai_base_url, name, text))


def _history(job: Job) -> list[str]:
    rows = job.query(
        lambda connection: log.newest(connection, job.terms.run_id, 200, control_only=True)
    )
    return [row.type for row in rows if row.type != events.TokensUsed.type]
