//! The `plan` subcommand.

use std::io::Write;

use clap::Args;

use super::{connect, load_config, logging, settings::ScopeArgs};
use crate::{Error, Operator, Result};

#[derive(Args)]
pub(super) struct PlanArgs {
    #[command(flatten)]
    scope: ScopeArgs,
}

pub(super) async fn main(mut operator: Operator, args: &PlanArgs) -> Result<()> {
    logging::on_request()?;
    logging::log_panics(operator.handles_secrets());
    args.scope.override_in(&mut operator.settings);
    operator.validate()?;
    let preview = operator.plan(connect(load_config().await?).await?).await?;
    std::io::stdout().write_all(preview.to_string().as_bytes())?;
    if preview.has_failures() { Err(Error::terminal("a pass failed, so the plan is incomplete")) } else { Ok(()) }
}
