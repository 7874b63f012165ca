//! A database of one test's own, and SQL on it from outside the server.

use sqlx::{AssertSqlSafe, ColumnIndex, Connection, Decode, PgConnection, Row, SqliteConnection};
use tempfile::TempDir;
use url::Url;

use super::{Cluster, Launch, eventually};

/// A database that starts empty, without even the schema.
pub struct Database {
    url: String,
    _directory: Option<TempDir>,
}

impl Database {
    pub fn sqlite() -> Database {
        let directory = TempDir::new().unwrap();
        let url = format!("sqlite://{}", directory.path().join("vfs.db").display());
        Database { url, _directory: Some(directory) }
    }

    /// A new database in the shared cluster.
    pub fn postgres() -> Database {
        Cluster::shared().database()
    }

    /// The database at a URL that the caller has prepared.
    pub fn at(url: String) -> Database {
        Database { url, _directory: None }
    }

    /// The same PostgreSQL database, reached through a proxy or pooler on a loopback port.
    pub fn through(&self, port: u16) -> Database {
        self.with_url(|url| url.set_port(Some(port)).unwrap())
    }

    /// The same PostgreSQL database, as another role.
    pub fn as_role(&self, role: &str) -> Database {
        self.with_url(|url| url.set_username(role).unwrap())
    }

    fn with_url(&self, change: impl FnOnce(&mut Url)) -> Database {
        let mut url = Url::parse(&self.url).unwrap();
        change(&mut url);
        Database::at(url.into())
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The name of a PostgreSQL database, or of SQLite's file.
    pub fn name(&self) -> String {
        Url::parse(&self.url).unwrap().path_segments().unwrap().next_back().unwrap().to_owned()
    }

    pub fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    /// The binary, set to use this database and to create its schema.
    pub fn server(&self) -> Launch {
        Launch::new().env("DATABASE_URL", &self.url).env("VFS_AUTO_INIT", "true")
    }

    /// Runs statements on a new connection, and returns their rows with every value as text, or `NULL`.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        self.try_sql(statements).unwrap_or_else(|cause| panic!("{statements}: {cause}"))
    }

    /// The single value that a query returns.
    #[track_caller]
    pub fn value(&self, query: &str) -> String {
        let mut values = self.sql(query).concat();
        assert_eq!(values.len(), 1, "{query}: {values:?}");
        values.remove(0)
    }

    /// The name of one of the server's own tables.
    pub fn table(&self, name: &str) -> String {
        if self.is_postgres() { format!("mcp_vfs.{name}") } else { name.to_owned() }
    }

    /// How many rows one of the server's own tables has.
    pub fn rows(&self, table: &str) -> u64 {
        self.value(&format!("SELECT count(*) FROM {}", self.table(table))).parse().unwrap()
    }

    /// Waits until the search index covers the head of every namespace.
    pub fn await_index(&self) {
        let behind = format!(r#"SELECT id FROM {} WHERE "indexed" < revision"#, self.table("namespaces"));
        eventually("the index is complete", || self.sql(&behind).is_empty().then_some(()));
    }

    /// The id of the one session that the database holds.
    #[track_caller]
    pub fn only_session(&self) -> String {
        self.value("SELECT id FROM vfs_sessions WHERE NOT is_persistent")
    }

    /// Waits until no statement of a process that has died can still be running.
    pub fn await_no_connections(&self) {
        let others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        eventually("all connections are gone", || (!self.is_postgres() || self.sql(others).is_empty()).then_some(()));
    }

    pub fn try_sql(&self, statements: &str) -> sqlx::Result<Vec<Vec<String>>> {
        let query = || sqlx::raw_sql(AssertSqlSafe(statements.to_owned()));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            if self.is_postgres() {
                let mut connection = PgConnection::connect(&self.url).await?;
                let rows = query().fetch_all(&mut connection).await;
                connection.close().await?;
                rows?.iter().map(as_text).collect()
            } else {
                let mut connection = SqliteConnection::connect(&self.url).await?;
                let rows = query().fetch_all(&mut connection).await;
                connection.close().await?;
                rows?.iter().map(as_text).collect()
            }
        })
    }
}

fn as_text<R: Row>(row: &R) -> sqlx::Result<Vec<String>>
where
    usize: ColumnIndex<R>,
    for<'r> Option<String>: Decode<'r, R::Database>,
{
    let text = |column| Ok(row.try_get_unchecked::<Option<String>, _>(column)?.unwrap_or_else(|| "NULL".into()));
    (0..row.len()).map(text).collect()
}
