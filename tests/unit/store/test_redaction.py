from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.store.redaction import HINTS, Redactor, hide

FILLER = "aB3dE6gH9j" * 4
secrets = st.text("abcxyz0189-_+/.*", min_size=8, max_size=30)


@pytest.mark.parametrize(
    "text",
    [
        "key sk-proj-{}",
        "ghp_{}",
        "github_pat_{}",
        "Authorization: Bearer {}",
        "eyJ{0}.{0}.{0}",
        "DATABASE_PASSWORD={}",
        '"api_key": "{}"',
        "postgresql://user:{}@host/db",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}",
    ],
)
def test_credential_shapes_are_taken_out(text):
    redacted = Redactor().text(text.format(FILLER))
    assert FILLER not in redacted
    assert "[REDACTED]" in redacted


@pytest.mark.parametrize(
    "text",
    [
        "token = tokenize(source_text)",
        "task-runner-with-a-rather-long-name",
        "add-sk-locale-to-the-login-page",
        "a" * 64,
        "http://host:8080/a@b",
    ],
)
def test_ordinary_text_stays(text):
    assert Redactor().text(text) == text


PIECES = [*HINTS, "AKIA", "AIza", "eyJ", "Bearer ", "_KEY", "PRIVATE KEY", FILLER, *"\n\"':@. "]


@given(st.lists(st.sampled_from([*PIECES, "hunter2hunter2"])).map("".join))
def test_skipping_text_without_a_hint_misses_nothing(text):
    redactor = Redactor(["hunter2hunter2"])
    assert redactor.text(text) == hide(text, redactor.find(text))


def test_threads_that_learn_at_once_forget_nothing():
    redactor, secrets = Redactor(), [f"secret-{number:05}" for number in range(1500)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(redactor.learn, ([secret] for secret in secrets)))
    assert "secret-" not in redactor.text(" ".join(secrets))


def test_token_counts_stay():
    usage = {"input_tokens": 100, "token": 5, "nested": [{"tokens": 7}]}
    assert Redactor().json(usage) == usage


def test_secrets_are_learnt_from_the_environment():
    redactor = Redactor()
    redactor.learn_environment(
        {"MY_TOKEN": "hunter2hunter2", "URL": "redis://:swordfish99@h", "PWD": "/some/folder"}
    )
    assert (
        redactor.text("hunter2hunter2 swordfish99 /some/folder")
        == "[REDACTED] [REDACTED] /some/folder"
    )


@pytest.mark.parametrize(
    "unit", ["eyJ", "eyJaaaaaaaa.", "sk-", "://a:", "token=", "Bearer ", "-----BEGIN ", "secret:'"]
)
def test_near_misses_cannot_make_redaction_run_away(unit):
    """Quadratic work on two megabytes would take hours, and meet the suite's timeout."""
    assert Redactor().text("end " + unit * (2_000_000 // len(unit))).startswith("end ")


@given(st.text(), st.lists(secrets, min_size=1, max_size=3), st.text())
def test_no_known_secret_survives(before, known, after):
    redacted = Redactor(known).json({"list": [before + secret + after for secret in known]})
    assert not any(secret in text for secret in known for text in redacted["list"])


@given(st.text(st.characters(exclude_categories=())))
def test_the_result_can_be_stored_and_is_stable(text):
    redacted = Redactor().text(text)
    assert b"\0" not in redacted.encode()
    assert Redactor().text(redacted) == redacted


PREFIXES = """
sk- sk_live_ rk_live_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xoxb- AIza npm_ hf_ pypi-
AKIA ASIA
"""


@pytest.mark.parametrize("prefix", PREFIXES.split())
def test_each_vendors_token_is_redacted_with_no_other_hint_nearby(prefix):
    assert Redactor().text(prefix + "7Q" * 30).startswith("[REDACTED]")
