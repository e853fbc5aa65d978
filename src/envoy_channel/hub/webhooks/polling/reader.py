"""Reads GitHub's REST API as its "Best practices" ask: in turn, on condition, and page by page."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlencode

import anyio

from envoy_channel.hub.services import Services
from envoy_channel.hub.webhooks.github.payloads import Item, Repository
from envoy_channel.hub.webhooks.payload import Payload
from envoy_channel.hub.webhooks.polling.access import Repo
from envoy_channel.hub.webhooks.polling.allowance import Allowance, poll_interval
from envoy_channel.hub.webhooks.polling.gh import Gh, Unreadable, signed_out
from envoy_channel.hub.webhooks.records import Records
from envoy_channel.protocol.http import Response
from envoy_channel.util import jsontext
from envoy_channel.util.text import head, one_line, printable

P = TypeVar("P", bound=Payload)

PAGE_SIZE = 100
MAX_PAGES = 10
KEPT_PAGES = 100
REFUSED_SECONDS = 60
"""Before a refused request is made again. Each one counts against the allowance."""
LOG_LINES = 30
LOG_CHARACTERS = 2000

_PUBLIC_ONLY = (
    "a team's hub polls public repositories only, since all members share its topics. For a "
    "private one, give the hub a webhook"
)
_LOG_NOISE = re.compile(r"^\ufeff?\d{4}-\S+Z ?|\x1b\[[0-9;]*[A-Za-z]")


class GitHubApi:
    """Makes the hub's requests, one at a time. It owns the allowance of each host."""

    def __init__(self, services: Services) -> None:
        self.gh = Gh(services.site.env)
        self.public_only = not services.site.local
        self._stored = Records(services.bucket("allowances"), Allowance)
        self._allowances: dict[str, Allowance] = {}
        self._turn = anyio.Lock()

    def rest(self, host: str) -> float:
        return self._allowances.get(host, Allowance()).rest(time.time())

    async def request(self, host: str, send: Callable[[], Awaitable[Response]]) -> Response:
        async with self._turn:
            if host not in self._allowances:
                stored, _ = await self._stored.get(host)
                self._allowances[host] = stored or Allowance()
            allowance = self._allowances[host]
            allowance.take(time.time())
            try:
                response = await send()
            except Unreadable:
                allowance.give_back()
                raise
            try:
                allowance.note(response, time.time())
            finally:
                if response.status == 304:
                    allowance.give_back()
                else:
                    await self._stored.put(host, allowance)
            return response


class _Page(NamedTuple):
    etag: str
    rows: list[Any]
    has_next: bool


class Reader:
    """Reads one repository. It keeps the last answers, so that GitHub need only say 304."""

    def __init__(self, api: GitHubApi, repo: Repo) -> None:
        self.repo = repo
        self.public_only = api.public_only
        self.next_poll_at = 0.0
        """The earliest that GitHub wants any of the routes read so far to be polled again."""
        self._api = api
        self._pages: dict[str, _Page] = {}

    async def repository(self) -> Repository:
        """Read this first: it refuses what a team may not see."""
        repository = await self._one("", Repository)
        if repository.private and self.public_only:
            raise Unreadable(_PUBLIC_ONLY, pause=REFUSED_SECONDS, lasting=True)
        return repository

    async def item(self, route: Literal["issues", "pulls"], number: int | str) -> Item:
        """An issue or a pull request, which must still be in this repository."""
        item = await self._one(f"/{route}/{number}", Item)
        # GitHub redirects to wherever an issue was transferred, which may be private.
        home = "/".join(item.html_url.split("/")[-4:-2]).lower()
        if home != self.repo.name.lower() and home != (await self.repository()).full_name.lower():
            text = f"#{number} has been transferred to another repository: follow it there"
            raise Unreadable(text, pause=REFUSED_SECONDS, lasting=True)
        return item

    async def every(
        self,
        path: str,
        model: type[P],
        key: str = "",
        *,
        query: Mapping[str, object] | None = None,
        is_last: Callable[[Sequence[P]], bool] | None = None,
    ) -> list[P]:
        """A list, which some routes have under a `key`.

        With `is_last`, only its start: up to the page that it accepts, or the last that is allowed.
        """
        query = {"per_page": PAGE_SIZE, **(query or {})}
        rows: list[P] = []
        for number in range(1, MAX_PAGES + 1):
            page = await self._page(f"{path}?{urlencode({**query, 'page': number})}", model, key)
            rows += page.rows
            # A full page stays the same when the next one begins, so its 304 tells nothing.
            may_have_next = page.has_next or len(page.rows) == query["per_page"]
            if not may_have_next or (is_last and (number == MAX_PAGES or is_last(page.rows))):
                return rows
        raise Unreadable(
            f"{self.repo.name}{path} has over {len(rows) - 1} entries, too many to poll",
            pause=3600,
            lasting=True,
        )

    async def end_of_log(self, job: int) -> str:
        """The lines that lead up to a job's last error. What comes after that is cleaning up."""
        host = self.repo.host
        path = f"repos/{self.repo.name}/actions/jobs/{job}/logs"
        response = await self._api.request(host, partial(self._api.gh.get_log, host, path))
        if response.status != 200:
            return ""
        log = response.body.decode(errors="replace")
        before, marker, after = log.rpartition("##[error]")
        if marker:
            log = before + marker + after.partition("\n")[0]
        lines = (_LOG_NOISE.sub("", line) for line in log.splitlines()[-LOG_LINES:])
        return "\n".join(lines)[-LOG_CHARACTERS:]

    async def _one(self, path: str, model: type[P]) -> P:
        found: P = (await self._page(path, model, None)).rows[0]
        return found

    async def _page(self, path: str, model: type[Payload], key: str | None) -> _Page:
        """`key` is None for a single object."""
        page = self._pages.get(path)
        host = self.repo.host
        get = partial(self._api.gh.get, host, f"repos/{self.repo.name}{path}")
        response = await self._api.request(host, partial(get, page.etag if page else ""))
        self.next_poll_at = max(self.next_poll_at, time.time() + poll_interval(response))
        if response.status == 200:
            rows = await anyio.to_thread.run_sync(_rows, response.body, model, key)
            has_next = 'rel="next"' in response.headers.get("link", "")
            page = _Page(response.headers.get("etag", ""), rows, has_next)
        elif response.status != 304 or page is None:
            raise self._failure(path, response)
        # The page that was read longest ago, such as an earlier commit's, makes room.
        self._pages.pop(path, None)
        self._pages[path] = page
        if len(self._pages) > KEPT_PAGES:
            del self._pages[next(iter(self._pages))]
        return page

    def _failure(self, path: str, response: Response) -> Unreadable:
        host = self.repo.host
        if response.status == 401:
            return signed_out(host, REFUSED_SECONDS)
        if response.status not in (403, 404, 410, 451):
            return Unreadable(f"{host} answers with status {response.status}")
        if self.public_only and not path:  # The answer must not tell private from absent.
            return Unreadable(_PUBLIC_ONLY, pause=REFUSED_SECONDS, lasting=True)
        said = (jsontext.parse_object(response.body) or {}).get("message", "")
        return Unreadable(
            f"{host} answers {response.status} ({head(printable(one_line(str(said))), 200)}) for "
            f"{self.repo.name}{path.partition('?')[0]}. Check that it exists, and with "
            "`gh auth status` that the account may read it",
            pause=REFUSED_SECONDS,
            lasting=True,
        )


def _rows(body: bytes, model: type[Payload], key: str | None) -> list[Payload]:
    try:
        document = jsontext.parse(jsontext.well_formed(body))
        rows = [document] if key is None else document[key] if key else document
        return [model.model_validate(row) for row in rows]
    except (ValueError, LookupError, TypeError):
        raise Unreadable("the answer was cut short, or was not GitHub's") from None
