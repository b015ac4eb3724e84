"""The client's calls that act on a workflow, or on its change."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from relay.base.errors import Conflict
from relay.client.following import Following
from relay.contracts.events import Answer, Request
from relay.contracts.values import listing
from relay.contracts.wording import Meaning
from relay.engine.views import Document, one_attention
from relay.ops.manual import apply as manual_apply
from relay.ops.manual import checkout as manual_checkout
from relay.ops.manual import undo as manual_undo
from relay.workflows import clearing, steering
from relay.workflows.intake import reload as reloading


class Acting(Following):
    def cancel(self, run_id: str, reason: str = "", key: str | None = None) -> None:
        with self.acting_on(run_id):
            review_ids = self._workflows.cancel(run_id, reason, key)
        for review_id in review_ids:
            self._cancel_review(review_id)

    def pause(self, run_id: str, reason: str = "", key: str | None = None) -> None:
        with self.acting_on(run_id):
            self._workflows.pause(run_id, reason, key)

    def resume(
        self, run_id: str, reason: str = "", key: str | None = None, *, reload: bool = False
    ) -> int | None:
        """With `reload`, the workflow first takes up relay.toml as it is now."""
        service = self._workflows
        with self.acting_on(run_id):
            if not reload:
                return service.resume(run_id, reason, key)
            request = Request(by=service.user, text=reason)
            found = service.load(run_id)
            return reloading.resume(self.engine, found, request, key, service.prepare_runner)

    def answer(self, kind: type[Answer], attention_id: str, text: str, key: str | None) -> Document:
        """Answer an Attention and return it. Giving the same answer twice changes nothing."""
        with self.database.autocommit() as connection:
            owner = one_attention(connection, attention_id)["workflow_run_id"]
        with self.acting_on(owner):
            return self._workflows.answer(kind, attention_id, text, key)

    def steer(
        self, run_id: str, text: str, key: str | None = None, *, trusted: bool = True
    ) -> steering.Sent:
        """Send a message to the workflow's agent. Pass `trusted=False` if an agent wrote it."""
        event = steering.message(run_id, text, steering.author(self.person, trusted=trusted), key)
        self._workflows.prepare_runner(self._workflows.load(run_id).spec)
        with self.acting_on(run_id):
            return steering.send(
                self.engine, run_id, event, trusted=trusted, cancel_review=self._cancel_review
            )

    def signal(
        self, run_id: str, text: str, *, trusted: bool = True, key: str | None = None
    ) -> Meaning:
        """Act on free text. Pass `trusted=False` unless an operator wrote the text."""
        with self.acting_on(run_id):
            return self._workflows.signal(run_id, text, trusted=trusted, key=key)

    def apply(
        self,
        run_id: str,
        folder: Path | str,
        *,
        unaccepted: bool = False,
        merge: bool = False,
        check: bool = True,
        as_submitted: bool = False,
        notify: Callable[[str], None] = lambda text: None,
    ) -> list[str]:
        """Write the workflow's change to the workspace at `folder`, and return its paths.

        `merge` keeps edits that were made since. If that leaves conflict markers, Conflict says so.
        With `check`, a tree that the checks have not seen is written only once they pass on it.
        `as_submitted` gives them the task's PATH and other variables, in place of this process's.
        """
        found = self._workflows.load(run_id)
        request = manual_apply.Request(unaccepted, merge, check, notify, as_submitted)
        written = manual_apply.write(self.engine, found, Path(folder), request)
        with self.acting_on(run_id):
            clearing.record_write(self.engine, found, clearing.Cleared.APPLIED, self.person)
        if str(written.root) == found.spec.origin.root:
            pending = self._workflows.unblock_delivery(found, as_verified=written.as_verified)
            if pending and found.spec.origin.is_on(self.settings.home.machine_id):
                self.wait(run_id)
        if written.with_markers:
            marked = listing(written.with_markers, 20)
            raise Conflict(f"Written, with conflict markers to resolve in: {marked}.")
        return written.paths

    def undo(
        self, run_id: str, folder: Path | str, *, notify: Callable[[str], None] = lambda text: None
    ) -> list[str]:
        """Take the workflow's change out of the workspace at `folder`, and return the paths.

        Later edits stay. If any is in the way, Conflict names it and nothing is written.
        """
        found = self._workflows.load(run_id)
        if paths := manual_undo.take_back(self.engine, found, Path(folder), notify):
            with self.acting_on(run_id):
                clearing.record_write(self.engine, found, clearing.Cleared.UNDONE, self.person)
        return paths

    def checkout(
        self, run_id: str, folder: Path | str | None = None, *, attempt: int | None = None
    ) -> manual_checkout.Worktree:
        """Put an attempt's work, by default the newest, in a Git worktree at `folder`."""
        return manual_checkout.make(self.engine, run_id, Path(folder) if folder else None, attempt)

    def dismiss(self, run_id: str) -> bool:
        """Take an ended workflow or review run out of the inbox. False if it was not there."""
        owner = self.reviews.get(run_id).conversation_id if run_id.startswith("run_") else run_id
        with self.acting_on(owner):
            return clearing.dismiss(self.engine, run_id, self.person)

    def _cancel_review(self, run_id: str) -> None:
        """Cancel a workflow's review run. Whose work that is has been said already."""
        replace(self.reviews, on_foreign=lambda note: None).cancel(run_id)
