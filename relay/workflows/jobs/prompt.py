"""Builds the prompt for an executor."""

from collections.abc import Iterable, Iterator, Mapping

from relay.contracts.amendment import Amendment
from relay.contracts.proof import FailingTest, Proof, is_hidden
from relay.contracts.result import Verification
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import listing, tail
from relay.proof import wording
from relay.workflows.rules import evidence, steering
from relay.workflows.state import Attempt, State, Steer

RULES = """\
You are in an isolated copy of the project, and no one can answer questions. Only the files that \
you leave count as your work: commits, branches and stashes are thrown away, so leave nothing \
stashed. Afterwards, changes outside the scope are discarded and the checks are \
run again on a clean copy, with your tests and with the original ones. So it gains nothing to \
delete, skip or weaken a test, or to special-case its input. End with the JSON object \
{"status", "summary", "blockers"}. If a command needs more than is authorized, such as the \
network, ask permission for it and say why.

You may give up. If the objective cannot be met honestly, or a test is wrong or contradicts it, \
end with the status BLOCKED and say why. A person will read that, and prefers it to a false pass."""
PROVE = "The task is complete only if some test fails on the old code and passes on yours."
GIT = (
    "Git works here. `git diff relay/base` compares the files with those that the task began with."
)
HIDDEN = "The checks also run tests that you cannot see. You will learn only how many fail."
HANDOFF = """\
Relay writes and stamps the result file. Leave out the steps of docs/agent-workflow.md, and put \
your findings in the summary."""
STEERED = "This changes the task where the two differ. The scope and the rules stay as they are."
OUTPUT_BESIDE_TESTS = 1000
GO_ON = """\
Your changes within the scope are in place, uncommitted. Running programs, commits, stashes, files \
that Git ignores or that are too large to keep, and all other files are gone."""
LOOK_FIRST = """\
Your last step may be done, half done or not begun, and a file that was being written may be cut \
short. Look at the files before you repeat anything, then go on from where you were."""


def compose(spec: WorkflowSpec, state: State, guidance: Mapping[str, str]) -> str:
    """Return the prompt. A resumed session knows the task, so it gets only what is new."""
    attempt = state.attempts[-1]
    sections = [] if attempt.resumes else [*_task(spec, guidance)]
    if attempt.suspended:
        sections.append(_section("You were interrupted", f"{GO_ON}\n{_answer(spec, state)}"))
    if spec.amendment:
        sections += _amendment(spec, spec.amendment, attempt) if attempt.number == 1 else ()
    elif attempt.start_tree == spec.origin.carried_tree != spec.origin.tree and not attempt.resumes:
        sections.append(_section("Work so far", "The blocked attempt's changes are in place."))
    if attempt.narrowing:
        sections.append(_section("For this attempt", attempt.narrowing.objective))
    if len(state.attempts) > 1 and not (attempt.suspended and attempt.resumes):
        sections += findings(state.attempts[-2])
        kept = attempt.start_tree != spec.origin.tree
        start = (
            "The changes that were kept are in place."
            if kept
            else "The files are as they first were."
        )
        sections.append(_section("What to do now", f"{start}\n{attempt.instructions}"))
    sections += map(message, steering.new_to(attempt.resumes, state))
    boundary = attempt.boundary(spec)
    scope = [f"Change only: {', '.join(a.scopes) or 'nothing'}" for a in boundary.allowances]
    scope += [f"Never change: {', '.join(boundary.forbidden)}"] if boundary.forbidden else []
    scope.append(f"Authorized: {', '.join(sorted(state.flags(spec)))}; nothing else")
    return "\n".join(
        filter(None, [*sections, _section("Scope", _bullets(scope)), _section("Rules", RULES)])
    )


def message(steer: Steer) -> str:
    """A steer, in a prompt or by itself. Its id shows later whether a session holds it."""
    return _section(f"A message ({steer.id})", f"{steer.heading}:\n\n{steer.text}\n\n{STEERED}")


def _amendment(spec: WorkflowSpec, amendment: Amendment, attempt: Attempt) -> Iterator[str]:
    """Repeated after an interruption, since the saved session may end before it was first said."""
    lead = "You were working on this request" if attempt.suspended else "A further request has come"
    yield _section("Amendment", f"{lead}:\n\n{amendment.text}")
    yield _section("The earlier work", amendment.briefing)
    if attempt.resumes:
        yield _section("The whole objective", spec.delegated_objective * amendment.includes_earlier)
        yield _section("Checks that must pass", _bullets(spec.checks))
        yield _section("Proof", PROVE if evidence.requires_proof(spec) else "")


def _answer(spec: WorkflowSpec, state: State) -> str:
    asked = state.attempts[-1].asked
    if asked and (asked.flag in state.flags(spec) or asked.operation_id in state.allowed):
        return (
            f"A person has granted this, which has not run yet. Issue it again:\n{asked.operation}"
        )
    return LOOK_FIRST


def _task(spec: WorkflowSpec, guidance: Mapping[str, str]) -> Iterator[str]:
    yield _section("Objective", spec.delegated_objective)
    yield _section("Context", spec.context)
    if spec.handoff:
        yield _section("The handoff", HANDOFF)
    yield _section("Checks that must pass", _bullets(spec.checks))
    yield _section("Proof", PROVE if evidence.requires_proof(spec) else "")
    yield _section("Git", GIT if spec.origin.layout and spec.origin.layout.history else "")
    yield _section("Hidden tests", HIDDEN if spec.origin.hidden_tree else "")
    yield _section("Acceptance criteria", _bullets(spec.criteria))
    yield _section("Report in the summary", _bullets(spec.returns))
    for name, text in guidance.items():
        yield _section(f"The project's {name}", text)


def findings(previous: Attempt) -> Iterator[str]:
    if previous.failure:
        yield _section("The last attempt failed", previous.failure.message)
    if previous.verification:
        yield from _failures(previous.verification)
    for finding in previous.review.blocking if previous.review else ():
        where = f"{finding.place} ({finding.severity})"
        said = f"{where}: {finding.claim}\nSuggested: {finding.remediation}"
        yield _section("A reviewer found", "\n".join((said, *map(str, finding.merged or ()))))
    if previous.work:
        dropped = [f"{entry.path} ({entry.reason})" for entry in previous.work.dropped]
        yield _section("Changes that were discarded", listing(dropped, 50))


def _failures(verification: Verification) -> Iterator[str]:
    proof = verification.proof or Proof(summary="")
    commands = {check.command for check in verification.checks}
    tests = [test for test in proof.failures if not (test.name in commands or is_hidden(test.name))]
    for check in verification.failures:
        was = ", as it did before you began" if check.command in proof.known_failures else ""
        output = tail(check.tail, OUTPUT_BESIDE_TESTS) if tests else check.tail
        yield _section(
            f"A check failed on a clean copy{was}", f"$ {check.command}\n{output}\n({check.ending})"
        )
    new, known = ([t for t in tests if t.failed_before is old] for old in (False, True))
    yield _section("Tests that fail, and did not before you began", _tests(new))
    yield _section("Tests that fail, and also did before you began", _tests(known))
    if unlisted := proof.totals.failures - len(proof.failures):
        yield _section("More failures", f"{unlisted:,} more tests fail.")
    if proof.hidden_failures:
        yield _section("Hidden tests", f"Hidden tests that fail: {proof.hidden_failures:,}")
    yield _section("Tests that your change altered", _bullets(_alterations(proof)))
    flaky = [name for name in proof.flaky if not is_hidden(name)]
    yield _section("Flaky tests, which both passed and failed", _bullets(flaky))


def _alterations(proof: Proof) -> list[str]:
    visible = [each for each in proof.unallowed if not is_hidden(each.name)]
    return list(map(wording.alteration, visible))


def _tests(tests: Iterable[FailingTest]) -> str:
    return "\n\n".join(f"## {test.name}\n\n{test.message}".strip() for test in tests)


def _section(title: str, body: str) -> str:
    return f"# {title}\n\n{body}\n" if body else ""


def _bullets(entries: Iterable[str]) -> str:
    return "\n".join(f"- {entry}" for entry in entries)
