"""A request to another model, and the packing of its prompt and files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from relay.base import limits
from relay.base.errors import LimitExceeded, Refused
from relay.base.files import printable
from relay.base.person import current as current_person
from relay.base.settings import Settings
from relay.contracts.config import TypedScope
from relay.contracts.conversation import Context, Kind, Transport
from relay.contracts.values import Command, Text, Value
from relay.contracts.waivers import Waiver, WaiverText
from relay.reviews import attachments, diffs, released, selection, snapshots
from relay.reviews.attachments import Guards
from relay.reviews.base_rules import BaseRules
from relay.reviews.reproduction import intake as reproduction
from relay.reviews.runs import PackedPrompt
from relay.workspace.git import repository, store_of

Name = Annotated[Text, Field(max_length=4096)]


def _path_to_str(file: object) -> object:
    return str(file) if isinstance(file, Path) else file


class Ask(Value):
    """A request to another model. `text` is the question of a review, or the prompt of a chat."""

    model_config = ConfigDict(extra="forbid")

    text: Text
    kind: Kind = "consult"
    files: tuple[Annotated[Name, BeforeValidator(_path_to_str)], ...] = ()
    diff: Name | None = None
    staged: bool = False
    exclude: tuple[TypedScope, ...] = ()
    waive: tuple[WaiverText, ...] = ()
    context: Context = "files"
    reproduce: bool = False
    check: tuple[Command, ...] = ()
    since: Name | None = None
    """The run to compare with. Default: the last review of this branch or conversation."""
    fresh: bool = False
    dismissals: Path | None = None
    """A file of dismissed findings, which count besides the project's."""
    transport: Transport | None = None
    model: Name | None = None
    conversation_id: Name | None = None
    workspace_root: Path = Path()
    allow_outside_workspace: bool = False
    allow_sensitive_files: bool = False
    api_confirmed: bool = False
    allow_focus_steal: bool = False
    timeout: Annotated[float, Field(gt=0, le=10**8)] | None = None
    idempotency_key: Annotated[Text, Field(max_length=200)] | None = None
    output_dir: Name | None = None
    allow_external_output: bool = False

    @property
    def needs_snapshot(self) -> bool:
        return self.context == "repo" or self.reproduce


def pack(
    ask: Ask,
    confines: Sequence[Path] | None = None,
    settings: Settings | None = None,
    person: str | None = None,
) -> PackedPrompt:
    """Read and hash what would be sent. This needs no server, and sends nothing."""
    if len(ask.text.encode()) > limits.QUESTION:
        raise LimitExceeded(
            f"The text is over {limits.spell(limits.QUESTION)}. Attach long material as files."
        )
    root = Path() if "\0" in str(ask.workspace_root) else ask.workspace_root.resolve()
    if not root.is_absolute() or printable(str(root)) != str(root):
        raise Refused("The workspace root's path is not valid UTF-8. Rename the folder.")
    guards = Guards(root, ask.allow_outside_workspace, ask.allow_sensitive_files, confines)
    guards.confine(root)
    if not root.is_dir():
        raise Refused(f"The workspace root {root} is no folder.")
    if (output_dir := output_dir_of(ask)) and not Path(output_dir).is_relative_to(
        _default_image_dir()
    ):
        guards.confine(Path(output_dir))
    if ask.check and not ask.reproduce:
        raise Refused("--check (checks) is for --reproduce (reproduce).")
    if ask.reproduce and ask.kind != "consult":
        raise Refused("Only a review has findings to reproduce.")
    config = reproduction.configuration(root, ask.check) if ask.reproduce else None
    bundle = attachments.collect(ask.files, guards)
    settings, commit, as_released = settings or Settings.load(), None, None
    if ask.diff or ask.staged:
        sides = diffs.sides(root, ask.diff, staged=ask.staged)
        commit, changed = sides.new, diffs.in_repository(root, sides)
        if ask.idempotency_key and not ask.waive:
            earlier = released.bundle(changed, ask.exclude, guards, bundle)
            as_released = PackedPrompt.of(ask.kind, ask.text, earlier)
        given = [Waiver.parse(text, person or current_person(settings)) for text in ask.waive]
        base = BaseRules(repository(root), sides.base)
        bundle = selection.bundle(diffs.without(changed, ask.exclude), base, guards, bundle, given)
        selection.require_content(bundle)
    elif ask.waive:
        raise Refused("Only the files of a diff can be waived. Add --diff or --staged.")
    if ask.needs_snapshot:
        tree = snapshots.of_folder(settings, root, staged=ask.staged, commit=commit)
        taken = snapshots.describe(
            store_of(settings.home), tree, ask.context, guards, commit=commit, exclude=ask.exclude
        )
        bundle = replace(bundle, snapshot=taken)
        if config:
            bundle = reproduction.added(bundle, config, ask.check, ask.exclude, settings)
    return replace(PackedPrompt.of(ask.kind, ask.text, bundle), as_released=as_released)


def _default_image_dir() -> Path:
    return (Path.home() / ".gpt-control" / "generated").resolve()


def output_dir_of(ask: Ask) -> str | None:
    """Return the folder for generated images; None unless the request is for an image."""
    if ask.kind != "image":
        return None
    images = _default_image_dir()
    folder = (images / os.path.expanduser(ask.output_dir or "")).resolve()
    if not (folder.is_relative_to(images) or ask.allow_external_output):
        raise Refused(f"{folder} is outside {images}. allow_external_output writes there anyway.")
    return str(folder)
