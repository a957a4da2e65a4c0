//! The `Database` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A PostgreSQL database and its users.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "postgres.example.com", version = "v1", kind = "Database", namespaced, status = "DatabaseStatus")]
#[kube(doc = "A PostgreSQL database and its users. Deleting it drops them")]
#[kube(printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#)]
#[kube(printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#)]
pub(crate) struct DatabaseSpec {
    /// The database's name on the server. A change renames it.
    pub(crate) name: String,
    /// Who may connect, and create schemas.
    #[serde(default)]
    pub(crate) users: Vec<User>,
}

/// A role that can log in.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub(crate) struct User {
    /// The role's name on the server.
    pub(crate) name: String,
    /// The Secret to make for its generated `password`. Edit or delete that Secret to change the password.
    pub(crate) secret: String,
}

/// How far a database has come.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct DatabaseStatus {
    /// The generation that the rest of this status describes.
    observed_generation: Option<i64>,
    /// The id that the server has given the database.
    pub(crate) oid: Option<i64>,
    /// `Ready`, and the reason if it is not.
    conditions: Vec<Condition>,
}
