"""What came of a finding's test, as Markdown."""

from collections.abc import Iterator

from relay.base import invisible
from relay.base.markdown import as_code, as_text
from relay.contracts.reproduction import Reproduction


def blocks(found: Reproduction | None) -> Iterator[str]:
    if found is None:
        return
    yield f"**{found.label}:** {as_text(found.reason)}"
    if found.test:
        yield f"The reviewer's test, {as_text(found.test.path)}:"
        yield as_code("\n".join(map(invisible.shown, found.test.content.rstrip().split("\n"))))
    if found.output:
        yield f"{as_text(', '.join(found.failing or ['Output']))}:"
        yield as_code(found.output)
    if found.breaks:
        yield f"The test's file also breaks {as_text(', '.join(found.breaks))}."
