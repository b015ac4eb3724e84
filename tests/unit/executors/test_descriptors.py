"""An executor or a transport is named in its own folder and its registry, and nowhere else."""

import ast
import re
import subprocess
import sys

from relay.contracts.conversation import Transport
from relay.contracts.spec import WorkflowSpec
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.registry import BUILT_IN_AGENTS
from relay.transports.registry import TRANSPORTS
from tests.support.things import REPOSITORY, spec

# `command` is left out: it is a word of the contracts, and of every other sentence.
NAMES = {*(agent.name for agent in BUILT_IN_AGENTS), *Transport}
FOLDERS = {re.sub("_(api|browser)$", "", name) for name in NAMES}
# For each file, a pattern of the spellings that it may hold.
EXCEPTIONS = {
    # The registries, one import each.
    "relay/executors/registry.py": "codex|claude",
    "relay/transports/registry.py": "chrome_bridge|oracle|responses",
    # Released: settings, the exported enum, `relay doctor codex`, and GPT-Control's JSON.
    "relay/base/settings.py": ".*",
    "relay/contracts/conversation.py": ".*",
    "relay/cli/doctor.py": "(?i).*codex.*",
    "relay/reviews/diagnosis.py": ".*",
    # The agents of specs that were stored before they listed their own.
    "relay/contracts/spec.py": "codex|claude",
    # Names of other people's files: a project's notes for any agent, and the sign of a toolchain.
    "relay/workflows/jobs/guidance.py": r"CLAUDE_FILES|.*CLAUDE\S*\.md",
    "relay/executors/user_setup.py": ".claude-plugin",
    "relay/sandbox/toolchains.py": "codex-package.json",
    # sandbox-runtime's own names, which it has from Claude Code.
    "relay/sandbox/srt/layout.py": "CLAUDE_CODE_TMPDIR",
    "relay/sandbox/srt/policy.py": "/tmp/claude",
    "relay/sandbox/srt/runtime.py": "CLAUDE_CODE_TMPDIR",
    # OpenAI's Responses API itself, which agents and the `openai` decider also call.
    "relay/executors/codex/provider.py": "responses|.* the Responses API .*",
    "relay/gateway/model_api.py": "/responses.*",
    "relay/ops/demo/model.py": "/v1/responses|responses_events",
    "relay/ops/demo/streams.py": "responses_events",
    "relay/workflows/deciders/model.py": "relay.transports.responses|responses_api",
    "relay/workflows/intake/planning.py": "relay.transports.responses|responses_api",
}


def words_in(node):
    """Every identifier and string below `node`, but for docstrings and help text."""
    match node:
        case ast.Expr(value=ast.Constant()) | ast.keyword(arg="help"):
            return
    for _, value in ast.iter_fields(node):
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, ast.AST):
                yield from words_in(part)
            elif isinstance(part, str):
                yield part


def spellings():
    """By file, the words that name an executor or a transport whose folder it is not in."""
    found = {}
    for top in ("relay", "tasks", "web"):
        for file in (REPOSITORY / top).rglob("*.py"):
            path = file.relative_to(REPOSITORY)
            foreign = "|".join(name.replace("_", ".?") for name in FOLDERS - set(path.parts))
            words = words_in(ast.parse(file.read_text()))
            if named := {word for word in words if re.search(foreign, word, re.IGNORECASE)}:
                found[str(path)] = named
    return found


def test_nothing_else_spells_the_name_of_an_executor_or_a_transport():
    found = spellings()
    stray = [
        f"{path}: {word}"
        for path, words in found.items()
        for word in words
        if not re.fullmatch(EXCEPTIONS.get(path, ""), word)
    ]
    assert not stray, "Ask the descriptor instead."
    assert not EXCEPTIONS.keys() - found.keys(), "Remove the exception that is no longer needed."


def test_every_transport_has_a_descriptor():
    assert set(TRANSPORTS) == set(Transport)


def test_the_registries_import_only_descriptors():
    """Every command imports them."""
    program = "import sys, relay.transports.registry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    slow = r"openai|httpx2|relay\.(gateway|sandbox|(executors|transports)\.\w+\.\w+)"
    assert "relay.executors.codex" in loaded
    assert [name for name in loaded if re.fullmatch(slow, name)] == []


def test_a_spec_stored_without_its_known_agents_has_those_of_its_release():
    stored = spec().model_dump(mode="json", exclude={"known_agents"})
    assert WorkflowSpec.model_validate(stored).known_agents == ("codex", "claude")


def test_an_offer_holds_no_text_that_postgres_would_refuse():
    class Garbled:
        def version(self):
            return "1\0.2\udc80"

    offer = ExecutorDescriptor(name="garbled", create=lambda _: Garbled()).offer(settings=None)
    assert (offer.version, offer.problem) == ("1.2?", None)
