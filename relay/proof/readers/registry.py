"""Every reader, in the order in which they finish."""

from relay.proof.readers.journal import Journals
from relay.proof.readers.python import Python
from relay.proof.readers.reader import Reader

READERS: tuple[type[Reader], ...] = (Python, Journals)
