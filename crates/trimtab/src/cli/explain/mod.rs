//! The `explain` subcommand, which asks the operators that run on this machine.

mod directory;
mod port;

use std::{io::Write, net::SocketAddr, time::Duration};

use clap::Args;
use futures::future::join_all;

pub(super) use self::port::{ExplainAddress, Port};
use super::failed;
use crate::{
    Error, Result,
    api::{Api, ApiError, Request},
    explain::Finding,
    metrics::RequestMetrics,
    text::printable_lines,
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(super) struct ExplainArgs {
    /// A primary, as NAME or NAMESPACE/NAME [default: the operator as a whole]
    name: Option<String>,

    /// The primary's namespace [default: any]
    #[arg(long, short, requires = "name")]
    namespace: Option<String>,

    /// Whom to ask [default: every process of this operator on this machine]
    #[arg(long, env = "EXPLAIN_BIND_ADDRESS")]
    address: Option<ExplainAddress>,
}

pub(super) async fn main(operator: &str, args: ExplainArgs) -> Result<()> {
    let given = args.address.unwrap_or_else(ExplainAddress::by_default).fixed();
    let addresses = given.map_or_else(|| directory::running(operator), |address| vec![address]);
    let name = args.name.map(|name| args.namespace.map(|namespace| format!("{namespace}/{name}")).unwrap_or(name));

    let (mut answers, mut failures) = (Vec::new(), Vec::new());
    for (address, answer) in addresses.iter().zip(join_all(addresses.iter().map(|at| ask(*at, name.as_deref()))).await)
    {
        match answer {
            Ok((finding, text)) => answers.push((finding, address, text)),
            Err(error) => failures.push(error.message),
        }
    }
    let Some(best) = answers.iter().map(|(finding, ..)| *finding).min() else {
        let nobody = format!("no `{operator} run` or `dev` was found on this machine: for a Pod, use `kubectl exec`");
        return Err(Error::terminal(if failures.is_empty() { nobody } else { failures.join("; ") }));
    };
    failures.iter().for_each(|failure| eprintln!("warning: {failure}"));

    let query =
        name.map(|name| format!("?name={}", form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>()));
    let mut pages = Vec::new();
    for (_, address, text) in answers.into_iter().filter(|(finding, ..)| *finding == best) {
        let text = printable_lines(&text);
        if best == Finding::Unknown {
            return Err(Error::terminal(text));
        }
        pages.push(format!("{text}\n\nIn a browser: http://{address}/{}\n", query.as_deref().unwrap_or_default()));
    }
    Ok(std::io::stdout().write_all(pages.join("\n\n").as_bytes())?)
}

async fn ask(address: SocketAddr, name: Option<&str>) -> Result<(Finding, String)> {
    let mut config = kube::Config::new(format!("http://{address}").parse()?);
    // There is no TLS here, and a minimal image has no roots to load.
    (config.root_cert, config.default_retry) = (Some(Vec::new()), false);
    let api = Api::new(config.try_into()?, 1, RequestMetrics::default());
    let request = name.into_iter().fold(Request::at(port::AS_TEXT.into()), |request, name| request.param("name", name));
    match api.fetch_now(&request.within(PATIENCE)).await {
        Ok(text) => Ok((Finding::Served, String::from_utf8_lossy(&text).into())),
        Err(ApiError::Refused { status, .. }) if status.code == port::ELSEWHERE => {
            Ok((Finding::Elsewhere, status.message))
        }
        Err(ApiError::Refused { status, .. }) if status.code == 404 => Ok((Finding::Unknown, status.message)),
        Err(error) => Err(failed(format!("cannot ask the operator at {address}"))(error)),
    }
}
