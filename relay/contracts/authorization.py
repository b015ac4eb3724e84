"""Capabilities, which say what work needs, and flags, which say what a person has permitted."""

from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Self

from pydantic import StrictBool

from relay.contracts.values import Value


class Flag(StrEnum):
    SHELL = "shell"
    NETWORK = "network"
    BROWSER_LOGIN = "browser_login"
    CREDENTIALS = "credentials"
    GIT_COMMIT = "git_commit"
    GIT_PUSH = "git_push"
    PUBLISH = "publish"
    DEPLOY_PRODUCTION = "deploy_production"
    DESTRUCTIVE_OPERATIONS = "destructive_operations"


PRIMARY_CAPABILITIES = frozenset({"reasoning"})
SECURITY_FLAGS = frozenset({Flag.CREDENTIALS, Flag.DESTRUCTIVE_OPERATIONS})
# Work with one of these may have had effects beyond its copy, so it is never rerun unasked.
UNREPEATABLE_FLAGS = frozenset({Flag.PUBLISH, Flag.DEPLOY_PRODUCTION, Flag.DESTRUCTIVE_OPERATIONS})
FLAG_OF_CAPABILITY = {
    "local.shell": Flag.SHELL,
    "network": Flag.NETWORK,
    "browser.login": Flag.BROWSER_LOGIN,
    "credentials": Flag.CREDENTIALS,
    "git.commit": Flag.GIT_COMMIT,
    "git.push": Flag.GIT_PUSH,
    "publish": Flag.PUBLISH,
    "deploy.production": Flag.DEPLOY_PRODUCTION,
    "destructive.operations": Flag.DESTRUCTIVE_OPERATIONS,
}


class Authorization(Value):
    """The nine flags as a task contract spells them."""

    shell: StrictBool
    network: StrictBool
    browser_login: StrictBool
    credentials: StrictBool
    git_commit: StrictBool
    git_push: StrictBool
    publish: StrictBool
    deploy_production: StrictBool
    destructive_operations: StrictBool

    @classmethod
    def of(cls, flags: Collection[Flag]) -> Self:
        return cls.model_validate({flag.value: flag in flags for flag in Flag})

    @property
    def flags(self) -> frozenset[Flag]:
        return frozenset(flag for flag in Flag if getattr(self, flag))


def capability_gap(required: Iterable[str]) -> tuple[str, ...]:
    """What the work needs and the primary model lacks."""
    return tuple(sorted(set(required) - PRIMARY_CAPABILITIES))


def flags_for(capabilities: Iterable[str]) -> frozenset[Flag]:
    return frozenset(FLAG_OF_CAPABILITY[c] for c in capabilities if c in FLAG_OF_CAPABILITY)
