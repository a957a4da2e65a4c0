//! Compares trimtab with other operator frameworks on a real control plane. docs/performance.md gives the method.

mod audit;
mod census;
mod chart;
mod meter;
mod options;
mod page;
mod pods;
mod procfs;
mod replicas;
mod results;
mod sites;
mod statuses;
mod subject;
mod tables;
mod testbed;
mod width;

use anyhow::{Result, ensure};
use clap::Parser;

use self::{options::Options, results::Results};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    let mut results = Results::new(options.workloads(), options.samples.as_deref())?;
    let outcome = if options.measures() { measure(&options, &mut results).await } else { Ok(()) };

    // What was measured before an error is still worth having.
    let tables = || [tables::comparisons, tables::features, tables::goals].map(|table| table(&results)).join("\n");
    print!("{}", if options.json { results.json() } else { tables() });
    options.samples.iter().try_for_each(|file| results.save(file))?;
    options.page.iter().try_for_each(|page| page::refresh(page, &results))?;
    outcome.and(results.verdict())
}

async fn measure(options: &Options, results: &mut Results) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: a debug build of the driver takes CPU from the subjects, so wall times will be too long");
    }

    let mut subjects = Vec::new();
    for subject in options.subjects() {
        match subject.missing_tool() {
            Some(tool) => eprintln!("{subject}: skipped, because {tool} is not installed"),
            None if options.no_build => subjects.push(subject),
            None => subjects.push(subject.build().map(|()| subject)?),
        }
    }
    ensure!(!subjects.is_empty(), "no subject can be run");

    for size in options.sizes() {
        sites::run(options, &subjects, size, results).await?;
    }
    census::run(options, &subjects, results).await?;
    width::features(options, &subjects, results).await?;
    width::rebuilds(options, &subjects, results)
}
