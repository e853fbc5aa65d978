"""Finds the topic for what a model has at hand: a URL, a number, or its own branch."""

from envoy_channel.hub.webhooks.github.payloads import Item
from envoy_channel.hub.webhooks.polling.access import Follower, Repo
from envoy_channel.hub.webhooks.polling.gh import Unreadable
from envoy_channel.hub.webhooks.polling.reader import GitHubApi, Reader
from envoy_channel.protocol.sources import Reference, everything_about

MAX_REMOTES = 3
"""Each is tried as the source and as the destination of a branch's pull request."""


async def topic_for(reference: Reference, follower: Follower, api: GitHubApi) -> str:
    """Raises `Unreadable`."""
    remotes = list((await follower.remotes()).values())
    if reference.kind:
        return _topic_of_url(reference, remotes)
    if reference.repo:
        repo = await follower.readable(Repo("", reference.repo).words)
        return await _topic_of_number(repo, reference.number, api)
    if not remotes:
        raise Unreadable("this session's folder has no git remote on GitHub; give a URL")
    if reference.number:
        return await _topic_of_number(remotes[0], reference.number, api)
    branch = await follower.branch()
    if not branch:
        raise Unreadable("this session's checkout is on no branch; give a URL or a number")
    return await _topic_of_branch(branch, await follower.remotes(), api)


def _topic_of_url(url: Reference, remotes: list[Repo]) -> str:
    # A topic names no host, so the remote's would be polled for it.
    hosts = {repo.host for repo in remotes if repo.name.lower() == url.repo.lower()}
    if hosts and url.host not in hosts:
        raise Unreadable(f"this project's {url.repo} is not on {url.host}")
    return everything_about(url.repo, url.kind, url.number)


async def _topic_of_number(repo: Repo, number: int, api: GitHubApi) -> str:
    reader = Reader(api, repo)
    await reader.repository()
    item = await reader.item("issues", number)
    return everything_about(repo.name, "pr" if item.pull_request else "issue", number)


async def _topic_of_branch(branch: str, by_name: dict[str, Repo], api: GitHubApi) -> str:
    """Its open pull request, from any remote into any. With none, its workflow runs."""
    repos = list(dict.fromkeys(by_name.values()))
    remotes = [repo for repo in repos if repo.host == repos[0].host][:MAX_REMOTES]
    # In a fork, the person's own remote is the last.
    owners = dict.fromkeys(repo.name.partition("/")[0] for repo in reversed(remotes))
    for base in remotes:
        reader = Reader(api, base)
        await reader.repository()
        for owner in owners:
            pulls = await reader.every("/pulls", Item, query={"head": f"{owner}:{branch}"})
            if pulls:
                return everything_about(base.name, "pr", pulls[0].number)
    return everything_about(by_name.get("origin", remotes[0]).name, "branch", branch)
