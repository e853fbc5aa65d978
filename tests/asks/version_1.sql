-- A database as version 1 left it: one open ask, whose event is not yet published.
-- Never edit it.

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

PRAGMA user_version = 1;

INSERT INTO projects (doc) VALUES ('{"key":"INBOX","name":"Inbox","created_at":"2030-01-01T00:00:00.000000Z"}');
INSERT INTO issues (doc) VALUES ('{"key":"INBOX-1","project":"INBOX","number":1,"title":"Questions from agents","status":"in_progress","rank":1,"labels":[],"blocked_by":[],"external_links":[],"components":{"mode":"inherit","ids":[],"unknown":[],"reason":null,"inherited_from":null},"created_by":{"kind":"system","id":"hub"},"created_at":"2030-01-01T00:00:00.000000Z","updated_at":"2030-01-01T00:00:00.000000Z","priority":null,"parent":null,"assignee":null,"claim":null,"route":null,"repo":null,"resolved_repo":null,"closed_at":null,"primary_artifact_id":null}');
INSERT INTO asks (doc) VALUES ('{"id":"858cc103-8bb1-4aaa-aa28-2c511cf0fec8","issue_key":"INBOX-1","author":{"kind":"session","id":"asker"},"kind":"question","question":"Ship today?","options":[{"label":"Yes"},{"label":"No"}],"multiple":false,"urgency":"med","anchor":null,"state":"open","answer":null,"opened_event_id":1893456001000000,"created_at":"2030-01-01T00:00:01.000000Z","edited_at":null}');
INSERT INTO followers (ask_id, session_id, since) VALUES ('858cc103-8bb1-4aaa-aa28-2c511cf0fec8', 'asker', '2030-01-01T00:00:01.000000Z');
INSERT INTO events (id, doc) VALUES (1893456001000000, '{"id":1893456001000000,"issue_key":"INBOX-1","seq":1,"type":"ask.opened","actor":{"kind":"session","id":"asker"},"notify":false,"created_at":"2030-01-01T00:00:01.000000Z","payload":{"id":"858cc103-8bb1-4aaa-aa28-2c511cf0fec8","issue_key":"INBOX-1","author":{"kind":"session","id":"asker"},"kind":"question","question":"Ship today?","options":[{"label":"Yes"},{"label":"No"}],"multiple":false,"urgency":"med","anchor":null,"state":"open","answer":null,"opened_event_id":1893456001000000,"created_at":"2030-01-01T00:00:01.000000Z","edited_at":null}}');
INSERT INTO outbox (id, envelope) VALUES (1, '{"event_id":"dispatch-1893456001000000","dedupe_key":"dispatch-1893456001000000","trace_id":"dispatch-1893456001000000","source":"dispatch","source_event_id":"1893456001000000","topic":"notifications.dispatch.issue.INBOX-1.ask.opened","issued_at":1893456001000,"payload_summary":"INBOX-1 ask opened: Ship today?","payload":"{\"id\":1893456001000000,\"issue_key\":\"INBOX-1\",\"seq\":1,\"type\":\"ask.opened\",\"actor\":{\"kind\":\"session\",\"id\":\"asker\"},\"notify\":false,\"created_at\":\"2030-01-01T00:00:01.000000Z\",\"payload\":{\"id\":\"858cc103-8bb1-4aaa-aa28-2c511cf0fec8\",\"issue_key\":\"INBOX-1\",\"author\":{\"kind\":\"session\",\"id\":\"asker\"},\"kind\":\"question\",\"question\":\"Ship today?\",\"options\":[{\"label\":\"Yes\"},{\"label\":\"No\"}],\"multiple\":false,\"urgency\":\"med\",\"anchor\":null,\"state\":\"open\",\"answer\":null,\"opened_event_id\":1893456001000000,\"created_at\":\"2030-01-01T00:00:01.000000Z\",\"edited_at\":null},\"quiet\":false}","source_session":"asker","urgency":"med"}');
INSERT INTO searchable (number, id, kind, issue_key, project) VALUES (1, '858cc103-8bb1-4aaa-aa28-2c511cf0fec8', 'ask', 'INBOX-1', 'INBOX');
INSERT INTO words (rowid, text) VALUES (1, 'Ship today? Yes No');
