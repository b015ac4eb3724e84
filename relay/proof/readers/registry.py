"""Every reader, in the order in which they finish."""

from relay.proof.readers.cargo import Cargo
from relay.proof.readers.go import Go
from relay.proof.readers.journal import Journals
from relay.proof.readers.junit import JUnit
from relay.proof.readers.node import Node
from relay.proof.readers.python import Python
from relay.proof.readers.reader import Reader

READERS: tuple[type[Reader], ...] = (Python, Node, Journals, Go, Cargo, JUnit)
