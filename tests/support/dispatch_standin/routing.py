"""The route table, and the decoding of bodies that refuses unknown keys and nulls."""

import re
from dataclasses import dataclass

ROUTES = []


class Refused(Exception):
    def __init__(self, status, code, text, **extra):
        super().__init__(text)
        self.status = status
        self.body = {"error": text, "code": code, **extra}


@dataclass
class Nullable:
    shape: object


ORIGIN = dict.fromkeys(("host", "machine", "cwd", "tmux", "pane", "session_title"), str)
ACTOR = {"actor!": {"kind!": str, "id!": str, "origin": ORIGIN}}


def route(method, path, body=None, query=()):
    """Serve `path`, whose `{}` are passed to the handler. A key ending in `!` is required."""

    def add(handler):
        ROUTES.append((method, re.compile(path.replace("{}", "([^/]+)")), body, query, handler))
        return handler

    return add


def decode(value, shape, where="body"):
    if isinstance(shape, Nullable):
        if value is not None:
            decode(value, shape.shape, where)
    elif isinstance(shape, dict):
        decode(value, dict, where)
        shapes = {key.rstrip("!"): inner for key, inner in shape.items()}
        need(set(value) <= set(shapes), f"unknown field {set(value) - set(shapes)} in {where}")
        for key in shape:
            need(not key.endswith("!") or key[:-1] in value, f"{where} lacks {key[:-1]}")
        for key, inner in value.items():
            decode(inner, shapes[key], f"{where}.{key}")
    elif isinstance(shape, list):
        decode(value, list, where)
        for inner in value:
            decode(inner, shape[0], f"{where}[]")
    elif isinstance(shape, tuple):
        need(value in shape, f"{where} is not one of {shape}")
    else:
        need(type(value) is shape, f"{where} is not {shape.__name__}")
        need(shape is not str or "\0" not in value, f"{where} holds U+0000")


def need(condition, text, status=400, code="INVALID_JSON"):
    if not condition:
        raise Refused(status, code, text)


def cap(text, limit):
    length = len(text.encode("utf-16-le")) // 2
    need(length <= limit, f"too long: {length}/{limit}", code="CAP_EXCEEDED")


def found(table, key, code="NOT_FOUND"):
    need(key in table, "not found", 404, code)
    return table[key]


def by_id(table, key, kind):
    uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", key)
    need(uuid, f"{kind} id must be a UUID", code=f"{kind.upper()}_ID_INPUT")
    return found(table, key)
