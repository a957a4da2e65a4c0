//! Roles that can log in. Each has its token in its comment, which is set in the transaction that creates it.

use std::time::Duration;

use postgres_protocol::{escape::escape_literal, password::scram_sha_256};
use sha2::{Digest, Sha256};
use trimtab::{
    Cleanup, Result,
    external::{External, Identity},
};

use crate::server::{Server, SqlName};

pub(crate) struct Roles<'a>(pub(crate) &'a Server);

#[derive(Clone)]
pub(crate) struct Password(pub(crate) Vec<u8>);

#[derive(Clone)]
pub(crate) struct Role {
    name: String,
    /// Whether it has the name that was asked for, and may log in.
    usable: bool,
    /// What the server keeps in place of the password.
    verifier: String,
    seal: String,
}

impl External for Roles<'_> {
    type Spec = Password;
    type State = Role;

    fn kind(&self) -> &str {
        "role"
    }

    async fn observe(&self, identity: &Identity) -> Result<Option<Role>> {
        let query = "SELECT rolname, rolcanlogin AND rolname::text = $2, coalesce(rolpassword, ''),
                            split_part(description, ' ', 2)
                     FROM pg_authid JOIN pg_shdescription ON objoid = oid AND classoid = 'pg_authid'::regclass
                     WHERE split_part(description, ' ', 1) = $1";
        let rows = self.0.query(query, &[&identity.token(), &identity.name()]).await?;
        Ok(rows.first().map(|row| Role {
            name: row.get(0),
            usable: row.get(1),
            verifier: row.get(2),
            seal: row.get(3),
        }))
    }

    async fn create(&self, identity: &Identity, password: &Password) -> Result<Role> {
        self.configure(format!("CREATE ROLE {};", SqlName::new(identity.name())?), identity, password).await
    }

    fn matches(&self, role: &Role, password: &Password) -> bool {
        role.usable && role.seal == seal(&role.verifier, password)
    }

    async fn update(&self, identity: &Identity, role: Role, password: &Password) -> Result<Role> {
        let rename = format!("ALTER ROLE {} RENAME TO {};", SqlName::new(&role.name)?, SqlName::new(identity.name())?);
        self.configure(if role.name == identity.name() { String::new() } else { rename }, identity, password).await
    }

    /// The server refuses while the role still owns anything, so no table is lost with its user.
    async fn delete(&self, role: Role) -> Result<Cleanup> {
        let (name, mut statements) = (SqlName::new(&role.name)?, String::new());
        let granted = "SELECT DISTINCT datname FROM pg_database, aclexplode(datacl)
                       JOIN pg_authid ON pg_authid.oid = grantee WHERE rolname = $1";
        for database in self.0.query(granted, &[&role.name]).await? {
            statements += &format!("REVOKE ALL ON DATABASE {} FROM {name};", SqlName::new(database.get(0))?);
        }
        self.0.execute(&format!("{statements} DROP ROLE {name}")).await?;
        Ok(Cleanup::Done)
    }

    /// The session's lock waits for every earlier create.
    fn settle_time(&self) -> Duration {
        Duration::ZERO
    }
}

impl Roles<'_> {
    /// Only a verifier is sent, so the password cannot end up in the server's log.
    async fn configure(&self, first: String, identity: &Identity, password: &Password) -> Result<Role> {
        let (name, verifier) = (SqlName::new(identity.name())?, scram_sha_256(&password.0));
        let seal = seal(&verifier, password);
        let [secret, comment] = [&verifier, &format!("{} {seal}", identity.token())].map(|text| escape_literal(text));
        let statements =
            format!("{first} ALTER ROLE {name} LOGIN PASSWORD {secret}; COMMENT ON ROLE {name} IS {comment}");
        self.0.execute(&statements).await?;
        Ok(Role { name: identity.name().into(), usable: true, verifier, seal })
    }
}

/// Changes with the password on either side. Anyone may read it, but a guess needs the verifier's random salt.
fn seal(verifier: &str, password: &Password) -> String {
    hex::encode(Sha256::new().chain_update(verifier).chain_update(&password.0).finalize())
}
