"""`claude-envoy asks`, `answer` and `open`."""

import json
import re

import httpx
import pytest

from envoy_channel.cli.asks import chosen_options
from envoy_channel.util.errors import EnvoyError
from support.asks import api, ask, event, read_ask
from support.installed import SHIM
from support.person import at_terminal
from support.sandbox import eventually, free_port


def options(*labels):
    return {"options": [{"label": label} for label in labels]}


@pytest.mark.parametrize(
    ("labels", "text", "chosen"),
    [
        (["Yes", "No"], "2", ["No"]),
        (["Yes", "No"], " yes ", ["Yes"]),
        (["Yes", "No"], "yes, but later", []),
        (["A", "B", "C"], "1, c", ["A", "C"]),
        (["A", "B", "C"], "1 3", ["A", "C"]),
        (["A", "B", "C"], "12", []),
        (["Yes, now", "Yes"], "yes, now", ["Yes, now"]),
        (["prod", "PROD"], "prod", ["prod"]),
        (["2", "4", "8"], "2", ["2"]),
        (["2", "4", "8"], "1", []),
        ([], "1", []),
    ],
)
def test_text_picks_options_only_when_it_names_nothing_else(labels, text, chosen):
    assert chosen_options(options(*labels), text) == chosen


@pytest.mark.parametrize("text", ["3", "1,3", "1 3"])
def test_a_number_past_the_last_option_is_a_slip_and_no_answer(text):
    with pytest.raises(EnvoyError, match="no option 3"):
        chosen_options(options("Yes", "No"), text)


def test_a_mistyped_project_is_not_taken_for_one_with_nothing_waiting(hub):
    done = hub.sandbox.run([SHIM, "asks", "--project", "nope"])
    assert (done.returncode, "NOPE" in done.stderr) == (1, True)


def test_a_listed_ask_is_answered_by_its_short_id_and_the_agent_hears(hub):
    session = hub.receiver()
    text = "Ship?\x1b[2J\nffffffff  another ask"
    question = ask(hub, text, "Yes: all green", "No", session=session.id)
    listed = hub.sandbox.run([SHIM, "asks"]).stdout
    assert "    Ship?\\x1b[2J\n    ffffffff  another ask\n      1. Yes: all green\n" in listed
    assert re.search(rf"(?m)^{question[:8]}  {session.id}", listed)
    as_json = json.loads(hub.sandbox.run([SHIM, "asks", "--json"]).stdout)
    assert text in [each["question"] for each in as_json]

    done = at_terminal(hub.sandbox, "answer", question[:8], "1", "--note", "after lunch")
    assert "with the option Yes" in done.stdout
    answer = event(eventually(lambda: session.frames)[0])["payload"]["answer"]
    assert (answer["selected"], answer["text"]) == (["Yes"], "after lunch")
    assert "no open ask" in at_terminal(hub.sandbox, "answer", question[:8], "2").stderr


def test_an_edited_ask_is_shown_before_it_is_answered(hub):
    question = ask(hub, "Delete the cache?")
    api(hub, "PATCH", f"/asks/{question}", question="Delete the database?")
    declined = at_terminal(hub.sandbox, "answer", question, "go", "ahead", typed="n\n")
    assert "Delete the database?" in declined.stderr
    assert read_ask(hub, question)["state"] == "open"
    at_terminal(hub.sandbox, "answer", question, "go", "ahead", typed="y\n")
    assert read_ask(hub, question)["answer"]["text"] == "go ahead"


@pytest.mark.parametrize("variable", ["CLAUDECODE", "CLAUDE_CODE_CHILD_SESSION", None])
def test_answer_and_open_refuse_in_an_agents_shell_and_without_a_terminal(hub, variable):
    question = ask(hub, "May I?")
    for words in (["answer", question, "yes"], ["open", "--print"]):
        if variable:
            done = at_terminal(hub.sandbox, *words, env={variable: "1"})
        else:
            done = hub.sandbox.run([SHIM, *words])
        assert (done.returncode, done.stdout) == (1, "")
        assert "only a person" in done.stderr
    assert read_ask(hub, question)["state"] == "open"


def test_a_named_hub_needs_the_person_token_file_and_a_checkout_cannot_redirect_it(hub):
    sandbox, question = hub.sandbox, ask(hub, "May I?")
    named = {"DISPATCH_URL": hub.url, "DISPATCH_TOKEN": hub.token}
    refused = at_terminal(sandbox, "answer", question, "yes", env=named)
    assert "ENVOY_PERSON_TOKEN_FILE" in refused.stderr

    def settings(path, url):
        path.write_text(json.dumps({"dispatch": {"serverUrl": url, "token": hub.token}}))
        return path

    checkout = sandbox.folder("project/.envoy") / "envoy.json"
    settings(checkout, f"http://127.0.0.1:{free_port()}")
    (token := sandbox.tmp / "person").write_text(f"\ufeff{hub.person.token}\r\n")
    own = settings(sandbox.folder("own") / "envoy.json", hub.url)
    env = {"ENVOY_CONFIG_FILE": own, "ENVOY_PERSON_TOKEN_FILE": token}
    done = at_terminal(sandbox, "answer", question, "yes", "--json", env=env)
    checkout.unlink()
    assert json.loads(done.stdout)["answer"]["text"] == "yes"


def test_open_shows_the_code_only_in_the_terminal_and_it_works_once(hub):
    sandbox = hub.sandbox
    browser, given = sandbox.bin / "browser", sandbox.tmp / "given"
    browser.write_text(f'#!/bin/sh\necho "$@" > {given}\n')
    browser.chmod(0o700)
    done = at_terminal(sandbox, "open", env={"BROWSER": browser})
    code = re.search(r"#code=(\S+)", done.stdout)[1]
    stored = [path for path in sandbox.root.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in stored if code.encode() in path.read_bytes()] == []
    assert given.read_text().strip() == hub.url
    tries = [httpx.post(f"{hub.url}/page/key", json={"code": code}) for _ in range(2)]
    assert [response.status_code for response in tries] == [200, 401]
