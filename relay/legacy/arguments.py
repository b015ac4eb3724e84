"""Parses options as `agent-workflow` 1.9 does: `--name value`, with no short forms."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay.base.errors import RelayError


class WrongUsage(RelayError):
    code = "wrong_usage"


@dataclass(frozen=True)
class Arguments:
    given: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, words: Sequence[str], options: str, switches: str = "") -> "Arguments":
        """Parse `words`. `options` and `switches` list the allowed names, separated by spaces."""
        given, rest = [], iter(words)
        for word in rest:
            if word in switches.split():
                given.append((word, "on"))
            elif word not in options.split():
                known = ", ".join(f"{options} {switches}".split())
                raise WrongUsage(f"Unknown option {word!r}. The options are {known}.")
            elif (value := next(rest, "")) and not value.startswith("--"):
                given.append((word, value))
            else:
                raise WrongUsage(f"{word} needs a value, which may not begin with --.")
        return cls(tuple(given))

    def all(self, name: str) -> list[str]:
        return list(dict.fromkeys(value for option, value in self.given if option == name))

    def get(self, name: str) -> str:
        """The last value given for an option, or "" if there is none."""
        return dict(self.given).get(name, "")

    def required(self, name: str) -> str:
        if not (value := self.get(name)):
            raise WrongUsage(f"{name} is required.")
        return value
