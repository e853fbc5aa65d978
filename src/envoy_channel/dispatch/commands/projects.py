"""Projects, and the repositories that their architecture is imported from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envoy_channel.dispatch.call import Call
from envoy_channel.dispatch.command import PROJECT_FORM, REPOSITORY_FORM, THE_PROJECT, Command
from envoy_channel.dispatch.failures import DispatchError
from envoy_channel.dispatch.fields import Text
from envoy_channel.util.text import one_line

if TYPE_CHECKING:
    from envoy_channel.protocol import dispatch_records as records


class Project(Command):
    """Create a project."""

    fields = (
        Text("key", "What its issues' keys start with", required=True, form=PROJECT_FORM),
        Text("name", "Its name", required=True, most=80),
    )
    example = "--key OPS --name Operations"

    def run(self, call: Call) -> list[str]:
        project: records.Project = call.write("POST", ("projects",), self.args)
        key = project["key"]
        call.details["project"] = key
        return [
            f"Created project {key} ({project['name']}) at {project['created_at']}: "
            f"{call.dashboard}/projects/{key}"
        ]


class Projects(Command):
    """List the projects."""

    def run(self, call: Call) -> list[str]:
        projects: list[records.Project] = call.get("projects")
        rows = [one_line(f"{one['key']} {one['name']}") for one in projects]
        return rows or ["No projects. Create one with dispatch project."]


class ArchitectureSync(Command):
    """Import a project's architecture model from its repositories now."""

    fields = (THE_PROJECT, Text("repo", "Only this repository", form=REPOSITORY_FORM))
    example = "--project OPS"

    def run(self, call: Call) -> list[str]:
        project = self.args["project"]
        call.details["project"] = project
        if repo := self.args.get("repo"):
            path = "projects", project, "architecture-sources", *repo.split("/"), "sync"
            sources = [call.run(call.client.write("POST", path, None))]
        else:
            sources = architecture_sources(call, project, sync=True)
        return [_synced(project, one) for one in sources] or [
            f"{project} has no architecture source."
        ]


def _synced(project: str, source: records.ArchitectureSource) -> str:
    origin = f"{project} from {source['repo']}@{source['branch']}"
    if error := source.get("last_error"):
        return f"Could not sync {origin}: {error}"
    return f"Synced {origin}: commit {source['last_commit']} at {source['last_sync_at']}."


def architecture_sources(
    call: Call, project: str, *, sync: bool = False
) -> list[records.ArchitectureSource]:
    """A project's sources, after importing them if `sync`. Older servers have one at most."""

    def request(route: str) -> list[records.ArchitectureSource]:
        answer: records.ArchitectureSource | list[records.ArchitectureSource] | None
        if sync:
            path = "projects", project, route, "sync"
            answer = call.run(call.client.write_with_status("POST", path, None, patient=False))[1]
        else:
            answer = call.get("projects", project, route, patient=False)
        return [answer] if isinstance(answer, dict) else answer or []

    try:
        return request("architecture-sources")
    except DispatchError as error:
        if not error.no_route:
            raise
    return request("architecture-source")
