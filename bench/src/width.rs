//! The workloads outside the comparison of running operators: trimtab's features one by one, and a rebuild.

use std::{
    fs::File,
    process::Stdio,
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    options::{Options, Workload},
    results::{Metric, Results},
    subject::{Subject, width_command},
    testbed::Testbed,
};

pub(crate) async fn features(options: &Options, subjects: &[Subject], results: &mut Results) -> Result<()> {
    if !options.wants(Workload::Width) || !subjects.contains(&Subject::Trimtab) {
        return Ok(());
    }
    let large = options.sizes().last().copied().context("there is no size")?;
    for _ in options.rounds(subjects) {
        let bed = Testbed::start(large).await?;
        let mut command = width_command(!options.no_build)?;
        command.arg(large.to_string()).env_clear().env("KUBECONFIG", bed.cluster.kubeconfig());
        let output = command.stderr(Stdio::inherit()).output().context("cannot run bench-width")?;
        for line in String::from_utf8(output.stdout)?.lines() {
            let [feature, size, cpu] = line.split('\t').collect::<Vec<_>>()[..] else { bail!("{line:?} is no figure") };
            results.add(
                Subject::Trimtab,
                Workload::Width,
                Some(feature),
                size.parse()?,
                &[(Metric::Cpu, cpu.parse()?)],
            );
        }
        ensure!(output.status.success(), "bench-width has failed");
    }
    Ok(())
}

/// A release build is not incremental, so a new time on the source costs as much as any edit.
pub(crate) fn rebuilds(options: &Options, subjects: &[Subject], results: &mut Results) -> Result<()> {
    if !options.wants(Workload::Rebuild) || options.no_build {
        return Ok(());
    }
    for subject in options.rounds(subjects).flatten() {
        let Some(source) = subject.rust_source() else { continue };
        File::options().append(true).open(source)?.set_modified(SystemTime::now())?;
        let start = Instant::now();
        subject.build()?;
        results.add(subject, Workload::Rebuild, None, 1, &[(Metric::Wall, start.elapsed().as_secs_f64())]);
    }
    Ok(())
}
