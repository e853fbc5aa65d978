"""`asks`, `answer` and `open`: the person's side of a question."""

import getpass
import json
import os
import re
import time
from datetime import datetime

import click

from envoy_channel.cli import connect, output, prompts, unread
from envoy_channel.dispatch.client import Dispatch
from envoy_channel.dispatch.failures import parsed, refusal
from envoy_channel.net import blocking, servers
from envoy_channel.person import presence
from envoy_channel.protocol.asks import DEFAULT_ISSUE
from envoy_channel.protocol.http import Exchange, Json, Request
from envoy_channel.settings.outcomes import DispatchServer
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import age, counted, head, one_line

_SHORT_ID = 8
_LISTED = 100


@click.command()
@click.option("--project", metavar="KEY", help="Only this project's.")
@click.option("--all", "everything", is_flag=True, help=f"Not only the newest {_LISTED}.")
@output.json_option
def asks(project: str | None, everything: bool, as_json: bool) -> None:
    """List what waits for you: unread mail, permission prompts and open questions."""
    server = _server(as_person=False)
    client = Dispatch(server.url, server.token, patient=False)
    newest = None if everything or as_json else _LISTED
    found = blocking.run(client.get("inbox", project=project and project.upper(), newest=newest))
    stuck = [] if project else prompts.waiting()
    if as_json:
        output.show_json([*({**prompt, "kind": "permission"} for prompt in stuck), *found])
        return
    mail = [] if project else unread.waiting()
    unread.show(mail)
    for prompt in stuck:
        output.say(prompts.describe(prompt) + "\n")
    if found:
        output.say("\n\n".join(map(_describe, found)))
        count = counted(len(found), "open ask")
        if len(found) == newest:
            count = f"The newest {count}; --all lists any others"
        output.say(f"\n{count}. Answer with: claude-envoy answer ID TEXT")
    elif not (stuck or mail):
        output.say("Nothing is waiting for you.")


@click.command()
@click.argument("ask_id", metavar="ID")
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@click.option("--note", help="Words to send along with the chosen option.")
@output.json_option
def answer(ask_id: str, words: tuple[str, ...], note: str | None, as_json: bool) -> None:
    """Answer a question, which wakes the session that asked.

    ID is the start of the ask's id. TEXT is an option's number or label, several of those with
    commas between them, or else an answer in your own words. A permission prompt takes allow or
    deny.
    """
    if prompts.is_id(ask_id):
        prompt = prompts.answer(ask_id, " ".join(words))
        if as_json:
            output.show_json(prompt)
        else:
            output.say(f"Told {prompt['name']}: {words[0].lower()} {prompt['tool']}.")
        return
    server = _server(as_person=True)
    client = Dispatch(server.url, server.token, patient=False)
    ask = _find(client, ask_id)
    if ask["edited_at"]:  # What the person read in an earlier list may no longer be the question.
        output.note(f"This ask was edited. It now reads:\n{_describe(ask)}")
        click.confirm("Answer that?", abort=True, err=True)
        client = Dispatch(server.url, server.token, patient=False)  # With its full time again.
    selected = chosen_options(ask, " ".join(words))
    text = "\n".join(filter(None, (None if selected else " ".join(words), note)))
    body = {
        "selected": selected,
        "text": text,
        "expected_edited_at": ask["edited_at"],
        "actor": {"kind": "user", "id": _login()},
    }
    answered = blocking.run(client.write("POST", ("asks", ask["id"], "answer"), body))
    if as_json:
        output.show_json(answered)
    else:
        given = f"with the option {', '.join(selected)}" if selected else "in your own words"
        output.say(f"Answered {given}: {head(one_line(ask['question']), 120)}")


@click.command("open")
@click.option("--print", "only_print", is_flag=True, help="Print the link and start no browser.")
def open_page(only_print: bool) -> None:
    """Open the hub's live page, and print a code that signs it in."""
    server = _server(as_person=True)
    made = blocking.run(_new_code(server))
    page = server.public_url or server.url
    output.say(f"This link signs one browser in, within {age(made['seconds'])}:")
    output.say(f"{page}/#code={made['code']}")
    if only_print:
        return
    import webbrowser

    # The browser is not given the code: an agent could read it in its arguments, or in a file.
    if webbrowser.open(page):
        output.note(f"If the page asks for a code, type {made['code']}")
    else:
        output.note("No browser was found; paste the link into one.")


def chosen_options(ask: Json, text: str) -> list[str]:
    """The labels that `text` names. None of them if any part of it is something else."""
    labels = [option["label"] for option in ask["options"]]
    names = {str(number): label for number, label in enumerate(labels, 1) if _numbered(labels)}
    names |= {label.casefold(): label for label in labels} | {label: label for label in labels}

    def named(part: str) -> str | None:
        return names.get(part.strip()) or names.get(part.strip().casefold())

    if whole := named(text):
        return [whole]
    parts = text.split(",")
    # Passed on as words, positions would mean nothing to the agent, and an answer is final.
    if labels and _numbered(labels) and re.fullmatch(r"[0-9]([ ,]+[0-9])*,?", text.strip()):
        parts = re.findall("[0-9]", text)
        if absent := [part for part in parts if part not in names]:
            has = counted(len(labels), "option")
            raise EnvoyError(f"there is no option {absent[0]}: the ask has {has}")
    found = [label for part in parts if (label := named(part))]
    return list(dict.fromkeys(found)) if len(found) == len(parts) else []


def _numbered(labels: list[str]) -> bool:
    """Among labels such as 2, 4 and 8, a number could not also stand for a position."""
    return not any(label.isdecimal() for label in labels)


def _describe(ask: Json) -> str:
    author = ask["author"]
    facts = (
        author.get("origin", {}).get("session_title") or author["id"],
        age(time.time() - datetime.fromisoformat(ask["created_at"]).timestamp()) + " ago",
        ask["issue_key"] != DEFAULT_ISSUE and ask["issue_key"],
        ask["urgency"] != "med" and ask["urgency"],
        ask["multiple"] and "choose any",
        ask.get("waiting_on") == "agent" and "the agent's turn",
    )
    lines = ask["question"].splitlines()
    numbered = _numbered([option["label"] for option in ask["options"]])
    for number, option in enumerate(ask["options"], 1):
        words = ": ".join(filter(None, (option["label"], option.get("description"))))
        lines.append(f"  {f'{number}.' if numbered else '-'} {one_line(words)}")
    for reply in ask.get("thread") or ():
        lines.append(f"> {reply['author']['id']}: {one_line(reply['body'])}")
    # Only an ask's own first line starts at the margin, so no question can pose as another.
    first = f"{ask['id'][:_SHORT_ID]}  {one_line(' · '.join(fact for fact in facts if fact))}"
    return "\n    ".join([first, *lines])


def _find(client: Dispatch, start: str) -> Json:
    start = start.strip().lower()
    if len(start) < 4:
        raise EnvoyError("give at least the first 4 characters of the ask's id")
    listed = blocking.run(client.get("inbox", id_prefix=start))
    found: list[Json] = [ask for ask in listed if ask["id"].startswith(start)]
    if len(found) > 1:
        raise EnvoyError(
            f"several open asks start with {start}: {', '.join(a['id'] for a in found)}"
        )
    if not found:
        raise EnvoyError(f"no open ask starts with {start}; `claude-envoy asks` lists them")
    return found[0]


def _server(*, as_person: bool) -> DispatchServer:
    env = os.environ
    if as_person:
        presence.own_terminal()
    # No project folder is given, so a cloned repository cannot say where the person token goes.
    found = servers.for_asks(env, os.devnull, rule="dispatch")
    if not as_person:
        return found
    if not (token := connect.person_token(env, local=found.local)):
        raise EnvoyError(
            f"to act as the person on {found.url}, run `claude-envoy team sign-in`, or set "
            f"{connect.PERSON_TOKEN_FILE}. If that is Legion's Dispatch, use its dashboard"
        )
    return found._replace(token=token)


def _login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # In a container, a user may have no name.
        return None


def _new_code(server: DispatchServer) -> Exchange[Json]:
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}
    body = json.dumps({"person": _login()}).encode()
    request = Request("POST", f"{server.url}/page/link", headers, body, 10.0)
    response = yield request
    made = parsed(response)
    if response.status != 200 or not isinstance(made, dict):
        raise refusal(request, response, server.token)
    return made
