"""What the base of a change says about its review. The change's own version counts for nothing."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from relay.base import documents, limits
from relay.base.errors import InvalidInput
from relay.contracts import waivers
from relay.contracts.config import CONFIG_FILE, ReviewConfig
from relay.contracts.values import Value
from relay.workspace import versions
from relay.workspace.conversion import SCRATCH_SETTINGS
from relay.workspace.git import Git, joined
from relay.workspace.git_settings import overriding

MARKS = {"set": True, "true": True, "unset": False, "false": False}


class _ReviewTable(Value):
    """Other keys are passed over, since an old commit's may be unknown to this Relay."""

    review: ReviewConfig = Field(default_factory=ReviewConfig)


@dataclass(frozen=True)
class BaseRules:
    git: Git
    revision: str | None
    """A commit or a tree. None before the first commit."""

    def generated(self, paths: Sequence[str]) -> dict[str, bool]:
        """`linguist-generated`, for the paths that .gitattributes sets or unsets it for."""
        if self.revision is None:
            return {}
        with tempfile.TemporaryDirectory(prefix="relay-review-") as folder:
            git = overriding(self.git, SCRATCH_SETTINGS | {"core.attributesFile": "/dev/null"})
            git = git.with_variables(GIT_INDEX_FILE=f"{folder}/index")
            git.run("read-tree", self.revision)
            asked = ("check-attr", "--cached", "-z", "--stdin", "linguist-generated")
            fields = git.names(*asked, stdin=joined(paths))
        values = zip(fields[::3], fields[2::3], strict=True)
        return {path: MARKS[value] for path, value in values if value in MARKS}

    def waivers(self) -> tuple[waivers.Waiver, ...]:
        """Raises InvalidInput if relay.toml cannot be read."""
        path, source = (
            self.git.text("rev-parse", "--show-prefix") + CONFIG_FILE,
            f"the base's {CONFIG_FILE}",
        )
        data = self.revision and versions.read(self.git, self.revision, path)
        if not data:
            return ()
        if len(data) > limits.DOCUMENT:
            raise InvalidInput(source, [f"is over {limits.spell(limits.DOCUMENT)}"])
        table = documents.validate(_ReviewTable, documents.parse_toml(data, source), source)
        return table.review.waivers
