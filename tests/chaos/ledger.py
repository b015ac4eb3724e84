"""What really happened, as witnessed by the kernel and by Postgres."""

import ctypes
import os
import struct
import threading
from collections import Counter
from contextlib import suppress

IN_CLOSE_WRITE, IN_MOVED_TO, IN_CREATE = 0x8, 0x80, 0x100
IN_Q_OVERFLOW, IN_IGNORED = 0x4000, 0x8000
HEADER = struct.Struct("iIII")
# Notes every event that a worker stores without holding that generation of its owner's job.
# The release stored some with no generation.
STALE_WRITES = """
CREATE TABLE stale_writes (owner text, type text, source text);
CREATE FUNCTION note_stale_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF strpos(NEW.source, '@') > 0 AND NOT EXISTS (
        SELECT FROM jobs
        WHERE (owner, worker) = (NEW.owner, NEW.source) AND (generation = NEW.generation
            OR NEW.generation IS NULL AND (SELECT version_num FROM relay_version) = '0001')
    ) THEN INSERT INTO stale_writes VALUES (NEW.owner, NEW.type, NEW.source); END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER witness BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION note_stale_write()
"""


class Arrivals:
    """Counts how often each file of some folders is written or replaced, through inotify."""

    def __init__(self):
        self._libc, self._counts, self._lock = ctypes.CDLL(None), {}, threading.Lock()
        self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, folder):
        """Returns the counts by file name, which `update` adds to."""
        mask = IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE
        with self._lock:
            watch = self._libc.inotify_add_watch(self._descriptor, bytes(folder), mask)
            assert watch != -1, "inotify refused a watch"
            return self._counts.setdefault(watch, Counter())

    def close(self):
        os.close(self._descriptor)

    def update(self):
        with self._lock, suppress(BlockingIOError):
            while data := os.read(self._descriptor, 1 << 16):
                while data:
                    watch, mask, _, length = HEADER.unpack_from(data)
                    assert not mask & IN_Q_OVERFLOW, "the ledger fell behind"
                    name, data = data[HEADER.size :][:length], data[HEADER.size + length :]
                    if mask & IN_IGNORED:  # the folder is gone
                        del self._counts[watch]
                    else:
                        self._counts[watch][name.rstrip(b"\0").decode()] += 1
