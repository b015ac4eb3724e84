"""A virtualenv names itself and its editable installs by absolute paths. This deals with those."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

EDITABLE_RECORDS = ("*.pth", "*.egg-link", "_*editable*.py")
# Installers use the second form for a path that is long or has a space.
INTERPRETER = re.compile(
    rb"""#!(/.+)/bin/(python[\w.]*)(.*)\n"""
    rb"""|#!/bin/sh\n'''exec' ["']?(/.+)/bin/(python[\w.]*)["']?(.*) "\$0" "\$@"\n' '''\n"""
)


def imports_from(environment: Path, folder: Path) -> bool:
    """Whether something in `folder` is installed as editable in a Python environment."""
    return any(_mention(folder).search(file.read_bytes()) for file in _records(environment))


def relocate(copied: Path, original: Path, old_root: Path, new_root: Path) -> None:
    """Make a copied virtualenv run its own interpreter, and import from `new_root`."""
    if not (copied / "pyvenv.cfg").is_file():
        return
    mention, new = _mention(old_root), os.fsencode(new_root)
    for file in (*_records(copied), *_own_files(copied, "bin/activate*")):
        _rewrite(file, mention.sub(lambda _: new, file.read_bytes()))
    for file in _own_files(copied, "bin/*"):
        with file.open("rb") as script:
            header = INTERPRETER.match(script.read(4096))
        if header is None:
            continue
        folder, name, flags = (os.fsdecode(part) for part in header.groups() if part is not None)
        if Path(folder).resolve() == original.resolve():
            python = shlex.quote(str(copied / "bin" / name))
            start = f"""#!/bin/sh\n'''exec' {python}{flags} "$0" "$@"\n' '''\n"""
            _rewrite(file, os.fsencode(start) + file.read_bytes()[header.end() :])


def _mention(folder: Path) -> re.Pattern[bytes]:
    return re.compile(re.escape(os.fsencode(folder)) + rb"""(?=[/"'\r\n]|\Z)""")


def _records(environment: Path) -> Iterator[Path]:
    for pattern in EDITABLE_RECORDS:
        yield from _own_files(environment, f"lib/python*/site-packages/{pattern}")


def _own_files(environment: Path, pattern: str) -> list[Path]:
    """The regular files that match, without those that a link leads to."""
    real = environment.resolve()
    return [file for file in real.glob(pattern) if file.resolve() == file and file.is_file()]


def _rewrite(file: Path, data: bytes) -> None:
    mode = file.stat().st_mode
    file.unlink()  # it may be read-only
    file.write_bytes(data)
    file.chmod(mode)
