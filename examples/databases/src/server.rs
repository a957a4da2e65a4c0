//! One pass's session with the server, and the only way for a user's text to get into a statement.

use std::{env, fmt};

use kube::ResourceExt;
use postgres_protocol::escape::escape_identifier;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use tokio_postgres::{Client, NoTls, Row, error::SqlState, types::ToSql};
use trimtab::{Error, Result};

use crate::resource::Database;

/// A session that opens on first use and holds a lock for one `Database`.
///
/// The server frees the lock only when it has finished the session's last statement. So a new session sees all that
/// an earlier one did, even one whose process was killed halfway.
pub(crate) struct Server {
    lock: String,
    client: Mutex<Option<Client>>,
}

impl Server {
    pub(crate) fn session_for(database: &Database) -> Self {
        Self { lock: database.uid().unwrap_or_default(), client: Mutex::default() }
    }

    pub(crate) async fn query(&self, query: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        Ok(self.client().await?.query(query, parameters).await?)
    }

    /// Several statements are one transaction.
    pub(crate) async fn execute(&self, statements: &str) -> Result<()> {
        self.client().await?.batch_execute(statements).await.map_err(explain)
    }

    async fn client(&self) -> Result<MappedMutexGuard<'_, Client>> {
        let mut slot = self.client.lock().await;
        let client = match slot.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        Ok(MutexGuard::map(slot, |slot| slot.insert(client)))
    }

    async fn connect(&self) -> Result<Client> {
        let url = env::var("POSTGRES_URL");
        let url = url.map_err(|_| Error::terminal("the operator needs POSTGRES_URL").reason("NotConfigured"))?;
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
        tokio::spawn(connection);
        client.execute("SELECT pg_advisory_lock(hashtextextended($1, 0))", &[&self.lock]).await?;
        Ok(client)
    }
}

fn explain(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else { return error.into() };
    match *refusal.code() {
        SqlState::DUPLICATE_OBJECT | SqlState::DUPLICATE_DATABASE => Error::wait(refusal.message()).reason("NotOwned"),
        SqlState::RESERVED_NAME => Error::terminal(refusal.message()),
        _ => Error::retry(refusal.message()),
    }
}

/// The name of a role or a database. It prints in quotes, since such names cannot be sent as parameters.
pub(crate) struct SqlName(String);

impl SqlName {
    /// Refuses what the server would silently cut short, and so take for another name.
    pub(crate) fn new(name: &str) -> Result<Self> {
        if !(1..=63).contains(&name.len()) || name.contains('\0') {
            return Err(Error::terminal(format!("the name {name:?} must have 1 to 63 bytes, and no NUL")));
        }
        Ok(Self(name.into()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SqlName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape_identifier(&self.0))
    }
}
