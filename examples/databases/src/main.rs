//! An operator that keeps a database and its users on the PostgreSQL server at `POSTGRES_URL`, for each `Database`.

mod databases;
mod resource;
mod roles;
mod server;

use std::process::ExitCode;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use trimtab::{Cleanup, Context, Controller, Done, Error, Operator, Result, Watch, workflow::Workflow};

use self::{
    databases::{Access, Databases},
    resource::{Database, User},
    roles::{Password, Roles},
    server::{Server, SqlName},
};

fn steps<'a>(database: &'a Database, cx: &'a Context<Database>, server: &'a Server) -> Workflow<'a> {
    let mut flow = Workflow::new(cx);

    let mut logins = Vec::new();
    for user in &database.spec.users {
        logins.push(flow.step(format!("Secret {}", user.secret)).does(async move |()| login(user, cx).await));
    }

    let roles = flow
        .step("roles")
        .after(&logins)
        .undo(async move || cx.external(&Roles(server)).remove_all().await)
        .does(async move |logins| cx.external(&Roles(server)).apply_all(logins).await);

    // It goes before the roles do, and takes with it the tables that would keep them from being dropped.
    flow.step("database").after(&roles).undo(async move || cx.external(&Databases(server)).remove("main").await).does(
        async move |roles| {
            let access = Access { name: SqlName::new(&database.spec.name)?, users: roles.into_keys().collect() };
            let stored = cx.external(&Databases(server)).apply("main", &access).await?;
            cx.status(|status| status.oid = Some(stored.oid.into()));
            Ok(())
        },
    );

    flow
}

/// The user's name and password. The password is stored before the server hears of it, so no crash can lose it.
async fn login(user: &User, cx: &Context<Database>) -> Result<(String, Password)> {
    SqlName::new(&user.name)?;
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(Error::retry)?;
    let generated = Secret {
        metadata: ObjectMeta { name: Some(user.secret.clone()), ..Default::default() },
        string_data: Some([("password".into(), hex::encode(random))].into()),
        ..Default::default()
    };
    let stored = cx.create_once(generated).await?.select(|secret| secret.data.as_ref()?.get("password").cloned());
    let missing = || Error::wait(format!("Secret {} has no password", user.secret)).reason("NoPassword");
    Ok((user.name.clone(), Password(stored.filter(|stored| !stored.0.is_empty()).ok_or_else(missing)?.0)))
}

async fn provide(database: &Database, cx: &Context<Database>) -> Result<Done> {
    steps(database, cx, &Server::session_for(database)).run().await.result()?;
    Ok(Done::new())
}

async fn withdraw(database: &Database, cx: &Context<Database>) -> Result<Cleanup> {
    steps(database, cx, &Server::session_for(database)).clean_up().await.result()?;
    Ok(Cleanup::Done)
}

fn main() -> ExitCode {
    let databases = Controller::new("databases", provide)
        .watch(Watch::<Secret>::new().owned().prune_data())
        .finalizer("postgres.example.com/withdraw", withdraw);
    Operator::new("databases").controller(databases).main()
}
