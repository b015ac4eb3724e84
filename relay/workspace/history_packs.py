"""Packs the history of a repository's HEAD for its copies, adding only what is new."""

import hashlib
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.base.files import printable
from relay.workspace import reuse
from relay.workspace.git import Git, Store, lines

MOST_LAYERS = 16  # past this, all but the first are packed again as one
# A large blob goes into a pack of the store, from which an upload takes it without compressing it.
AS_IT_IS = ("core.looseCompression=0", "pack.compression=0", "core.bigFileThreshold=1m")


@dataclass(frozen=True)
class Layer:
    """The objects that `tip` added to the layers before."""

    tip: str
    size: int
    commits: str
    """A blob that lists them."""
    files: dict[str, str]


@dataclass(frozen=True)
class History:
    head: str
    key: str
    """Differs whenever the history or its tags do."""
    basis: str
    """Layers of another basis are not used again."""
    layers: list[Layer]
    files: dict[str, str]
    """The blob of each file that it puts in `.git`."""
    nearest_tag: str | None

    @classmethod
    def parse(cls, document: dict[str, Any]) -> "History":
        return cls(**{**document, "layers": [Layer(**layer) for layer in document["layers"]]})

    @property
    def blobs(self) -> list[str]:
        return [*self.files.values(), *(layer.commits for layer in self.layers)]


@dataclass(frozen=True)
class _Commit:
    tree: str
    parents: list[str]


def pack(
    store: Store, git: Git, head: str, depth: int, absent: Sequence[str], earlier: History | None
) -> History:
    """Store `head`, its ancestors to `depth` or as far as the size limit allows, and their tags.

    `absent` is what a sparse checkout leaves out, of which a partial clone may lack the content.
    """
    listed = "--format=%(objectname) %(refname) %(object)"
    tags = [line.split(" ") for line in git.text("for-each-ref", listed, "refs/tags").split("\n")]
    shallow = git.place.common_folder / "shallow"
    cut = shallow.read_text().split() if shallow.exists() else []
    basis, key = _digest(depth, absent), _digest(head, depth, absent, tags, cut)
    if earlier and earlier.key == key:
        return earlier
    graph = _graph(git, head)
    reusable = _ancestors_only(earlier.layers, graph) if earlier and earlier.basis == basis else []
    commits, layers = _layers(store, git, graph, head, depth, reusable)
    tags = [tag for tag in tags if len(tag) == 3 and (tag[2] or tag[0]) in commits]
    files = {name: blob for layer in layers for name, blob in layer.files.items()}
    if tags:
        files["packed-refs"] = store.write(lines(f"{name} {ref}" for name, ref, _ in tags))
        files |= _write_pack(store, git, [name for name, _, target in tags if target])
    if edge := [c for c in commits if c in cut or not commits.keys() >= {*graph[c].parents}]:
        files["shallow"] = store.write(lines(edge))
    nearest = min(tags, key=lambda tag: commits[tag[2] or tag[0]])[1] if tags else None
    return History(head, key, basis, layers, files, nearest)


def _graph(git: Git, head: str) -> dict[str, _Commit]:
    options = ("--format=%H %T %P", f"-{limits.HISTORY_COMMIT_COUNT}")
    rows = map(
        str.split, git.text("rev-list", *options, head, "--").split("\n")[1::2]
    )  # skips headers
    return {commit: _Commit(tree, parents) for commit, tree, *parents in rows}


def _ancestors_only(layers: list[Layer], graph: Collection[str]) -> list[Layer]:
    """Drop what an amend or another branch has left behind, which no copy may hold."""
    count = next((n for n, layer in enumerate(layers) if layer.tip not in graph), len(layers))
    return layers[: count if count < MOST_LAYERS else 1]


def _layers(
    store: Store, git: Git, graph: dict[str, _Commit], head: str, depth: int, reusable: list[Layer]
) -> tuple[dict[str, int], list[Layer]]:
    """Return the commits that fit, with their distance from `head`, and layers that hold them."""
    for tried in _depths(depth):
        commits = _within(graph, head, tried)
        for layers in [reusable, []] if reusable else [[]]:
            held = {c for layer in layers for c in store.read(layer.commits).decode().split()}
            if not (new := [commit for commit in commits if commit not in held]):
                return commits, layers
            objects = _objects(git, graph, new, held)
            size, limit = _size(git, objects), limits.HISTORY if tried > 1 else limits.SNAPSHOT
            if size + sum(layer.size for layer in layers) <= limit:
                files = _write_pack(store, git, objects)
                return commits, [*layers, Layer(head, size, store.write(lines(new)), files)]
    raise LimitExceeded(
        f"The last commit in {printable(str(git.cwd))} is over {limits.spell(limits.SNAPSHOT)}. "
        "With `history = 0` in relay.toml, copies go without Git."
    )


def _depths(depth: int) -> Iterator[int]:
    while depth > 1:
        yield depth
        depth //= 10
    yield 1


def _within(graph: dict[str, _Commit], head: str, depth: int) -> dict[str, int]:
    """The commits that `git clone --depth` would take."""
    distances, pending = {head: 0}, [head]
    for commit in pending:
        for parent in graph[commit].parents if distances[commit] + 1 < depth else ():
            if parent in graph and parent not in distances:
                distances[parent] = distances[commit] + 1
                pending.append(parent)
    return distances


def _objects(git: Git, graph: dict[str, _Commit], new: list[str], held: set[str]) -> list[str]:
    """The new commits with their trees and files, but for those that a partial clone lacks."""
    known = {graph[p].tree for c in new for p in graph[c].parents if p in held and p in graph}
    trees = [*(graph[commit].tree for commit in new), *(f"^{tree}" for tree in known)]
    options = ("--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing")
    return [*new, *git.text("rev-list", *options, "--stdin", stdin=lines(trees)).split()]


def _size(git: Git, objects: list[str]) -> int:
    sizes = git.text("cat-file", "--batch-check=%(objectsize:disk)", stdin=lines(objects))
    return sum(map(int, sizes.split()))


def _write_pack(store: Store, git: Git, objects: list[str]) -> dict[str, str]:
    """Store a pack and its index as two blobs, which travel like any other file."""
    if not objects:
        return {}
    with tempfile.TemporaryDirectory(dir=store.path / "tmp") as folder:
        file = reuse.pack(git, objects, Path(folder))
        files = [file, file.with_suffix(".idx")]
        blobs = store.git.with_options(*AS_IT_IS).text("hash-object", "-w", *map(str, files))
    return {f"objects/pack/{f.name}": blob for f, blob in zip(files, blobs.split(), strict=True)}


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
