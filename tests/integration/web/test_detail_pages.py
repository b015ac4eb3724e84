"""What a workflow's page, a review's page and the terminal say has happened."""

import html
import json
import re

import pytest
from playwright.sync_api import expect

from relay.store import artifacts
from relay_web.watch.app import create
from relay_web.watch.change import index
from tests.support import rounding
from tests.support.browser import phone, violations
from tests.support.model_server import finding, reviews
from tests.support.private_keys import BEGIN, body, leaked, pem
from tests.support.things import commit, node
from tests.support.watch import HOSTILE, note, serving

FIX = "echo new > value.txt"
GATE = {"reviewer": "responses", "api_confirmed": True, "deliver": "patch"}


@pytest.fixture
def watch(bench):
    return create(bench.engine).test_client()


def words(watch, path):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", watch.get(path).text)).split())


def test_every_file_is_named_and_a_patch_is_read_once(bench, watch, monkeypatch):
    commit(bench.project, {"old.txt": "moved\n"})
    many = "mkdir m; for n in $(seq 1100); do seq $n $((n + 1)) > m/$n; done"
    odd = f"mv old.txt new.txt; printf '\\0' > été.png; echo x > '{HOSTILE.replace('/', '')}'"
    bench.run(f"{FIX}; seq 300000 > a.txt; echo z > z.txt; {many}; {odd}", deliver="patch")
    path, read, read_patch = f"/ui/workflows/{bench.run_id}", [], index.of
    monkeypatch.setattr(index, "of", lambda *given: read.append(1) or read_patch(*given))
    monkeypatch.setattr(artifacts, "READ_AT_ONCE", 1_000_000)
    shown, page = words(watch, path), watch.get(path).text
    assert "Change to 1,106 files +302,203 \u22121" in shown
    assert "with 1106 changed files" in shown
    assert len(re.findall("data-path=", page)) == 1106
    assert "new.txtrenamed from old.txt" in shown
    assert "été.png Not shown: a binary file of 1 byte." in shown
    assert "<img src=x" not in page
    assert bench.relay("diff", bench.run_id, "--stat").endswith("1,106 files, +302,203 -1\n")

    more = re.search('data-path="a.txt".*?href="(.*?)/2"', page, re.DOTALL)[1]
    assert '"300000"><th>300000</th><td>300000<' in watch.get(f"{more}/601").text
    assert [watch.get(f"{more}/{part}").status_code for part in (0, 602)] == [404, 404]
    with bench.engine.database.begin() as connection:
        note(connection, bench.run_id, "news")
    assert (watch.get(path).status_code, read) == (200, [1])

    bench.sql("DELETE FROM artifacts WHERE kind = 'patch'")
    assert re.search("The patch is no longer kept.*z.txt", words(watch, path))
    assert watch.get(f"{more}/2").status_code == 404


def test_a_header_in_the_output_hides_nothing_from_the_log_or_the_trace(bench):
    said = f"""echo 'HEADER = "{BEGIN}"'; echo "still $((1 + 1)) here" """
    view = bench.run(command=f"{said}; {FIX}", check=[said])
    assert "still 2 here" in [event["payload"].get("text") for event in view["events"]]
    assert "still 2 here" in bench.relay("logs", bench.run_id, "check-1")


def test_a_card_quotes_the_failure_of_a_check_and_not_its_first_line(bench, watch):
    check = "seq 100; echo Value''Error: no rate; seq 100; false"
    bench.run(FIX, check=[check], budget={"attempts": 1})
    assert "failed beforeValueError: no rate" in words(watch, "/")


def test_a_review_that_failed_is_no_review(bench, watch, model):
    model({"status": 401})
    bench.run(FIX, **GATE)
    shown = words(watch, f"/ui/workflows/{bench.run_id}")
    assert re.search("No review The run's status is `failed`.*OPENAI_API_KEY", shown)
    assert not re.search("Reviewed|findings", shown)
    assert "Review again Accept anyway Reject" in shown
    assert re.search("no review +Not an approval", bench.relay("watch", bench.run_id))


def test_unsupported_findings_are_not_counted(bench, watch, model):
    model(reviews(finding(quote="made up"), finding("value.txt", (1, 1), "new", "low")))
    bench.run(FIX, **GATE)
    for path in (f"workflows/{bench.run_id}", f"reviews/{bench.state().last.review.run_id}"):
        assert "1 finding, besides 1 unsupported" in words(watch, f"/ui/{path}")


def test_a_failing_check_shows_its_failure_and_what_is_left_out(bench, watch):
    noisy = 'seq 2000; echo "tax.c:4: error: no rate $((1 + 1))"; seq 2000; exit 1'
    rounding.run(bench, "sed -i s/19/20/ tax.py", check=[f"{rounding.CHECK} && seq 0", noisy])
    timeline = words(watch, f"/ui/workflows/{bench.run_id}").partition("Timeline")[2]
    assert re.search(r"\[1,993 lines left out\] 1995 .* no rate 2 .* Whole output", timeline)
    assert re.search("test_tax.Tax.test_wholefails .*20 != 19", timeline)
    assert "no rate 2" in bench.relay("watch", bench.run_id)


def test_what_a_person_does_afterwards_comes_last_under_their_name(bench, watch):
    bench.run(FIX, deliver="patch")
    first, person = bench.run_id, bench.client.person
    bench.client.apply(first, bench.project)
    bench.client.undo(first, bench.project)
    second = bench.client.amend(first, "Add a note.")
    shown = words(watch, f"/ui/workflows/{first}")
    assert f"{first}in {bench.project.name}by {person}amended in {second}" in shown
    steps = ["Attempt 1", "Applied to a", "Undone in a", f"Amended by {person}"]
    assert re.search(".*".join(steps), shown)
    bench.client.steer(second, "Keep it short.")
    steps = [f"Amends {first}", "Add a note.", "Attempt 1", f"sent by {person}", "Keep it short."]
    assert re.search(".*".join(steps), words(watch, f"/ui/workflows/{second}"))


def test_a_rerun_names_its_person_and_its_nodes(bench, watch, tmp_path):
    (file := tmp_path / "g.json").write_text(json.dumps([node("a", None)]))
    bench.run("echo one > a.txt", task=file)
    again = bench.client.rerun("W-g.a", "Say two.")
    shown = words(watch, f"/ui/workflows/{again}")
    assert re.search(f"amends W-g.*Run again by {bench.client.person}: a.*Say two.", shown)


@pytest.mark.long
def test_a_change_is_read_on_a_phone_by_keyboard_and_without_script(bench, browser):
    key = body()
    files = {
        "auth.py": f'HEADER = "{BEGIN}"\nsteal()\n',
        "key.py": f'KEY = """{pem(key)}"""\nfake = [REDACTED]\nif a \u202e b:\n',
        "login.py": f"login(){' ' * 400}steal()\n",
    }
    commit(bench.project, {f"{name}.in": text for name, text in files.items()})
    copies = "; ".join(f"cp {name}.in {name}" for name in files)
    numbers = "for n in 1 2 3 4; do seq 1200 > n$n.txt; done"
    bench.run(f"{FIX}; {copies}; {numbers}", deliver="patch")
    with serving(bench) as port:
        page = phone(browser, port)
        page.goto(f"/ui/workflows/{bench.run_id}")
        expect(page.locator("#proof")).to_contain_text("Not all of the change is shown")
        for place in (".change-remarks", "[data-path='key.py'] summary"):
            expect(page.locator(place)).to_contain_text("a private key, 1,592 characters")
        expect(page.locator(".change-remarks")).to_contain_text(f"relay diff {bench.run_id}")
        expect(page.locator("[data-path='auth.py']")).to_contain_text("steal()")
        expect(page.locator("mark.withheld")).to_have_count(len(key))
        assert leaked(key, page.content()) == []
        assert page.locator("[data-path='login.py'] table").bounding_box()["width"] < 1000
        assert page.evaluate("document.documentElement.scrollWidth") == 375

        file = page.locator("[data-path='n4.txt']")
        file.locator("summary").press("Enter")
        expect(file.locator("[data-line]")).to_have_count(499)
        page.route("**/ui/changes/**", lambda route: route.abort(), times=1)
        file.get_by_role("link").press("Enter")
        expect(file.get_by_role("alert")).to_have_text("Relay did not answer. Try again.")
        page.keyboard.press("Enter")
        expect(file.get_by_role("group", name="n4.txt, part 2")).to_be_focused()
        bench.client.dismiss(bench.run_id)
        expect(page.locator("#timeline")).to_contain_text("Dismissed from the inbox")
        expect(file.locator("[data-side=new][data-line]")).to_have_count(999)
        page.evaluate(
            "document.querySelectorAll('[data-path^=n] tr + tr + tr').forEach(r => r.remove())"
        )
        for scheme in ("light", "dark"):  # axe takes long over thousands of rows that are alike
            page.emulate_media(color_scheme=scheme)
            assert violations(page) == {}

        plain = phone(browser, port, java_script_enabled=False)
        plain.goto(f"/ui/workflows/{bench.run_id}")
        plain.locator("[data-path='n1.txt'] a").click()
        plain.get_by_role("link", name="Last").click()
        expect(plain.locator("tr").last).to_have_attribute("data-line", "1200")
        page.goto(plain.url)
        assert violations(page) == {}
