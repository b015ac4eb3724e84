"""Tells Git's index the status of files that are known to match it, so that Git need not read them.

No command of Git does that. The format is in gitformat-index(5), versions 2 and 3 with SHA-1.
"""

import hashlib
import os
import struct
from collections.abc import Mapping
from pathlib import Path

from relay.workspace.stamps import Stamp

HEADER = struct.Struct(">4sII")
STATUS = struct.Struct(">10I")
MODE, BLOB, FLAGS, NAME = 24, 40, 60, 62
EXTENDED = 0x40
"""In the first byte of the flags: two more bytes of flags follow."""
CHECKSUM_SIZE, SECOND, LOW_BITS = 20, 10**9, 0xFFFFFFFF


def mark_unchanged(index: Path, folder: Path, files: Mapping[str, tuple[str, Stamp]]) -> None:
    """`files` has each file's entry as in `Git.listing`. One that differs in the index is left."""
    data, owner = bytearray(index.read_bytes()[:-CHECKSUM_SIZE]), folder.stat()
    _, version, count = HEADER.unpack_from(data)
    if version not in (2, 3):
        return
    start = HEADER.size
    for _ in range(count):
        name = start + NAME + (2 if data[start + FLAGS] & EXTENDED else 0)
        end = data.index(0, name)
        if known := files.get(os.fsdecode(bytes(data[name:end]))):
            entry, (inode, size, mtime, ctime) = known
            mode = int.from_bytes(data[start + MODE : start + MODE + 4])
            if entry == f"{mode:o} blob {data[start + BLOB : start + FLAGS].hex()}":
                STATUS.pack_into(
                    data,
                    start,
                    *(ctime // SECOND & LOW_BITS, ctime % SECOND),
                    *(mtime // SECOND & LOW_BITS, mtime % SECOND),
                    *(owner.st_dev & LOW_BITS, inode & LOW_BITS, mode),
                    *(owner.st_uid, owner.st_gid, size & LOW_BITS),
                )
        start += (end - start + 8) & ~7  # the name ends in 1 to 8 NULs
    index.write_bytes(data + hashlib.sha1(data).digest())
