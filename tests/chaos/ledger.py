"""What really happened, as witnessed by the kernel, by Postgres and by the model's server."""

import ctypes
import os
import re
import struct
from collections import Counter
from contextlib import suppress

IN_CLOSE_WRITE, IN_MOVED_TO, IN_CREATE, IN_Q_OVERFLOW = 0x8, 0x80, 0x100, 0x4000
HEADER = struct.Struct("iIII")
# Notes every event that a worker stores without holding that generation of its owner's job.
STALE_WRITES = """
CREATE TABLE stale_writes (owner text, type text, source text);
CREATE FUNCTION note_stale_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF strpos(NEW.source, '@') > 0 AND NOT EXISTS (
        SELECT FROM jobs
        WHERE (owner, generation, worker) = (NEW.owner, NEW.generation, NEW.source)
    ) THEN INSERT INTO stale_writes VALUES (NEW.owner, NEW.type, NEW.source); END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER witness BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION note_stale_write()
"""


class Arrivals:
    """Counts how often each file of these folders is written or replaced, through inotify."""

    def __init__(self, folders):
        self.libc, self.counts, self.folders = ctypes.CDLL(None), Counter(), {}
        self.descriptor = self.libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(folders)

    def watch(self, folders):
        mask = IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE
        for folder in folders:
            self.folders[self.libc.inotify_add_watch(self.descriptor, bytes(folder), mask)] = folder
        assert -1 not in self.folders, "inotify refused a watch"

    def close(self):
        os.close(self.descriptor)

    def update(self):
        with suppress(BlockingIOError):
            while data := os.read(self.descriptor, 1 << 16):
                while data:
                    watch, mask, _, length = HEADER.unpack_from(data)
                    assert not mask & IN_Q_OVERFLOW, "the ledger fell behind"
                    name, data = data[HEADER.size :][:length], data[HEADER.size + length :]
                    self.counts[self.folders[watch] / name.rstrip(b"\0").decode()] += 1
        return self.counts


def billed(model):
    """How often each review's request has reached the model's server."""
    inputs = (request["body"]["input"] for request in model.decider_requests)
    return Counter(int(re.search(r"Is review (\d+) right", text)[1]) for text in inputs)
