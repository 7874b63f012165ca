-- Row-level security for mcp-vfs. Run it after schema.sql, as the same role, with `mcp-vfs init --rls` or
--   psql "$DATABASE_URL" -v ON_ERROR_STOP=1 -f sql/rls.sql
-- Then give the role a password (`\password vfs_app` in psql), connect as it, and set VFS_ENABLE_RLS=true.
--
-- vfs_app sees every store, and the one session that its transaction names in app.vfs_session_id.
-- That stops a faulty query. It does not stop someone who holds the password, who can name any session.

BEGIN;
SET LOCAL client_min_messages = warning;

DO $$
DECLARE
    contents text;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('mcp_vfs'), 0);
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'vfs_app') THEN
        BEGIN
            CREATE ROLE vfs_app LOGIN;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            -- Roles belong to the cluster, so another database may just have made it.
        END;
    END IF;

    ALTER TABLE mcp_vfs.namespaces ENABLE ROW LEVEL SECURITY;
    DROP POLICY IF EXISTS own ON mcp_vfs.namespaces;
    CREATE POLICY own ON mcp_vfs.namespaces USING (mcp_vfs.is_own(kind, name));

    FOREACH contents IN ARRAY ARRAY['entries', 'chunks', 'changes', 'pages'] LOOP
        EXECUTE format('ALTER TABLE mcp_vfs.%I ENABLE ROW LEVEL SECURITY', contents);
        EXECUTE format('DROP POLICY IF EXISTS own ON mcp_vfs.%I', contents);
        EXECUTE format('CREATE POLICY own ON mcp_vfs.%I USING ((SELECT true FROM mcp_vfs.namespaces n WHERE n.id = namespace))',
                       contents);
    END LOOP;
END $$;

GRANT USAGE ON SCHEMA mcp_vfs TO vfs_app;
GRANT SELECT ON mcp_vfs.format, vfs_nodes TO vfs_app;
GRANT SELECT, DELETE ON vfs_sessions TO vfs_app;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON mcp_vfs.namespaces, mcp_vfs.entries, mcp_vfs.chunks, mcp_vfs.changes, mcp_vfs.pages TO vfs_app;
GRANT EXECUTE ON FUNCTION mcp_vfs.candidates TO vfs_app;

COMMIT;
