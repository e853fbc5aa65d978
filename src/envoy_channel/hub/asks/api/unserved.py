"""The parts of Dispatch that the hub does not have.

Reads that a served command makes on the side get an empty result. The rest is refused by name.
"""

from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.fields import quoted
from envoy_channel.hub.asks.refusal import Refusal, not_served
from envoy_channel.protocol.http import Json

endpoints = Endpoints()

NO_DOCUMENTS = str(not_served("documents"))
_FEATURES = {
    "artifacts": "documents, files or pictures",
    "architecture-sources": "architecture",
    "architecture-source": "architecture",
    "handoffs": "handoffs",
    "results": "verification results",
}


def refusal(method: str, path: str) -> Refusal:
    feature = next((_FEATURES[part] for part in path.split("/") if part in _FEATURES), None)
    return not_served(feature or f"{method} {quoted(path)}")


@endpoints.add("GET /references")
def references(call: ApiCall) -> Json:
    return {"node": {"ref": call.query.get("to") or call.query.get("from")}, "edges": []}


@endpoints.add("GET /issues/*/references")
def referenced_documents(call: ApiCall, key: str) -> Json:
    return {"members": [], "truncated": False}


@endpoints.add("GET /issues/*/coverage")
def coverage(call: ApiCall, key: str) -> Json:
    return {"gaps": []}


@endpoints.add("GET /projects/*/architecture-sources")
@endpoints.add("GET /credential-requests")
def nothing(call: ApiCall, *names: str) -> list[Json]:
    return []
