"""Writes a copy's `.git` from nothing: the history, and a configuration that is Relay's alone."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from relay.workspace import ignore_rules
from relay.workspace.linked_blobs import LinkedBlobs
from relay.workspace.repositories import Repository

FIRST_BRANCH = "refs/heads/main"
NO_REMOTE = "none"
CONFIG = """\
[core]
repositoryformatversion = {version}
bare = false
attributesFile = .git/info/personal-attributes
{settings}
[user]
name = Relay
email = relay@localhost
[gc]
auto = 0
[maintenance]
auto = false
[submodule]
active = .
[filter "relay"]
clean = sh \\"$(git rev-parse --git-common-dir)/relay/filter\\" on_disk committed %f
smudge = sh \\"$(git rev-parse --git-common-dir)/relay/filter\\" committed on_disk %f
"""
# The user's filters need programs and keys that a copy lacks. This one knows both forms of each
# file that they had converted, and passes any other content through.
FILTER = """\
on_disk() {{ cat "${{0%/*}}/files/$1"; }}
committed() {{ git cat-file blob "{head}:$1"; }}
given=$(mktemp) && cat > "$given" || exit
trap 'rm -f "$given"' EXIT
if [ "$("$1" "$3" | git hash-object --stdin)" = "$(git hash-object --stdin < "$given")" ]
then "$2" "$3"
else cat "$given"
fi
"""


def write(
    folder: Path, repository: Repository, excludes: Sequence[str], blobs: LinkedBlobs
) -> None:
    history, filtered = repository.history, repository.status.filtered
    for name in ("objects/pack", "objects/info", "refs/heads", "refs/tags", "info", "hooks"):
        (folder / name).mkdir(parents=True)
    branch = _branch(repository)
    files = {
        "HEAD": f"ref: {branch}\n" if branch or not history else f"{history.head}\n",
        "config": _config(repository),
        "info/exclude": "".join(f"{pattern}\n" for pattern in excludes),
        "info/attributes": "".join(f"{line}\n" for line in _attributes(repository)),
        "info/personal-attributes": repository.personal_attributes,
    }
    for name, blob in history.files.items() if history else ():
        blobs.link(blob, folder / name)
    for path, blob in filtered.items():
        blobs.link(blob, folder / "relay" / "files" / repository.inner(path))
    if history and filtered:
        files["relay/filter"] = FILTER.format(head=history.head)
    for name, text in files.items():
        (folder / name).write_bytes(os.fsencode(text))


def set_refs(
    folder: Path, repository: Repository, head: str | None, others: Mapping[str, str]
) -> None:
    """As `git update-ref`, in a repository that nothing else has had access to."""
    refs = {**others, _branch(repository) or "HEAD": head} if head else others
    for name, commit in refs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{commit}\n")


def _branch(repository: Repository) -> str | None:
    return repository.branch or (None if repository.history else FIRST_BRANCH)


def _config(repository: Repository) -> str:
    settings = [
        f"{name.partition('.')[2]} = {value}" for name, value in repository.settings.items()
    ]
    if 0 in (os.getuid(), os.getgid()):  # root has another id in the sandbox than in the index
        settings.append("checkStat = minimal")
    if extended := repository.object_format != "sha1":
        settings += ["[extensions]", f"objectFormat = {repository.object_format}"]
    if repository.is_partial:  # or Git would not commit beside the files that it lacks
        settings += ["[extensions]", f"partialClone = {NO_REMOTE}"]
    return CONFIG.format(version=int(extended), settings="\n".join(settings))


def _attributes(repository: Repository) -> Iterator[str]:
    yield repository.attributes
    yield "* -filter"  # the machine's own Git may know one, such as LFS
    for path in repository.status.filtered:
        pattern = ignore_rules.literal(repository.inner(path))
        quoted = pattern.replace("\\", "\\\\").replace('"', '\\"')
        yield f'"/{quoted}" filter=relay -text -ident !working-tree-encoding'
