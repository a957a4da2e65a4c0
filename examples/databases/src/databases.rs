//! Databases. Creating one cannot share a transaction with anything, so its token is its first name, and moves to its
//! comment in the transaction that renames it.

use std::{collections::BTreeSet, time::Duration};

use postgres_protocol::escape::escape_literal;
use trimtab::{
    Cleanup, Error, Result,
    external::{External, Identity},
};

use crate::server::{Server, SqlName};

pub(crate) struct Databases<'a>(pub(crate) &'a Server);

/// A database's name, and who may use it.
pub(crate) struct Access {
    pub(crate) name: SqlName,
    pub(crate) users: BTreeSet<String>,
}

pub(crate) struct Stored {
    pub(crate) oid: u32,
    name: String,
    /// Whether every role on the server may connect, as it may to a new database.
    public: bool,
    /// Those with all three privileges that a database has.
    users: BTreeSet<String>,
}

impl External for Databases<'_> {
    type Spec = Access;
    type State = Stored;

    fn kind(&self) -> &str {
        "database"
    }

    async fn observe(&self, identity: &Identity) -> Result<Option<Stored>> {
        // The owner of a database can give it any comment, so only the operator's own count.
        let query = "SELECT oid, datname,
                            has_database_privilege('public', oid, 'CONNECT'),
                            ARRAY(SELECT pg_get_userbyid(grantee) FROM aclexplode(datacl) WHERE grantee <> 0
                                  GROUP BY grantee HAVING count(DISTINCT privilege_type) = 3)
                     FROM pg_database
                     WHERE pg_get_userbyid(datdba) = current_user
                       AND coalesce(shobj_description(oid, 'pg_database'), datname) = $1::text";
        let rows = self.0.query(query, &[&identity.token()]).await?;
        Ok(rows.first().map(|row| {
            let users = row.get::<_, Vec<String>>(3).into_iter().collect();
            Stored { oid: row.get(0), name: row.get(1), public: row.get(2), users }
        }))
    }

    async fn create(&self, identity: &Identity, _: &Access) -> Result<Stored> {
        self.0.execute(&format!("CREATE DATABASE {} ALLOW_CONNECTIONS false", SqlName::new(identity.token())?)).await?;
        self.observe(identity).await?.ok_or_else(|| Error::retry("the database was dropped as it was created"))
    }

    fn matches(&self, stored: &Stored, access: &Access) -> bool {
        stored.name == access.name.as_str() && !stored.public && stored.users.is_superset(&access.users)
    }

    async fn update(&self, identity: &Identity, stored: Stored, access: &Access) -> Result<Stored> {
        let (name, token) = (&access.name, escape_literal(identity.token()));
        let mut statements = Vec::new();
        if stored.name != name.as_str() {
            statements.push(format!("ALTER DATABASE {} RENAME TO {name}", SqlName::new(&stored.name)?));
        }
        statements.push(format!("COMMENT ON DATABASE {name} IS {token}"));
        statements.push(format!("REVOKE ALL ON DATABASE {name} FROM PUBLIC"));
        for user in &access.users {
            statements.push(format!("GRANT ALL ON DATABASE {name} TO {}", SqlName::new(user)?));
        }
        statements.push(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"));
        self.0.execute(&statements.join(";")).await?;
        Ok(Stored { name: name.as_str().into(), public: false, users: &stored.users | &access.users, ..stored })
    }

    async fn delete(&self, stored: Stored) -> Result<Cleanup> {
        self.0.execute(&format!("DROP DATABASE {} WITH (FORCE)", SqlName::new(&stored.name)?)).await?;
        Ok(Cleanup::Done)
    }

    /// The session's lock waits for every earlier create.
    fn settle_time(&self) -> Duration {
        Duration::ZERO
    }
}
