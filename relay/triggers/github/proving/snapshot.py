"""Fetches both sides of a pull request, and settles what its code is given."""

from sqlalchemy import Connection, select

from relay.base.errors import Refused, TryLater
from relay.contracts.authorization import Flag
from relay.contracts.config import Config, Secrets
from relay.contracts.github import Pull
from relay.contracts.proof import Grade, Proof
from relay.contracts.remote import Workspace
from relay.environment import origins
from relay.store.tables import workflows
from relay.triggers.context import SystemJob
from relay.triggers.github.proving.grading import Input
from relay.workflows import store as workflow_store
from relay.workflows.rules import evidence
from relay.workspace import mirror, packs
from relay.workspace.git import store_of


def fetch(job: SystemJob, workspace: Workspace, pull: Pull) -> str:
    """Fetch the pull request's commit, and return the one at which it left its base."""
    with mirror.opened(workspace.remote, job.settings) as found:
        if found.fetch(_head_ref(pull)) != pull.head.sha:
            raise TryLater("The repository does not yet have the commit that the API names.")
        if (tip := found.tip(pull.base.ref)) is None:
            raise Refused("Its base branch is gone.")
        if not (base := found.git.text("merge-base", tip, pull.head.sha, allow=(0, 1))):
            raise Refused("It shares no history with its base branch.")
    return base


def take(job: SystemJob, source: str, workspace: Workspace, pull: Pull, base: str) -> Input:
    """Store both trees where a runner finds them. `setup` runs on the origin, which is the base."""
    store, database = store_of(job.settings.home), job.engine.database
    remote = workspace.remote.but(ref=f"refs/heads/{pull.base.ref}")
    origin, earlier = origins.of_mirror(workspace.but(remote=remote), job.settings, None, base)
    with mirror.opened(remote, job.settings) as found:
        tree, _ = found.check_out(store, pull.head.sha)
    job.retry_on_outage(lambda: packs.upload_origin(database, store, origin, earlier))
    job.retry_on_outage(lambda: packs.upload(database, store, tree, origin.tree))
    if pull.from_fork:
        # Without a branch, it gets no index's credential and fills no cache of the user's.
        # With a ref of its own, it is not lent their build caches either.
        origin = origin.but(mirror=remote.but(ref=_head_ref(pull)))
        return Input(source=source, origin=origin, tree=tree, config=isolated(workspace.config))
    return Input(
        source=source,
        origin=origin.but(branch=pull.head.ref),
        tree=tree,
        config=workspace.config,
        network=Flag.NETWORK in workspace.config.permitted,
    )


def isolated(config: Config) -> Config:
    """The configuration for a stranger's code. A mount or a server can hold a credential too."""
    return config.but(secrets=Secrets(), mounts=(), forward=(), hosts=())


def own_proof(connection: Connection, config: Config, commit: str, base: str) -> Proof | None:
    """The proof of `commit`, if Relay has proven each commit since `base` by these checks."""
    proofs = []
    while commit != base:
        made = workflows.c.state.contains({"delivered": {"commit": commit}})
        if (run_id := connection.scalar(select(workflows.c.run_id).where(made).limit(1))) is None:
            return None
        found = workflow_store.load(connection, run_id)
        verified, parent = evidence.verification_of(found.state), found.spec.origin.commit
        if not (verified and verified.proof and parent and parent != commit) or verified.doubt:
            return None
        is_proven = verified.proof.grade is Grade.PROVEN and not verified.proof.failures
        if not is_proven or set(config.checks) - set(found.spec.checks):
            return None
        proofs.append(verified.proof)
        commit = parent
    return proofs[-1] if proofs else None


def _head_ref(pull: Pull) -> str:
    return f"refs/pull/{pull.number}/head"
