-- What version 2 added to that database. Never edit it.

ALTER TABLE asks ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE comments ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE messages ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE events ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE searchable ADD COLUMN member TEXT NOT NULL DEFAULT '';
PRAGMA user_version = 2;
