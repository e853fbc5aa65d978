"""Both sides of an ask on the real hub: an agent's `dispatch`, a person's terminal and browser."""

import json
import re

from support.person import at_terminal
from support.sandbox import ROOT


def dispatch(sandbox, session, *arguments, status=0):
    """What `bin/dispatch` prints in that session's shell."""
    env = {"DISPATCH_HOST": "claude", "CLAUDE_CODE_SESSION_ID": session}
    done = sandbox.run([str(ROOT / "bin" / "dispatch"), *arguments], env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def api(hub, method, path, session="asker", **body):
    """A write by a session."""
    actor = {"kind": "session", "id": session}
    response = hub.http.request(method, f"/api/v1{path}", json={"actor": actor, **body})
    assert response.is_success, response.text
    return response.json()


def ask(hub, question, *labels, session="asker", on="INBOX-1", **more):
    """A new ask's id. A label may be `Label: description`."""
    pairs = (label.split(": ", 1) for label in labels)
    options = [dict(zip(("label", "description"), pair, strict=False)) for pair in pairs]
    body = {"question": question, "options": options, **more}
    return api(hub, "POST", f"/issues/{on}/asks", session, **body)["id"]


def read_ask(hub, ask_id):
    return hub.get(f"/api/v1/asks/{ask_id}").json()["ask"]


def event(frame):
    """The Dispatch event in a relayed frame."""
    return json.loads(frame.envelope["payload"])


def page_link(sandbox):
    done = at_terminal(sandbox, "open", "--print")
    assert done.returncode == 0, done.stderr
    return re.search(r"http\S+", done.stdout)[0]
