//! Databases that exist for one measurement of the load harness.
//!
//! Each has a new, random name and is removed when dropped. Of the database that the user named, only the
//! connection is used: nothing in it is read or written.

use std::path::Path;

use anyhow::{Context, Result};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tokio::runtime::{Builder, Runtime};
use url::Url;

/// An empty database. Its methods block, so they must not be called from asynchronous code.
pub struct Throwaway {
    url: String,
    kind: Kind,
    runtime: Runtime,
}

enum Kind {
    Postgres { cluster_url: String, name: String, empty_bytes: i64 },
    Sqlite,
}

impl Throwaway {
    /// Creates a database on the PostgreSQL cluster that `cluster_url` leads to.
    pub fn postgres(cluster_url: &str) -> Result<Self> {
        let name = format!("mcp_vfs_bench_{}", uuid::Uuid::new_v4().simple());
        let mut url = Url::parse(cluster_url).context("DATABASE_URL is not a URL")?;
        url.set_path(&name);
        // A `dbname` parameter would beat the path, and lead back to the user's own database.
        if url.query_pairs().any(|(key, _)| key == "dbname") {
            let kept: Vec<_> = url.query_pairs().into_owned().filter(|(key, _)| key != "dbname").collect();
            url.query_pairs_mut().clear().extend_pairs(kept);
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(execute(cluster_url, format!("CREATE DATABASE {name} TEMPLATE template0")))
            .context("could not create a throwaway database; DATABASE_URL must name a role with CREATEDB")?;
        let empty_bytes = runtime.block_on(number(cluster_url, SIZE, &name));
        let kind =
            Kind::Postgres { cluster_url: cluster_url.into(), name, empty_bytes: *empty_bytes.as_ref().unwrap_or(&0) };
        // Built before the size is known to be good, so that a failure still drops the database.
        let database = Self { url: url.into(), kind, runtime };
        empty_bytes.map(|_| database)
    }

    /// Names a SQLite file in `directory`, which the caller removes.
    pub fn sqlite(directory: &Path) -> Result<Self> {
        let url = format!("sqlite://{}", directory.join("bench.db").display());
        Ok(Self { url, kind: Kind::Sqlite, runtime: Builder::new_current_thread().enable_all().build()? })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// How much larger it is than an empty database, write-ahead log aside.
    pub fn size_bytes(&self) -> Result<u64> {
        let bytes = self.runtime.block_on(async {
            match &self.kind {
                Kind::Postgres { cluster_url, name, empty_bytes } => {
                    anyhow::Ok(number(cluster_url, SIZE, name).await? - empty_bytes)
                }
                Kind::Sqlite => {
                    let mut connection = SqliteConnection::connect(&self.url).await?;
                    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
                    Ok(sqlx::query_scalar(size).fetch_one(&mut connection).await?)
                }
            }
        })?;
        Ok(bytes.try_into().unwrap_or(0))
    }

    /// Whether a statement is running in it. SQLite's work is that of the process which has it open.
    pub fn is_busy(&self) -> Result<bool> {
        let Kind::Postgres { cluster_url, name, .. } = &self.kind else { return Ok(false) };
        let running = "SELECT count(*) FROM pg_stat_activity
                       WHERE datname = $1 AND state <> 'idle' AND backend_type = 'client backend'";
        Ok(self.runtime.block_on(number(cluster_url, running, name))? > 0)
    }

    /// Does now what PostgreSQL's autovacuum would do at some moment of a measurement.
    pub fn vacuum(&self) -> Result<()> {
        match self.kind {
            Kind::Postgres { .. } => self.runtime.block_on(execute(&self.url, "VACUUM ANALYZE".into())),
            Kind::Sqlite => Ok(()),
        }
    }
}

impl Drop for Throwaway {
    fn drop(&mut self) {
        if let Kind::Postgres { cluster_url, name, .. } = &self.kind
            && let Err(error) =
                self.runtime.block_on(execute(cluster_url, format!("DROP DATABASE {name} WITH (FORCE)")))
        {
            eprintln!("could not drop the database {name}; drop it by hand: {error}");
        }
    }
}

const SIZE: &str = "SELECT pg_database_size($1::name)";

// Each statement has its own connection, because the harness crashes the cluster on request.

async fn execute(url: &str, statement: String) -> Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    // The only text that is ever formatted into a statement is the generated name.
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
    Ok(connection.close().await?)
}

async fn number(url: &str, query: &'static str, database: &str) -> Result<i64> {
    let mut connection = PgConnection::connect(url).await?;
    let number = sqlx::query_scalar(query).bind(database).fetch_one(&mut connection).await?;
    connection.close().await?;
    Ok(number)
}
