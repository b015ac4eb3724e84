"""Tokens, and what the dashboard's buttons send, through Flask's test client."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from relay.base import limits
from relay.base.files import locked
from relay.base.settings import Settings
from relay.client import Client
from relay.ops.stack.layout import Layout
from relay.ops.stack.supervisor import Supervisor
from relay.worker.features import KINDS, create_engine
from relay.workspace import apply
from relay_web.watch.actions import routes
from relay_web.watch.actions.buttons import Action
from relay_web.watch.app import create
from tests.support.acting import FIX, Person, asking, kept_as_patch, link, offered, until_asked
from tests.support.things import PATH, contents, eventually, node, repository, write
from tests.support.watch import serving

URL = "http://localhost"


@pytest.fixture
def app(bench):
    return create(bench.engine)


@pytest.fixture
def person(app, bench):
    return Person(app, link(bench, URL))


def refusal(response):
    return response.status_code, response.json["error"]


def status(bench, run_id):
    return bench.workflows()[run_id]


def is_in_use(stack):
    """As the supervisor asks before it stops."""
    with suppress(BlockingIOError), locked(stack.use_lock, wait=False):
        return False
    return True


def requests_by(bench, run_id):
    events = bench.client.recent_events(run_id, 1000)
    return [(e["type"], e["payload"]["by"]) for e in events if e["source"] == "person"]


def test_invariant_19_no_route_acts_without_a_live_token(bench, app, person):
    run_id, code = asking(bench), link(bench, URL).partition("#code=")[2]
    accept, before = person.request(run_id, "accept"), bench.types()
    expired, revoked, left = (Person(app, link(bench, URL)) for _ in range(3))
    ids = [each["id"] for each in bench.json("token", "list")["tokens"]]
    bench.sql("UPDATE browser_tokens SET expires_at = now() WHERE id = %s", ids[2])
    assert ids[3] in bench.relay("token", "revoke", ids[3])
    assert left.post("sign-out").status_code == 200
    stored = [value for row in bench.sql("TABLE browser_tokens") for value in row if value]
    assert not {person.token, code} & {*stored}

    rules = {r.rule for r in app.url_map.iter_rules() if r.methods - {"GET", "HEAD", "OPTIONS"}}
    assert {"/actions/act", "/actions/task"} < rules
    for secret in ("", "é", code, expired.token, revoked.token, left.token, *map(str, stored)):
        for route in rules - {"/actions/sign-in"}:
            response = person.watch.post(route, json=accept, headers={"Relay-Token": secret})
            assert refusal(response) == (403, "invalid_token"), route
    assert bench.types() == before
    assert person.post("act", **accept).status_code == 200


def test_invariant_19_no_link_form_or_other_site_acts_even_with_the_token(bench, person):
    run_id = asking(bench)
    accept, before = person.request(run_id, "accept"), bench.types()
    token = {"Relay-Token": person.token}
    for expected, options in [
        (405, {"method": "GET", "query_string": accept, "headers": token}),
        (405, {"method": "OPTIONS", "headers": {"Access-Control-Request-Method": "POST"}}),
        (415, {"data": json.dumps(accept), "content_type": "text/plain", "headers": token}),
        (403, {"json": accept, "headers": {**token, "Sec-Fetch-Site": "same-site"}}),
        (403, {"json": accept, "headers": {**token, "Host": "rebound.example"}}),
        (403, {"json": accept, "headers": {"Authorization": f"Bearer {person.token}"}}),
    ]:
        response = person.watch.open("/actions/act", **{"method": "POST", **options})
        assert response.status_code == expected, options
        assert not [name for name, _ in response.headers if name.startswith(("Access", "Set"))]
    assert bench.types() == before
    assert "frame-ancestors 'none'" in person.watch.get("/").headers["Content-Security-Policy"]
    for path in ("/", "/workflows", f"/ui/workflows/{run_id}", "/actions/absent"):
        assert person.watch.post(path, json=accept, headers=token).status_code == 405


def test_invariant_19_the_token_for_reading_only_reads(bench):
    run_id, reading = asking(bench), "a-token-of-some-length"
    engine = create_engine(
        Settings.load(bench.settings.variables() | {"RELAY_WATCH_TOKEN": reading})
    )
    watch = create(engine, allow_remote=True).test_client()
    headers = {"Authorization": f"Bearer {reading}", "Relay-Token": reading}
    seen = offered(watch.get(f"/ui/workflows/{run_id}", headers=headers).text, run_id)["accept"]
    accept = {"subject": run_id, "action": "accept", "seen": seen, "key": "k"}
    responses = [
        watch.post("/actions/act", json=accept, headers=headers),
        watch.post("/actions/sign-in", json={"code": reading}, headers=headers),
        watch.post("/actions/act", json=accept),
    ]
    engine.close()
    assert [each.status_code for each in responses] == [403, 403, 401]
    assert status(bench, run_id) == "WAITING_FOR_HUMAN"


def test_invariant_19_a_code_works_once_and_a_token_only_at_its_server(bench, app):
    address = link(bench, URL)
    code, first = address.partition("#code=")[2], Person(app, address)
    assert first.post("sign-in", code=code).json["token"] == first.token  # its tab is opened again
    headers = {"Relay-Token": first.token}
    restarted = (
        create(bench.engine).test_client().post("/actions/session", json={}, headers=headers)
    )
    assert refusal(restarted) == (403, "invalid_token")

    second = app.test_client().post("/actions/sign-in", json={"code": code})
    assert refusal(second) == (403, "invalid_code")
    assert refusal(first.post("session")) == (403, "invalid_token")  # either may be the thief

    late = link(bench, URL).partition("#code=")[2]
    bench.sql("UPDATE browser_tokens SET created_at = now() - interval '301 s'")
    assert refusal(first.post("sign-in", code=late)) == (403, "invalid_code")


def test_invariant_19_an_agent_with_the_network_reads_the_page_and_finds_no_token(bench, app):
    run_id, address = asking(bench), link(bench, URL)
    person, home = Person(app, link(bench, URL)), bench.settings.home.path
    accept = json.dumps(person.request(run_id, "accept"))
    with serving(bench) as port:
        watch = f"http://127.0.0.1:{port}"
        look = (
            f"(env; cat /proc/*/environ /proc/*/cmdline; find ~ '{home}' -type f; "
            f"curl -s {watch}/ui/workflows/{run_id}; "
            f"curl -s -H 'Content-Type: application/json' -d '{accept}' {watch}/actions/act"
            ") > seen.txt 2>&1"
        )
        bench.run(look, check=["true"], grant=["network"])
    seen = (bench.project / "seen.txt").read_text(errors="replace")
    assert 'data-action="accept"' in seen
    assert '"invalid_token"' in seen
    for secret in (person.token, address.partition("#code=")[2], bench.settings.database_url):
        assert secret not in seen
    assert f"{home}/machine" not in seen
    assert status(bench, run_id) == "WAITING_FOR_HUMAN"


def test_an_action_is_recorded_under_the_tokens_person_who_is_told_whose_work_it_is(
    bench, app, monkeypatch
):
    run_id = asking(bench, deliver="patch")
    with monkeypatch.context() as patch:
        patch.setenv("RELAY_USER", "colleague")
        colleague = Person(app, link(bench, URL))
    [note] = colleague.press(run_id, "accept").json["notes"]
    assert f"{run_id} belongs to {bench.client.person}." in note
    assert bench.work()["receipt"]["accepted_by"] == "colleague"


def test_only_the_owner_of_a_working_tree_writes_to_it(bench, app, person, monkeypatch):
    run_id, before = kept_as_patch(bench), contents(bench.project)
    with monkeypatch.context() as patch:
        patch.setenv("RELAY_USER", "colleague")
        colleague = Person(app, link(bench, URL))
    namesake = Person(app, link(bench, URL))
    newest = bench.json("token", "list")["tokens"][-1]["id"]
    bench.sql("UPDATE browser_tokens SET machine = 'another' WHERE id = %s", newest)
    for other in (colleague, namesake):
        refused = other.press(run_id, "apply")
        assert refusal(refused) == (409, "refused")
        assert refused.json["command"] == f"cd {bench.project} && relay apply {run_id}"
        assert refusal(other.press(run_id, "amend", text="More.")) == (409, "refused")
        assert refusal(other.post("task", project=run_id, text="Go.", key="k")) == (409, "refused")
        assert other.post("projects").json == {"projects": []}
    bench.sql("""UPDATE workflows SET terms = jsonb_set(terms, '{origin,machine}', '"another"')""")
    assert "another machine" in namesake.press(run_id, "apply").json["message"]
    assert (contents(bench.project), [*bench.workflows()]) == (before, [run_id])


def test_a_repeat_acts_once_and_a_stale_page_not_at_all(bench, person):
    run_id = asking(bench)
    retry, accept = person.request(run_id, "retry"), person.request(run_id, "accept")
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: person.post("act", **retry).json, range(4)))
    assert answers == [answers[0] | {"done": True}] * 4
    assert refusal(person.post("act", **accept | {"key": retry["key"]})) == (409, "conflict")
    old_patch = bench.state().work.patch.rpartition("/")[2]
    bench.agent.steps = [f"{FIX}; echo unseen > other.txt"]
    until_asked(bench)
    assert refusal(person.post("act", **accept)) == (409, "stale")
    assert "newer change" in person.press(run_id, "accept", patch=old_patch).json["message"]
    assert requests_by(bench, run_id) == [("human.replied", bench.client.person)]

    bench.client.pause(run_id)
    resume = person.request(run_id, "resume")
    bench.client.resume(run_id)
    bench.client.pause(run_id)
    assert refusal(person.post("act", **resume)) == (409, "stale")
    assert status(bench, run_id) == "PAUSED"


def test_only_what_is_offered_is_done(bench, person):
    run_id = asking(bench, "echo wrong > value.txt")
    offers = person.sees(run_id)
    assert offers.keys() == {"reply", "retry", "reject"}
    for action in {*Action} - offers.keys():
        request = {"subject": run_id, "action": action, "seen": offers["retry"], "key": action}
        assert refusal(person.post("act", **request, text="Go.")) == (409, "stale")
    assert requests_by(bench, run_id) == []


def test_typed_text_is_never_a_verdict_and_bad_input_changes_nothing(bench, person):
    run_id = asking(bench)
    for text in ("accept", " OK. ", "LGTM!", "no", "Stop"):
        assert "use the button" in person.press(run_id, "reply", text=text).json["message"]
    for more, expected in [
        ({"text": " \n"}, 400),
        ({"text": "a\0b"}, 400),
        ({"text": "\ud800"}, 400),
        ({"text": "Go.", "grant": ["network"]}, 400),
        ({"comments": [{"path": "a", "side": "new", "line": 0, "quote": "", "text": "x"}]}, 400),
        ({"text": "Go.", "subject": "W-none"}, 404),
        ({"text": "x" * (limits.REPLY + 1)}, 413),
        ({"text": "x" * limits.DOCUMENT}, 413),
    ]:
        assert person.press(run_id, "reply", **more).status_code == expected, more
    assert requests_by(bench, run_id) == []


def test_yes_can_be_typed_in_answer_to_a_models_question_and_accepts_nothing(bench, person):
    run_id = bench.submit()
    bench.agent.steps = [FIX]
    bench.decide("ASK_HUMAN")
    assert person.press(run_id, "reply", text="accept").status_code == 409
    assert person.press(run_id, "reply", text="Yes").status_code == 200
    assert (bench.state().reply, bench.state().ending) == ("Yes", None)


def test_apply_and_a_new_task_get_the_persons_path_not_the_servers(
    bench, person, tmp_path, monkeypatch
):
    tools = write(tmp_path / "tools/bin", {"own-check": "#!/bin/sh\ngrep -qx new value.txt\n"})
    (tools / "own-check").chmod(0o755)
    write(bench.project, {"relay.toml": 'checks = ["own-check"]\n'})
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tools}{os.pathsep}{PATH}")
        run_id = kept_as_patch(bench, check=[])
    write(bench.project, {"notes.txt": "edited since\n"})
    applied = person.press(run_id, "apply").json
    assert applied["message"] == "Applied: value.txt"
    assert ["checks run again" in note for note in applied["notes"]] == [True]
    assert person.press(run_id, "undo").json["message"] == "Undone: value.txt"

    bench.run_id = person.post("task", project=run_id, text="Again.", key="k").json["link"][14:]
    assert bench.work()["result"]["proof"]["grade"] == "proven"


def test_an_action_outlasts_its_request_and_keeps_an_idle_stack_up(bench, person, monkeypatch):
    run_id, stack = kept_as_patch(bench), Layout(bench.settings.home)
    request, headers = person.request(run_id, "apply"), {"Relay-Token": person.token}
    with locked(stack.supervisor_lock):
        with apply.exclusive(stack.home, bench.project), monkeypatch.context() as patch:
            patch.setattr(routes, "WAIT_SECONDS", 0)
            assert (
                person.watch.post("/actions/act", json=request, headers=headers).status_code == 202
            )
            eventually(lambda: is_in_use(stack))
        assert person.post("act", **request).json["message"] == "Applied: value.txt"
        assert not is_in_use(stack)


def test_a_stack_is_not_idle_while_a_token_is_in_use(bench, person):
    supervisor, database = Supervisor(bench.settings), bench.engine.database
    supervisor.layout.ready_file.touch()
    age = "UPDATE browser_tokens SET used_at = now() - interval '1 day'"
    bench.sql(age)
    person.post("session")
    assert not supervisor._unready_if_idle(database)
    bench.sql(age)
    assert supervisor._unready_if_idle(database)


def test_open_guesses_no_address_and_revoking_all_leaves_a_colleagues_token(
    bench, person, monkeypatch
):
    assert "give its address with --url" in bench.relay("open", ok=False)
    assert "--url must be a URL" in bench.relay("open", "--url", "relay.example", ok=False)
    assert "There is no token" in bench.relay("token", "revoke", "absent", ok=False)
    with monkeypatch.context() as patch:
        patch.setenv("RELAY_USER", "colleague")
        patch.setenv("RELAY_PUBLIC_URL", "https://relay.example")
        assert bench.json("open", "--for", "1h")["url"].startswith("https://relay.example/#code=")
    bench.relay("token", "revoke", "--all")
    assert refusal(person.post("session")) == (403, "invalid_token")
    assert "colleague" in bench.relay("token", "list")
    assert bench.sql("SELECT expires_at - created_at FROM browser_tokens") == [
        (timedelta(hours=1),)
    ]


def test_a_failed_node_is_amended_from_its_page(bench, person, tmp_path):
    (graph := tmp_path / "g.json").write_text(json.dumps({"nodes": [node("a", None)]}))
    bench.submit(graph)
    bench.worker.work(KINDS, "W-g")
    bench.client.cancel("W-g.a")
    bench.work()
    assert (
        person.press("W-g.a", "amend", text="Mend it.").json["message"] == "W-g runs W-g.a again."
    )
    bench.work()
    assert "Mend it." in bench.agent.assignments[-1].prompt


def test_a_new_task_names_only_a_known_project_and_no_flag(bench, person, tmp_path):
    bench.submit(grant=["network"], sandbox=False)
    newest = bench.submit(grant=["network"], sandbox=False)
    gone = repository(tmp_path / "gone", {"a": ""})
    Client(bench.engine, None).delegate("Do it.", gone)
    gone.rename(tmp_path / "moved")
    [project] = person.post("projects").json["projects"]
    assert project == {"id": newest, "name": "project", "root": str(bench.project)}
    for more, expected in [({"project": str(tmp_path / "moved")}, 404), ({"grant": ["x"]}, 400)]:
        request = {"project": newest, "text": "Go.", "key": str(expected)} | more
        assert person.post("task", **request).status_code == expected
    write(bench.project, {"task.json": "{}"})
    started = person.post("task", project=newest, text="task.json", hold=True, key="k").json
    spec = bench.engine.load(started["link"].rpartition("/")[2]).spec
    assert (spec.objective, spec.delivery, spec.sandbox) == ("task.json", "patch", True)
    assert spec.flags == {"shell"}


def test_a_source_that_asks_is_answered_from_its_card(bench, person, monkeypatch):
    monkeypatch.chdir(bench.project)
    bench.relay("source", "add-file", "inbox", "task.json")
    write(bench.project, {"task.json": "{"})
    bench.drain()
    bench.drain()
    [asked] = bench.attention()
    subject = asked["workflow_run_id"]
    offers = offered(person.watch.get("/").text, subject)
    assert offers == {"retry": asked["attention_id"]}
    person.post("act", subject=subject, action="retry", seen=offers["retry"], key="k")
    assert bench.attention() == []
