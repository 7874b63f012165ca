-- The schema of mcp-vfs for SQLite. The server applies it to a new file by itself.
-- The tables are those of ../schema.sql, which explains their columns. Times are microseconds since 1970.

BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS namespaces (
    id               INTEGER PRIMARY KEY AUTOINCREMENT,
    kind             TEXT NOT NULL,
    name             TEXT NOT NULL,
    revision         INTEGER NOT NULL DEFAULT 0,
    commit_id        INTEGER NOT NULL DEFAULT 0,
    horizon          INTEGER NOT NULL DEFAULT 0,
    "indexed"        INTEGER NOT NULL DEFAULT 0,
    superseded_bytes INTEGER NOT NULL DEFAULT 0,
    written_by       INTEGER NOT NULL DEFAULT 0,
    lease_holder     INTEGER NOT NULL DEFAULT 0,
    lease_until      INTEGER NOT NULL DEFAULT 0,
    reserved_by      INTEGER NOT NULL DEFAULT 0,
    reserved_until   INTEGER NOT NULL DEFAULT 0,
    "exclusive"      INTEGER NOT NULL DEFAULT 0,
    created_at       INTEGER NOT NULL,
    updated_at       INTEGER NOT NULL,
    UNIQUE (kind, name)
);

CREATE TABLE IF NOT EXISTS entries (
    namespace INTEGER NOT NULL,
    id        INTEGER NOT NULL,
    parent    INTEGER NOT NULL,
    revision  INTEGER NOT NULL,
    created   INTEGER NOT NULL,
    modified  INTEGER NOT NULL,
    body      INTEGER NOT NULL,
    length    INTEGER NOT NULL,
    nature    INTEGER NOT NULL,
    owns_end  INTEGER NOT NULL,
    name      TEXT NOT NULL,
    PRIMARY KEY (namespace, id)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS chunks (
    namespace INTEGER NOT NULL,
    body      INTEGER NOT NULL,
    start     INTEGER NOT NULL,
    data      BLOB NOT NULL,
    UNIQUE (namespace, body, start)
);

CREATE TABLE IF NOT EXISTS changes (
    namespace INTEGER NOT NULL,
    revision  INTEGER NOT NULL,
    commit_id INTEGER NOT NULL,
    record    BLOB NOT NULL,
    PRIMARY KEY (namespace, revision)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS pages (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    namespace INTEGER NOT NULL,
    body      INTEGER NOT NULL,
    start     INTEGER NOT NULL,
    stop      INTEGER NOT NULL,
    UNIQUE (namespace, body, start)
);

-- The trigrams of `pages`, by its id. No trigger names this table, so that a sqlite3 older than 3.43 can still delete
-- sessions; a row whose page is gone matches nothing, and `gc` removes it.
CREATE VIRTUAL TABLE IF NOT EXISTS page_trigrams
    USING fts5 (trigrams, content = '', contentless_delete = 1, detail = none, tokenize = ascii);

CREATE TRIGGER IF NOT EXISTS remove_contents AFTER DELETE ON namespaces BEGIN
    DELETE FROM entries WHERE namespace = OLD.id;
    DELETE FROM chunks WHERE namespace = OLD.id;
    DELETE FROM changes WHERE namespace = OLD.id;
    DELETE FROM pages WHERE namespace = OLD.id;
END;

CREATE VIEW IF NOT EXISTS vfs_sessions AS
SELECT name AS id, kind = 'store' AS is_persistent, datetime(created_at / 1000000, 'unixepoch') AS created_at
FROM namespaces;

CREATE TRIGGER IF NOT EXISTS remove_session INSTEAD OF DELETE ON vfs_sessions BEGIN
    DELETE FROM namespaces WHERE name = OLD.id AND (kind = 'store') = OLD.is_persistent
        AND datetime(created_at / 1000000, 'unixepoch') = OLD.created_at;
END;

CREATE VIEW IF NOT EXISTS vfs_nodes AS
WITH RECURSIVE children AS MATERIALIZED (SELECT * FROM entries),
tree (session_id, namespace, id, path, body, length, nature, created, modified) AS (
    SELECT name, id, 0, '', 0, 0, 0, created_at, created_at FROM namespaces
    UNION ALL
    SELECT tree.session_id, e.namespace, e.id, tree.path || '/' || e.name, e.body, e.length, e.nature, e.created, e.modified
    FROM tree JOIN children e ON e.namespace = tree.namespace AND e.parent = tree.id WHERE tree.body = 0
)
SELECT session_id, iif(path = '', '/', path) AS path, iif(body = 0, 'directory', 'file') AS node_type,
       iif(body = 0 OR nature <> 0, NULL, coalesce((
           SELECT group_concat(part, '') FROM (
               SELECT substr(data, 1, tree.length - start) AS part FROM chunks
               WHERE namespace = tree.namespace AND body = tree.body AND start < tree.length ORDER BY start)), '')) AS content,
       datetime(created / 1000000, 'unixepoch') AS created_at, datetime(modified / 1000000, 'unixepoch') AS updated_at
FROM tree;

PRAGMA application_id = 1835230835;
PRAGMA user_version = 1;

COMMIT;
