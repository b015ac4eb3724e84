"""The agent under Relay is the user's own: the real programs, run by hand and by Relay."""

import json

import pytest

from relay.base import limits
from relay.base.errors import InvalidInput
from relay.base.settings import Settings
from relay.executors.registry import EXECUTORS
from tests.support.model_server import claude_reviews, reviews
from tests.support.scripts import CODEX_SAYS, SAYS
from tests.support.things import commit, write
from tests.support.user_setup import by_hand, by_relay, marks, named_skill, skill, warnings

FIX = "echo new > value.txt"
both_agents = pytest.mark.parametrize("agent", SAYS)
pytestmark = pytest.mark.usefixtures("home")
MODEL_FIELDS = {
    "codex": ("model", "reasoning", "service_tier", "instructions"),
    "claude": ("model", "thinking", "max_tokens", "output_config"),
}


def model_fields(server, agent):
    return {name: server.requests[0]["body"].get(name) for name in MODEL_FIELDS[agent]}


def test_codex_asks_its_model_as_it_does_by_hand(bench, model, home, project, monkeypatch):
    config = f"""
        model = "gpt-5.5"
        model_reasoning_effort = "low"
        model_reasoning_summary = "detailed"
        model_instructions_file = "base.md"
        developer_instructions = "MARK_developer"
        [[skills.config]]
        path = "{home}/.codex/skills/off/SKILL.md"
        enabled = false
        [projects."{project}"]
        trust_level = "trusted"
    """
    write(
        home,
        {
            ".codex/config.toml": config,
            ".codex/deep.config.toml": 'model_reasoning_effort = "xhigh"',
            ".codex/base.md": "MARK_base",
            ".codex/AGENTS.md": "MARK_global",
            ".codex/skills/off/SKILL.md": named_skill("off"),
            "dotfiles/linked/SKILL.md": named_skill("linked"),
            ".agents/skills/shared/SKILL.md": named_skill("shared"),
        },
    )
    (home / ".codex/skills/linked").symlink_to(home / "dotfiles/linked")
    commit(
        project,
        {
            ".gitignore": "AGENTS.override.md\n.codex/skills\n",
            "AGENTS.md": "MARK_overridden",
            ".codex/config.toml": 'model_reasoning_summary = "concise"',
            ".agents/skills/committed/SKILL.md": named_skill("committed"),
        },
    )
    write(
        project,
        {"AGENTS.override.md": "MARK_own", ".codex/skills/i/SKILL.md": named_skill("ignored")},
    )
    steps = [CODEX_SAYS.runs("cat ~/.codex/skills/linked/SKILL.md")]

    expected = by_hand("codex", home, project, steps, "--profile=deep")
    monkeypatch.setenv("RELAY_CODEX_PROFILE", "deep")
    actual = by_relay(bench, model, "codex", steps)

    assert model_fields(actual, "codex") == model_fields(expected, "codex")
    assert actual.requests[0]["body"]["reasoning"] == {"effort": "xhigh", "summary": "concise"}
    assert marks(actual) == marks(expected)
    assert marks(actual) == {
        *("base", "developer", "global", "own"),
        *("linked", "linked_body", "shared", "committed", "ignored"),
    }
    assert warnings(bench) == ""


@pytest.mark.parametrize("sandbox", [True, False])
def test_claude_asks_its_model_as_it_does_by_hand(bench, model, home, project, sandbox):
    settings = {
        "model": "haiku",
        "modelSettings": {"claude-opus-4-7": {"effortLevel": "low"}},
        "env": {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "20000"},
        "language": "MARK_language",
    }
    write(
        home,
        {
            ".claude/settings.json": json.dumps(settings),
            "dotfiles/CLAUDE.md": "MARK_global @beside.md @~/my\\ notes/a.md\n\n`see @~/quoted.md`",
            "dotfiles/beside.md": "MARK_beside",
            "my notes/a.md": "MARK_import @../deeper.md",
            "deeper.md": "MARK_deeper",
            "quoted.md": "MARK_quoted",
            "CLAUDE.md": "MARK_above",
            ".claude/rules/style.md": "MARK_rule",
            ".claude/skills/mine/SKILL.md": skill("mine"),
            ".claude/skills/mine/reference.md": "MARK_reference",
            ".claude/commands/ship.md": "MARK_command",
            ".claude/agents/helper.md": skill("helper"),
        },
    )
    (home / ".claude/CLAUDE.md").symlink_to(home / "dotfiles/CLAUDE.md")
    commit(
        project,
        {
            ".gitignore": "*.local.*\n",
            ".claude/commands/test.md": "MARK_our_command",
            "CLAUDE.md": "MARK_project @docs/more.md",
            "docs/more.md": "MARK_project_import",
            "sub/CLAUDE.md": "MARK_nested",
            "sub/file.txt": "text",
            ".claude/rules/sub.md": '---\npaths: ["sub/**"]\n---\nMARK_path_rule',
            ".claude/skills/ours/SKILL.md": skill("ours"),
        },
    )
    ignored = {
        "CLAUDE.local.md": "MARK_local",
        ".claude/settings.local.json": json.dumps({"model": "claude-opus-4-7"}),
        ".claude/commands/try.local.md": "MARK_ignored_command",
    }
    write(project, ignored)
    steps = [
        {"tool": "Read", "input": {"file_path": "sub/file.txt"}},
        *({"tool": "Skill", "input": {"skill": name}} for name in ("mine", "ours")),
        {"tool": "Read", "input": {"file_path": "~/.claude/skills/mine/reference.md"}},
        {
            "tool": "Agent",
            "input": {"subagent_type": "helper", "description": "Do", "prompt": "Do"},
        },
        {"text": "Helped."},
    ]

    expected = by_hand("claude", home, project, steps, f"--add-dir={home}/.claude/skills")
    actual = by_relay(bench, model, "claude", steps, sandbox=sandbox)

    assert model_fields(actual, "claude") == model_fields(expected, "claude")
    assert model_fields(actual, "claude")["output_config"] == {"effort": "low"}
    assert marks(actual) == marks(expected)
    assert marks(actual) == {
        *("language", "global", "beside", "import", "deeper", "above", "rule", "command"),
        *("mine", "mine_body", "reference", "helper", "helper_body", "ours", "ours_body"),
        *("project", "project_import", "nested", "path_rule", "local"),
        *("our_command", "ignored_command"),
    }
    first = json.dumps(actual.requests[0]["body"])
    assert [first.count(f"MARK_{name} ") for name in ("global", "project")] == [1, 1]


@both_agents
def test_a_subfolder_has_the_instructions_and_skills_of_its_repository(
    bench, model, home, project, agent
):
    folder, notes = {"codex": (".agents", "AGENTS.md"), "claude": (".claude", "CLAUDE.md")}[agent]
    files = {
        notes: "MARK_top",
        f"api/{notes}": "MARK_api",
        f"{folder}/skills/shared/SKILL.md": named_skill("shared"),
        f"api/{folder}/skills/own/SKILL.md": named_skill("own"),
    }
    commit(project, files)
    bench.project = project / "api"
    expected = marks(by_hand(agent, home, bench.project, []))
    assert marks(by_relay(bench, model, agent)) == expected == {"top", "api", "shared", "own"}


@pytest.mark.parametrize(
    ("agent", "models"),
    [("codex", ("gpt-5.5", "gpt-5.4-mini")), ("claude", ("claude-opus-4-7", "claude-opus-4-6"))],
)
def test_the_task_outranks_the_project_which_outranks_the_user(
    bench, model, home, project, monkeypatch, agent, models
):
    def chosen(**options):
        body = by_relay(bench, model, agent, **options).requests[0]["body"]
        return body["model"], (body.get("reasoning") or body["output_config"])["effort"]

    config = f'model = "{models[0]}"\nprofile = "p"\nprofiles.p.model_reasoning_effort = "high"'
    write(home, {".codex/config.toml": config})
    monkeypatch.setenv("ANTHROPIC_MODEL", models[0])
    monkeypatch.setenv("CLAUDE_CODE_EFFORT_LEVEL", "high")
    assert chosen() == (models[0], "high")
    write(project, {"relay.toml": f'[agents.{agent}]\nmodel = "{models[1]}"\neffort = "medium"'})
    assert chosen(effort="low") == (models[1], "low")


@both_agents
def test_a_follow_up_keeps_the_model_the_effort_and_the_instructions(bench, model, home, agent):
    write(
        home,
        {
            ".codex/config.toml": 'model = "gpt-5.5"\nmodel_reasoning_effort = "xhigh"',
            ".claude/settings.json": '{"model": "claude-opus-4-7", "effortLevel": "low"}',
            **dict.fromkeys((".codex/AGENTS.md", ".claude/CLAUDE.md"), "MARK_global"),
        },
    )
    says = SAYS[agent]
    server = model(agent=[says.claims(), says.runs(FIX), says.claims()], vendor=says.vendor)
    assert len(bench.run(executor=agent)["attempts"]) == 2
    first = model_fields(server, agent)
    del server.requests[0]
    assert (model_fields(server, agent), marks(server)) == (first, {"global"})


@both_agents
def test_a_reviewer_gets_the_users_model_and_effort_and_none_of_their_text(
    bench, model, home, project, agent
):
    settings = {"model": "claude-opus-4-7", "effortLevel": "low", "language": "MARK_language"}
    config = 'model = "gpt-5.5"\nmodel_reasoning_effort = "xhigh"\npersonality = "friendly"\n'
    write(
        home,
        {
            ".codex/config.toml": config + 'developer_instructions = "MARK_developer"',
            ".claude/settings.json": json.dumps(settings),
            **dict.fromkeys((".codex/AGENTS.md", ".claude/CLAUDE.md"), "MARK_global"),
            **{f".{name}/skills/s/SKILL.md": skill("mine") for name in SAYS},
        },
    )
    answer = reviews() if agent == "codex" else claude_reviews()
    server = model(agent=[answer], vendor=SAYS[agent].vendor)
    assert bench.finish(bench.ask(transport=agent, files=["value.txt"])).status == "completed"
    body = server.requests[0]["body"]
    chosen = body["model"], (body.get("reasoning") or body["output_config"])["effort"]
    assert chosen == {"codex": ("gpt-5.5", "xhigh"), "claude": ("claude-opus-4-7", "low")}[agent]
    assert marks(server) == set()


def test_what_cannot_be_carried_is_named_and_the_rest_is(bench, model, home):
    skills = home / ".codex/skills"
    write(home, {".codex/config.toml": "model = gpt"})
    write(skills, {f"{name}/SKILL.md": named_skill(name) for name in ("huge", "small")})
    with (skills / "huge/data").open("wb") as file:
        file.truncate(limits.AGENT_FILES + 1)
    (skills / "small/loop").symlink_to(skills / "small")
    (skills / "gone").symlink_to(home / "nowhere")
    assert marks(by_relay(bench, model, "codex")) == {"small"}
    assert "config.toml: it is not valid TOML" in warnings(bench)
    assert "skills/huge: your instructions and skills pass 32 MiB" in warnings(bench)


def test_a_claude_code_that_is_too_old_is_named(bench, home):
    program = write(home, {"old-claude": "#!/bin/sh\necho '2.1.99 (Claude Code)'"}) / "old-claude"
    program.chmod(0o755)
    offer = EXECUTORS["claude"].offer(Settings.load({"RELAY_CLAUDE_BIN": str(program)}))
    assert offer.problem == "Claude Code 2.1.99 is older than 2.1.286. Run `claude update`."


def test_a_wrong_profile_or_agent_is_named(bench, model, project, monkeypatch):
    model(agent=[CODEX_SAYS.claims()])
    monkeypatch.setenv("RELAY_CODEX_PROFILE", "deeep")
    assert "no profile `deeep`" in bench.run(executor="codex")["attention"][0]["message"]
    write(project, {"relay.toml": '[agents.codx]\neffort = "high"'})
    with pytest.raises(InvalidInput, match="codx is no agent; write one of codex, claude"):
        bench.submit()
