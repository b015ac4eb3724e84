"""The decide job. The packet is stored before a model sees it, and the answer before it is used."""

from relay.base import limits
from relay.base.errors import Unavailable
from relay.contracts.conversation import Transport
from relay.contracts.spec import is_agent_decider
from relay.store import events as log
from relay.transports import registry
from relay.workflows import events
from relay.workflows.deciders import model, packet, rules
from relay.workflows.jobs.context import Job


def run(job: Job) -> None:
    spec, settings = job.spec, job.settings
    if spec.decider == "rules":
        made = events.DecisionMade(decider="rules", decision=rules.decide(spec, job.state))
    elif is_agent_decider(spec.decider):
        agent = registry.client(Transport(spec.decider), settings)
        request = _request(job, spec.decider)
        made = model.ask_agent(spec.decider, agent, request, spec.known_agents, job.stopped)
    elif key := settings.openai_api_key:
        name = spec.decision_model or settings.decision_model or model.DEFAULT_MODEL
        request = _request(job, name)
        made = model.ask_api(key, settings.openai_base_url, name, request, spec.known_agents)
    else:
        raise Unavailable("The `openai` decider needs a key. Set OPENAI_API_KEY.")
    job.report(made)


def _request(job: Job, name: str) -> str:
    """Commit the intent to ask, and return the packet."""
    work = job.state.last.work if job.state.last else None
    patch = job.get(work.patch)[: 2 * limits.PACKET].decode(errors="replace") if work else ""
    text = packet.build(job.spec, job.state, _history(job), patch, job.engine.redactor)
    job.report(events.DecisionRequested(model=name, packet=job.put("packet", text.encode())))
    return text


def _history(job: Job) -> list[str]:
    rows = job.query(
        lambda connection: log.newest(connection, job.spec.run_id, 200, control_only=True)
    )
    routine = (events.Used.type, events.Checkpointed.type)
    return [row.type for row in rows if row.type not in routine]
