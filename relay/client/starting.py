"""The client's calls that start a workflow."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from relay.base import documents
from relay.client.base import ClientBase
from relay.contracts.amendment import AmendRequest
from relay.contracts.config import Config
from relay.contracts.spec import Options, WorkflowSpec
from relay.workflows.intake import amendment, submission
from relay.workflows.intake import rerun as rerunning

if TYPE_CHECKING:
    from relay.workflows.intake import batch


class Starting(ClientBase):
    def delegate(
        self, task: Path | str, folder: Path | str = ".", options: Options | None = None
    ) -> str:
        """Submit a contract's file or an objective, and return the workflow's id."""
        return self.submit(
            submission.prepare(task, Path(folder), options or Options(), self.settings)
        )

    def submit(self, draft: submission.Draft, key: str | None = None) -> str:
        """A `key` that was used before returns that workflow's id."""
        if draft.pull_request:
            self.check_github(draft.pull_request.access)
        self._prepare_to_start(draft.origin.root, draft.config)
        return submission.submit(self.engine, draft, self.person, key=key)

    def fix(
        self,
        review: str,
        folder: Path | str = ".",
        options: Options | None = None,
        *,
        findings: Sequence[str] = (),
        notify: Callable[[str], None] = lambda text: None,
    ) -> str:
        """Start a task that fixes the findings of a review's run, and return the workflow's id."""
        from relay.workflows.intake import fixing  # loads the reviews

        draft = fixing.prepare(self.engine, review, findings, Path(folder), options or Options())
        for notice in draft.notices:
            notify(notice)
        return self.submit(draft)

    def delegate_batch(
        self,
        tasks: Path | Sequence[str],
        folder: Path | str = ".",
        options: Options | None = None,
        *,
        again: "batch.Again | None" = None,
    ) -> "batch.BatchResult":
        """Submit the tasks of a list's file, or these objectives, as `relay run --batch` does."""
        from relay.workflows.intake import batch  # loads the Markdown parser

        checked = batch.check(*batch.read(tasks), Path(folder), options or Options(), self.settings)
        submitted = tuple(batch.submit(self.engine, checked, self.submit, again))
        return batch.BatchResult(tasks=submitted, skipped=checked.skipped)

    def amend(
        self,
        run_id: str,
        text: str,
        key: str | None = None,
        *,
        trusted: bool = True,
        api_confirmed: bool = False,
        notify: Callable[[str], None] = lambda text: None,
    ) -> str:
        """Continue a finished workflow in a new one, and return its id.

        Pass `trusted=False` unless a person wrote the text: the task's grants are then asked again.
        For a graph's node this is `rerun`.
        """
        spec = self._workflows.load(run_id).spec
        if spec.graph_id and not spec.is_racer:
            return self.rerun(
                run_id, text, key, trusted=trusted, api_confirmed=api_confirmed, notify=notify
            )
        given = {"text": text, "key": key, "trusted": trusted, "api_confirmed": api_confirmed}
        request = documents.validate(AmendRequest, given, "the amendment")
        with self.acting_on(run_id):
            started = amendment.start(self.engine, run_id, request, self.person, self._prepare_for)
        return _announced(started, notify)

    def rerun(
        self,
        run_id: str,
        text: str | None = None,
        key: str | None = None,
        *,
        file: Path | str | None = None,
        trusted: bool = True,
        api_confirmed: bool = False,
        notify: Callable[[str], None] = lambda text: None,
    ) -> str:
        """Run a graph's node again, or its unpassed ones, and return the id of the graph that does.

        `text` is for the agent, and `file` is the graph's file after an edit.
        """
        read = submission.read(Path(file)) if file else None
        request = rerunning.RerunRequest(text, read, key, trusted, api_confirmed)
        with self.acting_on(rerunning.graph_of(self.engine, run_id)):
            started = rerunning.start(self.engine, run_id, request, self.person, self._prepare_for)
        return _announced(started, notify)

    def _prepare_for(self, spec: WorkflowSpec) -> None:
        if spec.pull_request:
            self.hand_over(*filter(None, [spec.pull_request.access.token_env]))
        self._prepare_to_start(spec.origin.root, spec.config)

    def _prepare_to_start(self, root: str, config: Config) -> None:
        if self.settings.signing_key_file:
            from relay.workflows import signing  # loads cryptography

            signing.signer(self.settings)  # a bad key is refused before any work is spent
        self.hand_over_secrets(root, config)
        self.await_runner()


def _announced(started: amendment.Started, notify: Callable[[str], None]) -> str:
    for notice in started.notices:
        notify(notice)
    return started.run_id
