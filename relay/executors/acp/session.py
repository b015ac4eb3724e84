"""What is stored of a session: the agent's own files, and a history in words to fall back on."""

import gzip
import itertools
import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from relay.base import limits
from relay.base.files import open_beneath
from relay.contracts.values import tail
from relay.executors.base import Transcript

HISTORY_LENGTH = 24_000  # a local model's context is small
RETOLD = """\
{task}
# Earlier in this session

You began this task in a session that could not be reopened. This is the end of its record.

{history}

# Now

{prompt}"""


class Session(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: str = Field(default_factory=lambda: str(uuid.uuid4()))
    """Relay's own. It stays the same when the agent must begin a new session."""
    task: str = ""
    """The first prompt."""
    history: str = ""
    agent_session: str = ""
    place: str = ""
    """The program and its working folder. Elsewhere, its files are of no use."""
    files: dict[str, bytes] = {}
    """By their paths below the home."""

    @classmethod
    def unpack(cls, transcript: Transcript) -> "Session | None":
        with suppress(OSError, EOFError, ValueError):
            return cls.model_validate_json(gzip.decompress(transcript.data))
        return None

    def pack(self, files: dict[str, bytes]) -> Transcript:
        document = self.model_copy(update={"files": files}).model_dump_json()
        return Transcript(self.id, gzip.compress(document.encode(), compresslevel=1, mtime=0))

    def add_prompt(self, prompt: str) -> None:
        if self.task:
            self.add("You were told", prompt)
        else:
            self.task = prompt.encode(errors="replace").decode()

    def add(self, title: str, text: str) -> None:
        entry = f"{title}: {text}".encode(errors="replace").decode()
        self.history = tail(f"{self.history}\n\n{entry}".lstrip(), HISTORY_LENGTH)

    def retold(self, prompt: str) -> str:
        """The prompt for an agent that knows nothing of this session."""
        return RETOLD.format(task=self.task, history=self.history, prompt=prompt)

    def restore(self, home: Path, place: str) -> None:
        if place != self.place:
            self.place, self.files = place, {}
        for name, data in self.files.items():
            if (file := (home / name).resolve()).is_relative_to(home.resolve()):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)


def read_files(home: Path, folder: str) -> dict[str, bytes]:
    """The files below a folder of the home; none if they are too large, or keep changing.

    A database that was copied while the agent wrote to it could be damaged.
    """
    for _ in range(3):
        with suppress(OSError):
            listed = _listing(home, folder)
            too_large = sum(size for size, _ in listed.values()) > limits.AGENT_FILES
            if too_large or len(listed) > limits.AGENT_FILE_COUNT:
                break
            files = {}
            for name, (size, _) in listed.items():
                with open_beneath(home, Path(name)) as file:
                    files[name] = file.read(size)
            if listed == _listing(home, folder):
                return files
    return {}


def _listing(home: Path, folder: str) -> dict[str, tuple[int, int]]:
    """The size of each plain file, and the time at which it was last written."""
    paths = (Path(parent, name) for parent, _, names in os.walk(home / folder) for name in names)
    return {
        str(path.relative_to(home)): (status.st_size, status.st_mtime_ns)
        for path in sorted(itertools.islice(paths, limits.AGENT_FILE_COUNT + 1))
        if stat.S_ISREG((status := path.lstat()).st_mode) and str(path).isprintable()
    }
