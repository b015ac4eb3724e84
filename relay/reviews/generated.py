"""Tells lock files and generated files from source."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from relay.contracts.waivers import UnreadKind
from relay.reviews import lock_files
from relay.reviews.changed import ChangedFile, Content

NAMES = (
    *("*.min.js", "*.min.mjs", "*.min.css", "*.js.map", "*.mjs.map", "*.css.map", "*.bundle.js"),
    *("*_pb2.py", "*_pb2.pyi", "*_pb2_grpc.py", "*.pb.go", "*.pb.cc", "*.pb.h", "*_pb.js"),
    *("*.generated.*", "*_generated.*", "zz_generated*", "*.g.dart", "*.freezed.dart"),
    *("*.g.cs", "*.Designer.cs", ".pnp.cjs", ".pnp.loader.mjs"),
)
MINIFIABLE = (".js", ".mjs", ".cjs", ".css")
MINIFIED_LINE = 500


def kind_of(file: ChangedFile, marked: Mapping[str, bool]) -> UnreadKind | None:
    """None for source. `marked` is `linguist-generated`, which outranks a generated file's name.

    A file that was moved is source if it is under either name.
    """
    kinds = [_kind(path, marked) for path in file.paths]
    return kinds[-1] if all(kinds) else None


def is_minified(path: str, versions: Sequence[Content]) -> bool:
    """Each version must be, so that padding does not turn source into a generated file."""
    long = [len(v.data) > MINIFIED_LINE * (v.data.count(b"\n") + 1) for v in versions]
    return path.endswith(MINIFIABLE) and bool(long) and all(long)


def _kind(path: str, marked: Mapping[str, bool]) -> UnreadKind | None:
    if lock_files.is_lock_file(path):
        return "lock file"
    named = any(fnmatchcase(path.rpartition("/")[2], pattern) for pattern in NAMES)
    return "generated" if marked.get(path, named) else None
