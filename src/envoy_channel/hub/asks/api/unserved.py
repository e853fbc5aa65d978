"""The parts of Dispatch that the hub does not have.

Reads that a served command makes on the side get an empty result. The rest is refused by name.
"""

from envoy_channel.hub.asks.call import ApiCall, Endpoints
from envoy_channel.hub.asks.inputs import not_served, quoted
from envoy_channel.protocol.dispatch_records import Coverage, References
from envoy_channel.protocol.http import Json
from envoy_channel.util.errors import Refusal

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
    named = call.query_values("to") + call.query_values("from")
    return {"node": {"ref": next(iter(named), None)}, "edges": []}


@endpoints.add("GET /issues/{key}/references")
def referenced_documents(call: ApiCall, key: str) -> References:
    return {"members": [], "truncated": False}


@endpoints.add("GET /issues/{key}/coverage")
def coverage(call: ApiCall, key: str) -> Coverage:
    return {"gaps": []}


@endpoints.add("GET /projects/{project}/architecture-sources")
@endpoints.add("GET /credential-requests")
def nothing(call: ApiCall, project: str = "") -> list[object]:
    return []
