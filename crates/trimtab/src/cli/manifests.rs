//! The `manifests` subcommand. It takes the flags of `run` too, fits the role to them and hands them on.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, ArgMatches, Args, builder::NonEmptyStringValueParser, parser::ValueSource};

use super::{failed, settings::RunArgs};
use crate::{
    Error, Operator, Result,
    manifests::{Chart, Install, to_yaml},
    names::check_namespace,
};

// The ids are ones that no field of the user's can have.
#[derive(Args)]
pub(super) struct ManifestArgs {
    /// The operator's container image, whose entry point is this program
    #[arg(id = "-image", long = "image", value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new())]
    image: String,

    /// Where the operator runs; it must exist [default: the operator's name with -system]
    #[arg(id = "-install-namespace", long = "install-namespace", value_name = "NAMESPACE")]
    install_namespace: Option<String>,

    /// How many Pods [default: 2, or 3 if sharded, or 1 without leader election]
    #[arg(id = "-replicas", long = "replicas", value_name = "COUNT")]
    replicas: Option<u16>,

    /// Write a Helm chart into this folder instead of printing
    #[arg(id = "-helm", long = "helm", value_name = "FOLDER", conflicts_with = "-install-namespace")]
    helm: Option<PathBuf>,

    #[command(flatten, next_help_heading = "Handed on to `run`")]
    run: RunArgs,
}

pub(super) fn main(operator: Operator, args: ManifestArgs, for_run: Vec<String>) -> Result<()> {
    let operator = args.run.configure(operator, true);
    operator.validate()?;
    let install = args.install(&operator, for_run).map_err(Error::terminal)?;
    match &args.helm {
        Some(folder) => write_chart(&Chart::of(&operator, install)?, folder),
        None => Ok(std::io::stdout().write_all(to_yaml(&operator.manifests(&install)?)?.as_bytes())?),
    }
}

impl ManifestArgs {
    fn install(&self, operator: &Operator, mut args: Vec<String>) -> Result<Install, String> {
        let namespace = self.install_namespace.clone().unwrap_or_else(|| format!("{}-system", operator.name));
        check_namespace(&namespace)?;
        let sharded = operator.settings.election.as_ref().is_some_and(|election| election.sharded);
        let unsharded = if operator.can_be_replicated() { 2 } else { 1 };
        let replicas = self.replicas.unwrap_or(if sharded { 3 } else { unsharded });
        if replicas > 1 && !operator.can_be_replicated() {
            return Err(format!("without leader election, all {replicas} replicas would write"));
        }
        // One may be set in code and the other is the default in a Pod, but whoever reads the manifest should
        // not have to know.
        if sharded {
            args.retain(|arg| !arg.starts_with("--sharded="));
            args.insert(0, "--sharded".into());
        } else if operator.settings.election.is_some() && !args.iter().any(|arg| arg.starts_with("--leader-elect=")) {
            args.insert(0, "--leader-elect".into());
        }
        let (probes, metrics) = (&self.run.health_probe_bind_address, &self.run.metrics_bind_address);
        if probes.is_loopback() {
            return Err("the kubelet cannot reach probes on a loopback address: give only a port, as in :8081".into());
        }
        let (probe_port, metrics_port) = (probes.port(), metrics.port().filter(|_| !metrics.is_loopback()));
        Ok(Install { namespace, image: self.image.clone(), replicas, args, probe_port, metrics_port })
    }
}

fn write_chart(chart: &Chart, folder: &Path) -> Result<()> {
    for (path, text) in &chart.0 {
        let path = folder.join(path);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
        written.map_err(failed(format!("cannot write {}", path.display())))?;
    }
    Ok(())
}

/// Fits the subcommand to the arguments that it shares with `run`, the user's own among them.
pub(super) fn adapt(manifests: clap::Command) -> clap::Command {
    let is_ours = |arg: &Arg| arg.get_id().as_str().starts_with('-');
    let ours = manifests.get_arguments().filter(|arg| is_ours(arg));
    let ours: Vec<_> = ours.filter_map(Arg::get_long).map(str::to_owned).collect();
    manifests.mut_args(|arg| {
        // An operator may well have an `--image` of its own, for what it deploys.
        let clash = ours.iter().find(|long| arg.get_long() == Some(long) && !is_ours(&arg));
        // The variables of whoever prints the manifests will not be the Pod's.
        clash.into_iter().fold(arg.env(None), |arg, long| arg.long(format!("run-{long}")))
    })
}

/// Those of the `given` arguments that `run` takes, the user's own among them, spelled so that it reads them alike.
pub(super) fn arguments_for(run: &clap::Command, given: &ArgMatches) -> Vec<String> {
    let (mut options, mut positionals) = (Vec::new(), Vec::new());
    for arg in run.get_arguments() {
        let id = arg.get_id().as_str();
        if given.try_contains_id(id).is_err() || given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let values = given.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy().into_owned());
        let long = arg.get_long().map(|long| format!("--{long}"));
        match (long.or_else(|| arg.get_short().map(|short| format!("-{short}"))), arg.get_action()) {
            (None, _) => positionals.extend(values),
            (Some(flag), ArgAction::Count) => options.extend(std::iter::repeat_n(flag, given.get_count(id).into())),
            (Some(flag), action) if !action.takes_values() => options.push(flag),
            (Some(flag), _) if arg.get_num_args().is_some_and(|count| count.max_values() > 1) => {
                options.extend(std::iter::once(flag).chain(values));
            }
            (Some(flag), _) => options.extend(values.map(|value| format!("{flag}={value}"))),
        }
    }
    options.extend((!positionals.is_empty()).then(|| "--".into()).into_iter().chain(positionals));
    options
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::{super::command, *};

    #[derive(Args, Debug, PartialEq)]
    struct Own {
        #[arg(long, default_value = "north")]
        region: String,
        #[arg(short, action = ArgAction::Count)]
        verbosity: u8,
        #[arg(long)]
        audit: bool,
        #[arg(long, num_args = 2)]
        between: Vec<String>,
        #[arg(long)]
        image: Option<String>,
        #[arg(long)]
        replicas: Option<i64>,
    }

    #[test]
    fn run_reads_the_arguments_as_manifests_did() {
        let command = command::<Own>();
        let line = "program manifests --image=i --replicas=3 --namespace a,b --region=-x -vv --audit --between 1 2";
        let given = command.clone().get_matches_from(line.split(' ').chain(["--run-image=own"]));
        let given = given.subcommand().unwrap().1;
        let handed = arguments_for(command.find_subcommand("run").unwrap(), given);
        assert_eq!(handed.join(" "), "--namespace=a --namespace=b --region=-x -v -v --audit --between 1 2 --image=own");

        let read = command.get_matches_from(["program".into(), "run".into()].into_iter().chain(handed));
        assert_eq!(Own::from_arg_matches(read.subcommand().unwrap().1).unwrap(), Own::from_arg_matches(given).unwrap());
    }
}
