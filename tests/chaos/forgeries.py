"""Ways to make a witness disagree with Relay, each of which the audit must notice."""

from tests.chaos import attention, audit
from tests.support.things import git


def _rewrite(case, path, text):
    (case.workspace.root / path).write_text(text)


def _edit_receipt(case, run_id, path, value):
    edit = "UPDATE workflows SET receipt = jsonb_set(receipt, %s, %s::jsonb) WHERE run_id = %s"
    case.world.sql(edit, path, value, run_id)


def written_twice(case):
    """Once more than the writes that a full disk excuses."""
    for _ in range(1 + attention.failed_writes(case.world, case.endings)):
        _rewrite(case, f"a/{case.name}", case.workspace.read(f"a/{case.name}"))
        case.world.arrivals.update()  # inotify merges equal events that have not been read


def stray_file(case):
    _rewrite(case, "a/draft", "")


def other_words(case):
    for path in case.files:
        _rewrite(case, path, "word-00000000-0000-0000-0000-000000000000\n")


def other_tree(case):
    _rewrite(case, "pay.py", "")


def edited_receipt(case):
    _edit_receipt(case, min(case.endings), ["tokens"], "7")


def lost_edit(case):
    _rewrite(case, "shared.txt", case.workspace.read("shared.txt").replace(case.names[1], ""))


def pushed_again(case):
    [branch] = git(case.workspace.origin, "branch", "--list", "relay/*").split()
    git(case.workspace.origin, "branch", "--force", branch, "main")


def acted_again(case):
    case.world.receiver.effects[case.name] += 1 + case.answers[case.run_id]


def sent_again(case):
    case.world.model.reviews[case.number] += [set()] * 20


def unseen(case):
    for words in case.world.model.reviews[case.number]:
        words.clear()


def extra_run(case):
    _rewrite(case, f"a/{case.name}-extra", "")


def same_base(case):
    _edit_receipt(case, max(case.endings), ["base_tree"], '"another"')


def extra_steer(case):
    _edit_receipt(case, case.run_id, ["steers"], '[{"delivered": false}]')


OF_CASES = [
    ("command", written_twice, "not delivered once"),
    ("command", other_tree, "not checked as written"),
    ("command", stray_file, "left behind"),
    ("task by codex", other_words, "not delivered as verified"),
    ("race", edited_receipt, "false receipt"),
    ("race", other_words, "wrong winner"),
    ("graph", other_words, "mixed graph"),
    ("landings", lost_edit, "merged wrongly"),
    ("push", pushed_again, "not pushed once"),
    ("publish", acted_again, "published wrongly"),
    ("review by responses", sent_again, "billed wrongly"),
    ("review by codex", sent_again, "billed wrongly"),
    ("gate by responses", unseen, "not reviewed"),
    ("schedule", extra_run, "not one run a slot"),
    ("schedule", same_base, "overlap"),
    ("amendment by codex", same_base, "amended wrongly"),
    ("steer of codex", extra_steer, "not steered once"),
]


def told_again(world):
    world.receiver.notices[min(world.receiver.notices)] += 20


def unknown_workflow(world):
    world.known.remove(min(world.known))


def written_late(world):
    _rewrite(world.kept_cases[0], "b/late", "")


def parked_system_job(world):
    world.sql(
        "INSERT INTO attention (attention_id, run_id, type, message, next_steps)"
        " SELECT 'forged', min(id), 'RECOVERY', 'It is parked.', '{}' FROM errands"
    )


OF_THE_WORLD = [
    (told_again, audit.notices, "told too often"),
    (unknown_workflow, audit.doubles, "doubled"),
    (written_late, audit.late_writes, "left behind"),
    (parked_system_job, attention.of_system_jobs, "parked"),
]


def unnoticed(world):
    """Forge each in turn, in a world that has kept its cases. Returns those that pass the audit."""
    cases, missed = {case.label: case for case in world.kept_cases}, []
    trials = [(forge, cases[kind], type(cases[kind]).audit, told) for kind, forge, told in OF_CASES]
    trials += [(forge, world, check, told) for forge, check, told in OF_THE_WORLD]
    for forge, subject, check, told in trials:
        before = {*check(subject)}
        forge(subject)
        if not any(finding.startswith(f"{told}:") for finding in {*check(subject)} - before):
            missed.append(f"{forge.__name__} of {subject}")
    return missed
