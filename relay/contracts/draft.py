"""What holds for a contract or graph that a model wrote, whatever it says."""

from pydantic import StrictBool

from relay.contracts.config import CONFIG_FILE, Config
from relay.contracts.spec import Options, Policy
from relay.contracts.values import Value


class Authorship(Value):
    """The key that `relay plan` adds to a contract or a graph."""

    drafted: StrictBool = False


def distrusted(policy: Policy, options: Options) -> Policy:
    """Let only a person's `--allow` permit a change to tests' expectations or to relay.toml."""
    forbidden = policy.boundary.forbidden
    if CONFIG_FILE not in options.allow:
        forbidden = tuple(dict.fromkeys((*forbidden, f"**/{CONFIG_FILE}")))
    return policy.but(named=options.allow, boundary=policy.boundary.but(forbidden=forbidden))


def with_project_checks(policy: Policy, config: Config) -> Policy:
    return policy.but(checks=tuple(dict.fromkeys((*config.checks, *policy.checks))))
