"""How a call to Dispatch fails, and how a failed answer is put into words."""

import re

from envoy_channel.protocol.http import Json, Request, Response
from envoy_channel.util import jsontext
from envoy_channel.util.errors import EnvoyError
from envoy_channel.util.text import head, one_line

_EXCERPT = 300
_SECRET_RUN = 8


class DispatchError(EnvoyError):
    """The call failed.

    `status` is 0 when nothing answered. `code` is empty unless the refusal is Dispatch's own.
    """

    def __init__(self, text: str, *, status: int = 0, body: Json | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.body = body or {}
        self.code = str(body.get("code") or f"HTTP_{status}") if body else ""
        self.uncertain = False
        """Whether a write may have taken effect."""

    @property
    def no_route(self) -> bool:
        """Whether the server lacks the route, rather than the thing asked for."""
        return self.status == 404 and self.body.get("error", "").startswith("no route for ")

    @property
    def not_found(self) -> bool:
        return self.status == 404 and bool(self.code) and not self.no_route

    def adding(self, sentence: str) -> "DispatchError":
        """This error with `sentence` after its text."""
        self.args = (f"{str(self).rstrip('.')}. {sentence}",)
        return self


def parsed(response: Response) -> object:
    """The body as JSON, or the response itself when it is something else."""
    try:
        return jsontext.parse(response.body)
    except ValueError:
        return response


def refusal(request: Request, response: Response, token: str) -> DispatchError:
    """Dispatch's own words, or else a line from whatever answered in its place."""
    body = parsed(response)
    if isinstance(body, dict) and isinstance(body.get("error"), str):
        text = body["error"]
        # A very short token would match ordinary words, and protects nothing.
        if len(token) >= _SECRET_RUN:
            text = text.replace(token, "[token]")
        return DispatchError(text, status=response.status, body=body)
    page = excerpt(response.body[:16384].decode(errors="replace"), token)
    return DispatchError(
        f"{request.method} {request.url} answered {response.status}, but not as Dispatch does "
        f"(a proxy?): {page or 'an empty page'}",
        status=response.status,
    )


def excerpt(page: str, token: str) -> str:
    """The start of `page` as one line, with no markup and no credential that it may quote."""
    from html import unescape

    page = re.sub(r"(?is)<(script|style)\b.*?(?:</\1\s*>|\Z)|<[^<>]*>", " ", page)
    page = re.sub(
        r"(?i)\b(authorization\W*:\W*(?:bearer|basic|dpop)?|bearer)\s*[^\s\"']+",
        r"\1 [token]",
        one_line(unescape(page)),
    )
    return head(_without_runs(page, token), _EXCERPT)


def _without_runs(text: str, token: str) -> str:
    """A page may cut or wrap the token, so any eight characters of it in a row are hidden."""
    size = min(_SECRET_RUN, len(token))
    runs = {token[start : start + size] for start in range(len(token) - size + 1)} - {""}
    pieces: list[str] = []
    hidden_to = -1
    for index, character in enumerate(text):
        if text[index : index + size] in runs:
            if index > hidden_to:
                pieces.append("[token]")
            hidden_to = index + size
        elif index >= hidden_to:
            pieces.append(character)
    return "".join(pieces)
