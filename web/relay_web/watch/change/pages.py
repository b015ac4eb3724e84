"""The change on a workflow's page, and the page of one part of a file."""

from flask import Response, render_template
from markupsafe import Markup

from relay.base import limits
from relay.base.cache import SizedCache
from relay.base.errors import NotFound
from relay.store import artifacts
from relay_web.watch import versions
from relay_web.watch.change import index
from relay_web.watch.change.parts import Reading
from relay_web.watch.context import engine, reading

_sections = SizedCache[Markup](32 * limits.MIB, len)


def section(change: index.Change, run_id: str) -> Markup:
    """It depends on nothing that a running workflow changes, so it is rendered once."""
    redactor = engine().redactor

    def render() -> Markup:
        openings = {
            file.number: Reading(file.parts[0], file.opening, redactor).lines()
            for file in change.files
            if file.opening
        }
        values = {"change": change, "openings": openings, "run_id": run_id}
        return Markup(render_template("sections/diff.html", **values))

    return _sections.get((run_id, change.reference, redactor.secrets), render)


def part(owner: str, sha256: str, file: int, part: int) -> Response:
    """A page of its own for a browser without script. diff.js takes the lines out of it."""
    reference, redactor = artifacts.named(owner, sha256), engine().redactor
    with reading() as connection:
        if not index.is_patch(connection, reference):
            raise NotFound(f"{reference} is no change.")
        version = versions.unless_known(str(len(redactor.secrets)))  # nothing else can change
        change = index.load(connection, reference, redactor)
        found = change.files[file - 1] if 1 <= file <= len(change.files) else None
        if found is None or not 1 <= part <= len(found.parts):
            raise NotFound(f"The change has no part {part} of a file {file}.")
        own = found.parts[part - 1]
        window = artifacts.read(connection, reference, own.window.start, own.window.stop)
    lines = Reading(own, window, redactor).lines()
    page = render_template(
        "part.html", change=change, file=found, number=part, lines=lines, run_id=owner
    )
    return versions.response(page, version)
