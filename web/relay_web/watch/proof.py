"""The proof on a workflow's page."""

from relay.contracts.proof import Proof
from relay.engine.views import Document
from relay.proof import display, wording
from relay_web.watch.code_lines import Line, of_redacted

LISTS = {
    "fixed": ("Fixed", "fail without this change, and pass with it"),
    "added": ("Added", "new in this change"),
    "broken": ("Broken", "passed before; fail in their new or their original form"),
    "removed": ("Removed", "ran before; gone or skipped"),
    "flaky": ("Flaky", "both passed and failed on one tree, so they prove nothing"),
    "known_failures": ("Known failures", "fail both before and after"),
}


def document(proof: Proof) -> Document:
    """The proof, with its lists of names that are not empty, and its edits as lines of a diff."""
    fields = proof.model_dump(mode="json")
    lists = [
        {"key": key, "title": title, "meaning": meaning, "names": fields[key], "total": total}
        for key, (title, meaning) in LISTS.items()
        if (total := fields["totals"][key])
    ]
    return fields | {"lists": lists, "edits": [_edit(edit) for edit in display.edits(proof)]}


def _edit(edit: display.Edit) -> Document:
    tests = [
        {**altered.model_dump(exclude={"edit"}), "what": wording.WHAT_HAPPENED[altered.how]}
        for altered in edit.altered
    ]
    lines = [Line(line.kind, None, of_redacted(line.text)) for line in edit.lines]
    return {"tests": tests, "lines": lines}
