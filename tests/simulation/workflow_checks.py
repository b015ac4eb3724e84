"""What must hold for a workflow: see `invariants`."""

from dataclasses import dataclass, field

from relay.contracts.receipt import seal
from relay.store import artifacts
from tests.simulation.scheduler import require

PERSON = "person"
"""How the name of each person begins."""
ENDED = ("COMPLETED", "FAILED", "CANCELLED")
WITH_A_JOB = ("RUNNING", "VERIFYING", "WAITING_FOR_EXECUTOR", "WAITING_FOR_CAPABILITY")
RISKY = {"publish", "deploy_production", "destructive_operations"}
SPENDING = ("usage.recorded", "node.ended", "review.completed", "decision.made")
BUYING = ("human.replied", "workflow.steered", "graph.rerun", "workflow.reloaded")
RESUMING = (
    *("task.resumed", "workflow.reloaded", "delivery.applied_by_hand"),
    *("human.replied", "approval.granted", "approval.denied"),
)


@dataclass
class History:
    """What the events of one workflow have said so far."""

    tokens: int = 0
    requests: int = 0
    is_paused: bool = False
    accepted_alterations: set[str] = field(default_factory=set)


def check(checker, step):
    state, history = step.after.state, checker.histories[step.after.id]
    was = step.before and step.before.state.status
    if was in ENDED:
        require(step.before.state == state, "Nothing moves after its end", step.after.id)
    if state.status != was:
        checker.world.tallies["status", str(state.status)] += 1
    _check_job(step, history)
    _check_setbacks(checker, step)
    if step.after.spec.nodes or step.after.spec.race > 1:
        _check_children(checker, step)
    _check_authority(checker, step)
    _check_budgets(step, history)
    _check_work(checker, step)
    for reply in step.events("human.replied"):
        if state.ending and state.ending.accepted_by == reply.by:
            history.accepted_alterations |= _alterations(state.attempts[-1].verification)
    row = checker.postgres.tables["workflows"][step.after.id]
    require(row.status == state.status, "The status column is the state's", row.run_id)
    require(bool(row.receipt) == (state.status in ENDED), "Only an end has a receipt", row.run_id)
    wrote_receipt = any("receipt" in r.values for r in step.applied[0].update.change.rows.values())
    require(not (wrote_receipt and was in ENDED), "A workflow has one receipt", row.run_id)
    if state.status in ENDED and was not in ENDED:
        _check_end(checker, step.after, row.receipt)
        if state.status == "COMPLETED" and not step.after.spec.is_racer:
            _check_completion(checker, step.after)


def _check_job(step, history):
    run_id, state, job = step.after.id, step.after.state, step.job
    waits_for_nodes = state.status == "WAITING_FOR_HUMAN" and not state.attention
    needs_job = state.status in WITH_A_JOB or waits_for_nodes
    require(bool(job) == needs_job, "It has a job if and only if it works", run_id)
    require(not job or job.kind == state.stage, "Its job is that of its stage", run_id)
    asks = state.status.startswith("WAITING") and state.status != "WAITING_FOR_EXECUTOR"
    require(
        bool(state.attention) == (asks and not waits_for_nodes),
        "Its status shows an Attention",
        run_id,
    )
    require(job or not (state.last and state.last.checkpoint), "A checkpoint is used", run_id)
    for each in step.applied:
        if each.event.type == "workflow.paused":
            history.is_paused = True
        elif each.event.type in RESUMING:
            history.is_paused = False
    require(not (history.is_paused and job), "Only a person ends a person's pause", run_id)
    if step.events("github.ci_failed", "github.pr_updated") and not step.before.state.awaits_news:
        is_same = (state.status, job) == (step.before.state.status, step.job_before)
        require(is_same, "News resumes only what a decider has paused", run_id)


def _check_setbacks(checker, step):
    run_id, spec, state = step.after.id, step.after.spec, step.after.state
    is_risky = RISKY & (spec.flags | state.granted)
    if lost := step.events("job.lost", "job.released"):
        is_free = len(state.attempts) == len(step.before.state.attempts)
        require(is_free, "A lost worker costs no attempt", run_id)
        is_parked = state.attention and state.attention.type == "RECOVERY" and not is_risky
        if is_parked:
            checker.world.tallies["Attention", "RECOVERY for a parked job"] += 1
        is_to_blame = run_id == checker.world.fleet.killer
        require(is_to_blame or not is_parked, "Only a job that kills its worker is parked", run_id)
    last = step.before and step.before.state.last
    if is_risky and last and last.status == "RUNNING" and last.executor not in ("graph", "race"):
        failures = [e for e in step.events("executor.failed") if e.failure.cause != "session_lost"]
        is_cut_off = lost or failures or step.events("job.deferred")
        require(
            not (is_cut_off and step.job), "What may have published is not rerun unasked", run_id
        )


def _check_children(checker, step):
    run_id, state = step.after.id, step.after.state
    children = {c.id: c.state for c in checker.workflows() if c.spec.graph_id == run_id}
    unfinished = {name for name, child in children.items() if child.status not in ENDED}
    runs = [run for run in state.last.nodes if run.status not in ENDED] if state.last else []
    require(unfinished <= {run.run_id for run in runs}, "No node runs unwatched", run_id)
    require(not (unfinished and state.status in ENDED), "No node outlives its graph", run_id)
    if step.events("workflow.paused"):
        is_still = unfinished.isdisjoint(checker.postgres.jobs)
        require(is_still, "A pause reaches every node", run_id)
    if step.events("executor.completed") and state.last.executor == "graph":
        merged = next(a for a in reversed(state.attempts) if a.work).nodes
        passed = [
            r.node_id for r in merged if checker.subjects[r.run_id].state.status == "COMPLETED"
        ]
        is_whole = sorted(passed) == [node.node_id for node in step.after.spec.nodes]
        is_fresh = not any(run.outdated for run in merged)
        require(is_whole and is_fresh, "A graph merges one present pass of each node", run_id)


def _check_authority(checker, step):
    run_id, spec, state = step.after.id, step.after.spec, step.after.state
    require(spec.gap or not state.attempts, "1. No capability gap, no dispatch", run_id)
    if narrowing := state.last and state.last.narrowing:
        is_within = {*narrowing.required_capabilities} <= {*spec.gap} and all(
            scope.startswith("src/") for scope in narrowing.allowed_changes
        )
        require(is_within, "2. A delegation never exceeds the task", run_id)
    flags, before = spec.flags | state.granted, step.before and step.before.state
    parent = checker.subjects[spec.graph_id] if spec.is_racer else None
    if parent:
        own = {grant.flag for grant in state.grants if grant.by.startswith(PERSON)}
        is_within = flags <= parent.spec.flags | parent.state.granted | own
        require(is_within, "2. A racer has only the flags of its race", run_id)
    if gained := before and (state.granted - before.granted) | (state.allowed - before.allowed):
        by = [e.by for e in step.events("approval.granted")]
        is_by_a_person = by and (parent or by[0].startswith(PERSON))
        asked = before.attention and before.attention.required_authorization
        is_as_asked = gained == {asked or before.last.asked.operation_id}
        require(is_by_a_person and is_as_asked, "3. Only a person turns a flag on", run_id)
    if step.starts_job and step.job.kind in ("attempt", "verify"):
        require(not flags & spec.denied_flags, "3. No forbidden flag is on", run_id)
    for started in step.events("executor.started"):
        require(spec.needed_flags <= flags, "3. Work waits for the flags that it needs", run_id)
        is_confined = started.executor == "command" or started.sandbox != "none"
        require(is_confined, "6. An agent works only in a sandbox", run_id)


def _check_budgets(step, history):
    run_id, spec, state = step.after.id, step.after.spec, step.after.state
    history.tokens += sum(event.tokens for event in step.events(*SPENDING))
    require(state.tokens == history.tokens, "Each token is charged once", run_id)
    history.requests += len(step.events(*BUYING))
    history.requests += sum(len(event.steers) for event in step.events("graph.continued"))
    bought = history.requests * (2 if spec.nodes else 1)  # nodes merged anew are followed up anew
    require(
        len(state.attempts) <= spec.max_attempts + bought, "Only a person adds attempts", run_id
    )
    if step.starts_job and step.job.kind == "attempt" and state.last.executor != "race":
        has_tokens = not spec.max_tokens or state.tokens < spec.max_tokens
        require(has_tokens, "No attempt starts on a spent budget", run_id)


def _check_work(checker, step):
    run_id, state = step.after.id, step.after.state
    is_ending = state.stage == "deliver" or state.status in ENDED
    require(is_ending or not state.ending, "No outcome stands while work goes on", run_id)
    can_complete = not state.ending or state.ending.status == "COMPLETED"
    if can_complete and state.last and state.last.verification:
        is_current = state.last.verification.tree == state.last.work.tree
        require(is_current, "10. A verification is of the present work", run_id)
    for attempt in state.attempts[-2:]:
        saved = attempt.checkpoint
        works = (attempt.work, saved and saved.work)
        sessions = (attempt.session, attempt.resumes, saved and saved.session)
        for name in (*(w.patch for w in works if w), *(s.file for s in sessions if s)):
            require(name in checker.postgres.artifacts, "What a state names is stored", name)


def _check_end(checker, workflow, receipt):
    run_id, state = workflow.id, workflow.state
    sealed = {name: value for name, value in receipt.items() if name != "envelope"}
    is_sound = (seal(sealed), receipt["state"]) == (receipt["sha256"], state.status)
    require(is_sound, "The receipt is sealed, and has the status", run_id)
    written = checker.world.working_tree.written.get(run_id)
    if receipt["delivery"] == "apply" and receipt["changed_files"]:
        is_true = receipt["delivered_tree"] == written
        require(is_true, "18. A receipt names the tree that was written", run_id)
    if verified := receipt["verified_tree"]:
        require(checker.checked[verified], "18. A receipt's verified tree was checked", run_id)
    if written and state.status != "COMPLETED":
        is_said = "may have been written" in state.ending.reason
        require(is_said, "An end after a write says so", run_id)


def _check_completion(checker, workflow):
    run_id, spec, state = workflow.id, workflow.spec, workflow.state
    by_a_person = state.ending.accepted_by.startswith(PERSON)
    if not by_a_person:
        ruled = [(ruling.criterion, ruling.satisfied) for ruling in state.ending.rulings]
        numbers = range(1, len(spec.criteria) + 1)
        are_met = all((n, True) in ruled and (n, False) not in ruled for n in numbers)
        require(are_met, "10. COMPLETE needs satisfied criteria", run_id)
    if not spec.gap:
        return
    last = state.attempts[-1]
    runs = [run for run in checker.checked[last.work.tree] if _is_recorded(run, last.verification)]
    require(runs, "10. What completes was verified", run_id)
    require(not last.work.unresolved, "No conflict marker is delivered", run_id)
    proof, fails = runs[-1].proof, any(check.exit_code != 0 for check in runs[-1].checks)
    may_fail = proof and proof.only_known_failures and (by_a_person or spec.allow_known_failures)
    require(may_fail or not fails, "10. COMPLETE needs a PASS", run_id)
    nodes = [run.run_id for attempt in state.attempts for run in attempt.nodes if spec.nodes]
    accepted = set().union(*(checker.histories[n].accepted_alterations for n in (run_id, *nodes)))
    require(_alterations(runs[-1]) <= accepted, "16. Only a person accepts `altered`", run_id)
    if by_a_person:
        return
    require(runs[-1].checks and not runs[-1].doubt, "10. COMPLETE needs a PASS", run_id)
    require(not spec.prove or proof.grade == "proven", "What must be proven is", run_id)
    unheard = {steer.id for steer in state.steers if not steer.node_id} - {*last.heard}
    require(not unheard, "Completed work has heard every message", run_id)
    if spec.reviewers and last.work.changed:
        require(_was_approved(checker, last), "14. Only a whole review approves", run_id)


def _is_recorded(found, verification):
    def facts(each):
        proof = each.proof
        altered = proof and (proof.grade, [alteration.name for alteration in proof.altered])
        return each.tree, each.doubt, [check.exit_code for check in each.checks], altered

    return verification and facts(found) == facts(verification)


def _alterations(verification):
    proof = verification.proof
    return {each.name for each in proof.altered if not each.allowed} if proof else set()


def _was_approved(checker, attempt):
    """Whether a reviewer read all of this very change, and approved it."""
    run = attempt.review and checker.postgres.tables["runs"][attempt.review.run_id]
    if not run or run.progress["status"] != "completed":
        return False
    (file,) = run.request["manifest"]["files"]
    sent = checker.postgres.artifacts[artifacts.named(run.conversation_id, file["sha256"])]
    trees = sent.decode().rpartition("# ")[2], attempt.work.tree
    is_this_change = len({checker.first_form.get(tree, tree) for tree in trees}) == 1
    is_whole = not (run.request["omissions"] or run.progress["outcome"]["caveats"])
    return is_this_change and is_whole and "approve" in checker.review_answers[run.id]
