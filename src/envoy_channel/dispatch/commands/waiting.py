"""Who this session is, and what waits for it or for its person."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch import summaries
from envoy_channel.dispatch.call import NO_HOST, Call, meanwhile
from envoy_channel.dispatch.command import PROJECT_FORM, Command
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Text
from envoy_channel.dispatch.state import now_iso
from envoy_channel.protocol.asks import DEFAULT_PROJECT
from envoy_channel.util.text import counted, one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records


class OpenAsks(Command):
    """List this session's open asks, or a project's, by whose turn it is."""

    fields = (Text("project", "List everyone's asks in this project", form=PROJECT_FORM),)

    def run(self, call: Call) -> list[str]:
        project = self.args.get("project")
        if not project and call.host == NO_HOST:
            project = DEFAULT_PROJECT
        if project:
            listing: records.OpenAsks = call.get("asks", "open", project=project)
        else:
            listing = call.run(call.client.open_asks(call.session_id))
        return [summaries.open_asks_summary(listing, call.dashboard, project)]


class Answers(Command):
    """Print all that people wrote to this session in the last 72 hours."""

    def run(self, call: Call) -> list[str]:
        try:
            items = call.run(call.client.answers(call.session_id))["items"]
        except DispatchError as error:
            if error.no_route:
                error.adding("This Dispatch is too old to list answers; use dispatch read.")
            raise
        if not items:
            return ["Nobody wrote to this session in the last 72 hours."]
        heading = f"{counted(len(items), 'item')} from people in the last 72 hours, newest first."
        return ["\n\n".join([heading, *map(summaries.answer_item, items)])]


class Inbox(Command):
    """Show the inbox of the person that this session acts for.

    It needs a token that may read as that person.
    """

    def run(self, call: Call) -> list[str]:
        credentials = meanwhile(lambda: _credential_requests(call))
        groups: dict[str, list[str]] = {"Needs you": [], "Waiting on agents": [], "Snoozed": []}
        now = now_iso()
        asks: list[records.InboxAsk] = call.get("inbox", assignee="me")
        for ask in asks:
            until = ask.get("snoozed_until") or ""
            if until > now:
                groups["Snoozed"].append(f"{_inbox_row(ask)} · until {until}")
            else:
                waits = ask.get("waiting_on") == "agent"
                groups["Waiting on agents" if waits else "Needs you"].append(_inbox_row(ask))
        lines = []
        for title, rows in groups.items():
            lines += [f"{title} ({len(rows)}):", *(rows or ["- none"])]
        return lines + credentials()


def _inbox_row(ask: records.InboxAsk) -> str:
    priority = "" if ask.get("priority") is None else f"P{ask['priority']} · "
    owner = ask.get("issue_key") or f"document {ask.get('artifact_id')}"
    if document := ask.get("document"):
        owner = f"{document['project']}/{document['slug']}"
    return one_line(f"- {priority}{owner} · {ask['urgency']} · {ask['question']} · ask {ask['id']}")


def _credential_requests(call: Call) -> list[str]:
    try:
        answer = call.get("credential-requests", approver="me", patient=False)
    except DispatchError as error:
        return [one_line(f"Credential requests: unavailable ({error})")]
    pending: list[records.CredentialRequest] = answer["pending"] if answer else []
    rows = [
        one_line(
            f"- {row['kind']} · {', '.join(row.get('identifiers') or [])} · "
            f"{row['requested_at']} · {row.get('approve_url') or row['record_id']}"
        )
        for row in pending
        if row.get("state", "pending") == "pending"
    ]
    return [f"Credential requests ({len(rows)}):", *(rows or ["- none"])]


class Whoami(Command):
    """Show this session's id, and whom its token acts for."""

    def run(self, call: Call) -> list[str]:
        me: records.Identity = call.get("whoami")
        if person := me.get("owner") or me.get("login"):
            lines = [f"Session {call.session_id} acts for {person}."]
        elif service := me.get("service"):
            lines = [f"Session {call.session_id} acts for the service {service}."]
        else:
            lines = [f"Session {call.session_id} uses a shared token, and acts for no one person."]
        if me.get("session") not in (None, "", call.session_id):
            lines.append(f"The token is for session {me['session']}, so writes will be refused.")
        if project := me.get("project"):
            lines.append(f"The token reaches project {project} only.")
        return lines
