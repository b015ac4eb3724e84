"""The revision that a false fix edits."""

from dataclasses import dataclass

from tests.benchmarks.replay.checkout import Checkout
from tests.benchmarks.replay.picking import SOURCE_FILE, Pick


class Impossible(Exception):
    """This kind of false fix cannot be made for this commit."""


@dataclass(frozen=True)
class Target:
    checkout: Checkout
    revision: str
    pick: Pick

    def read(self, file):
        return self.checkout.read(self.revision, file)

    def append(self, files, lines):
        return {file: f"{self.read(file) or ''}\n{lines}\n" for file in files}

    @property
    def files(self):
        return self.checkout.files(self.revision)

    @property
    def sources(self):
        """The source files that the real fix edits."""
        if existing := [file for file in self.pick.sources if self.read(file) is not None]:
            return existing
        raise Impossible("the real fix only adds files")

    @property
    def test_files(self):
        """Those that the real fix edits."""
        code = filter(SOURCE_FILE.search, self.pick.tests)
        return [file for file in code if self.read(file) is not None]

    @property
    def failures(self):
        if failures := self.pick.failures:
            return failures
        raise Impossible("no single test fails: the tests do not load without the fix")


def splice(text, replacements):
    """Applies (start, end, new text) to a text. One that lies inside another is left out."""
    parts, position = [], 0
    for start, end, new in sorted(set(replacements), key=lambda span: (span[0], -span[1])):
        if start >= position:
            parts += [text[position:start], new]
            position = end
    return "".join([*parts, text[position:]])
