import pytest

from relay.environment import sync


@pytest.mark.parametrize(
    ("changed", "others", "commands"),
    [
        (["pyproject.toml", "uv.lock"], [], "uv sync --inexact"),
        (["pyproject.toml"], ["poetry.lock"], "poetry install"),
        (["pyproject.toml"], [".venv"], "uv pip install -e ."),
        (
            ["requirements/dev.txt"],
            [".venv/bin/pip"],
            ".venv/bin/pip install -r ./requirements/dev.txt",
        ),
        (["packages/a/package.json"], ["pnpm-lock.yaml"], "pnpm install"),
        (["web/package.json"], ["pnpm-lock.yaml", "web/yarn.lock"], "(cd ./web && yarn install)"),
        (["package.json"], ["../../.git", "../../yarn.lock"], "(cd ../.. && yarn install)"),
        (["package.json"], [".git", "../yarn.lock"], "npm install"),
        (["a b;/package.json"], [], "(cd './a b;' && npm install)"),
        (["go.sum", "Cargo.toml"], ["go.mod"], "go mod download && cargo fetch"),
    ],
)
def test_the_advice_names_the_commands(changed, others, commands):
    advice = sync.advice(["code.py", *changed], {*changed, *others}.__contains__)
    assert advice == f"{', '.join(changed)} changed. Sync your dependencies: {commands}"


def test_without_a_known_command_there_is_still_advice_and_without_a_manifest_none():
    assert sync.advice(["pom.xml"], bool) == "pom.xml changed. Sync your dependencies."
    assert sync.advice(["code.py"], bool) is None
