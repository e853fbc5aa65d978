"""The database's layout, as the steps that build it. `PRAGMA user_version` counts those taken.

A record is stored once, as the JSON that the API serves. The columns that queries need are
generated from that JSON, so the two cannot disagree.

A released step never changes: add another, and a copy of it to the tests.
"""

import sqlite3
from collections.abc import Sequence

from envoy_channel.util.errors import Refusal

_VERSION_1 = """
CREATE TABLE projects (
    doc TEXT NOT NULL,
    key TEXT AS (json_extract(doc, '$.key')) STORED UNIQUE
);
CREATE TABLE issues (
    doc TEXT NOT NULL,
    key TEXT AS (json_extract(doc, '$.key')) STORED UNIQUE,
    project TEXT AS (json_extract(doc, '$.project')) STORED,
    number INTEGER AS (json_extract(doc, '$.number')) STORED,
    title TEXT AS (json_extract(doc, '$.title')) STORED,
    status TEXT AS (json_extract(doc, '$.status')) STORED,
    priority INTEGER AS (json_extract(doc, '$.priority')) STORED,
    parent TEXT AS (json_extract(doc, '$.parent')) STORED,
    route TEXT AS (json_extract(doc, '$.route')) STORED,
    rank INTEGER AS (json_extract(doc, '$.rank')) STORED,
    updated_at TEXT AS (json_extract(doc, '$.updated_at')) STORED
);
CREATE INDEX issues_by_number ON issues (project, number);
CREATE INDEX issues_by_rank ON issues (project, rank, status, priority, updated_at);
CREATE INDEX issues_by_parent ON issues (parent, rank) WHERE parent IS NOT NULL;
CREATE TABLE links (url TEXT PRIMARY KEY COLLATE NOCASE, issue_key TEXT NOT NULL);
CREATE INDEX links_by_issue ON links (issue_key);

CREATE TABLE asks (
    doc TEXT NOT NULL,
    id TEXT AS (json_extract(doc, '$.id')) STORED UNIQUE,
    issue_key TEXT AS (json_extract(doc, '$.issue_key')) STORED,
    state TEXT AS (json_extract(doc, '$.state')) STORED,
    author TEXT AS (json_extract(doc, '$.author.id')) STORED,
    created_at TEXT AS (json_extract(doc, '$.created_at')) STORED
);
CREATE INDEX asks_by_issue ON asks (issue_key, state);
CREATE INDEX asks_by_author ON asks (author, state);
CREATE INDEX asks_by_state ON asks (state);
CREATE TABLE followers (
    ask_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    since TEXT NOT NULL,
    PRIMARY KEY (ask_id, session_id)
) WITHOUT ROWID;

CREATE TABLE comments (
    doc TEXT NOT NULL,
    id TEXT AS (json_extract(doc, '$.id')) STORED UNIQUE,
    issue_key TEXT AS (json_extract(doc, '$.issue_key')) STORED,
    ask_id TEXT AS (json_extract(doc, '$.ask_id')) STORED,
    reply_to TEXT AS (json_extract(doc, '$.reply_to')) STORED
);
CREATE INDEX comments_by_issue ON comments (issue_key);
CREATE INDEX comments_by_ask ON comments (ask_id) WHERE ask_id IS NOT NULL;
CREATE INDEX comments_by_thread ON comments (reply_to) WHERE reply_to IS NOT NULL;

CREATE TABLE messages (
    doc TEXT NOT NULL,
    id TEXT AS (json_extract(doc, '$.id')) STORED UNIQUE,
    issue_key TEXT AS (json_extract(doc, '$.issue_key')) STORED,
    thread TEXT AS (json_extract(doc, '$.thread_id')) STORED,
    target TEXT AS (json_extract(doc, '$.target')) STORED
);
CREATE INDEX messages_by_issue ON messages (issue_key);
CREATE INDEX messages_by_thread ON messages (thread);
CREATE INDEX messages_by_target ON messages (target) WHERE target IS NOT NULL;

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    doc TEXT NOT NULL,
    issue_key TEXT AS (json_extract(doc, '$.issue_key')) STORED,
    seq INTEGER AS (json_extract(doc, '$.seq')) STORED,
    type TEXT AS (json_extract(doc, '$.type')) STORED,
    about TEXT AS (json_extract(doc, '$.payload.id')) STORED
);
CREATE INDEX events_by_issue ON events (issue_key, seq);
CREATE INDEX events_by_subject ON events (about) WHERE about IS NOT NULL;

-- Envelopes that the bus has yet to store.
CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, envelope TEXT NOT NULL);

-- What people wrote that was sent to each session.
CREATE TABLE heard (
    session_id TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    relation TEXT NOT NULL,
    replaced INTEGER NOT NULL,
    at TEXT NOT NULL,
    PRIMARY KEY (session_id, id)
) WITHOUT ROWID;
CREATE INDEX heard_by_time ON heard (session_id, at);

-- The answers given to requests that had an idempotency key.
CREATE TABLE requests (
    key TEXT PRIMARY KEY,
    fingerprint BLOB NOT NULL,
    status INTEGER NOT NULL,
    body BLOB NOT NULL,
    at TEXT NOT NULL
);
CREATE INDEX requests_by_time ON requests (at);

-- A row of `words` has the number of its row in `searchable`.
CREATE TABLE searchable (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    issue_key TEXT NOT NULL,
    project TEXT NOT NULL
);
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2');
"""

# On a team, the member that a row is private to. Empty for a row that is everyone's.
_VERSION_2 = """
ALTER TABLE asks ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE comments ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE messages ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE searchable ADD COLUMN member TEXT NOT NULL DEFAULT '';
"""

STEPS = (_VERSION_1, _VERSION_2)

SCRATCH = """
PRAGMA temp_store = MEMORY;
CREATE VIRTUAL TABLE temp.excerpted USING fts5 (
    text, tokenize = 'porter unicode61 remove_diacritics 2'
);
"""
"""Lasts as long as the connection. It holds one row of `words` while an excerpt is made of it."""


def migrate(db: sqlite3.Connection, steps: Sequence[str] = STEPS) -> None:
    """Take the missing steps. Each happens whole or not at all."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(steps):
        raise Refusal(
            409,
            f"the asks database has version {version}, and this hub knows up to {len(steps)}: "
            "update claude-envoy",
            code="DATABASE_TOO_NEW",
        )
    for number, step in enumerate(steps[version:], version + 1):
        with db:
            db.executescript(f"BEGIN IMMEDIATE; {step}; PRAGMA user_version = {number}")
