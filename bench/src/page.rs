//! Puts the figures into the documentation.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use crate::{chart, results::Results, tables};

/// Replaces what lies between `<!-- NAME -->` and the next `<!-- end -->`, and draws the chart beside the page.
pub(crate) fn refresh(page: &Path, results: &Results) -> Result<()> {
    let mut text = fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    let blocks = [
        ("machine", machine()?),
        ("goals", tables::goals(results)),
        ("comparisons", tables::comparisons(results)),
        ("features", tables::features(results)),
    ];
    for (name, block) in blocks {
        let marker = format!("<!-- {name} -->\n");
        let start = text.find(&marker).with_context(|| format!("the page lacks {marker:?}"))? + marker.len();
        let length = text[start..].find("<!-- end -->").with_context(|| format!("{marker:?} has no end"))?;
        text.replace_range(start..start + length, &format!("\n{block}\n"));
    }
    fs::write(page.with_extension("svg"), chart::svg(results))?;
    Ok(fs::write(page, text)?)
}

fn machine() -> Result<String> {
    let field = |file: &str, name: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
        Ok(value.map_or("unknown", |(_, value)| value.trim()).to_owned())
    };
    let cores = std::thread::available_parallelism()?;
    // A virtual machine's processor has the same name in every generation.
    let [name, family] = ["model name", "cpu family"].map(|name| field("/proc/cpuinfo", name));
    let model = format!("{}, family {}", name?, family?);
    let gib = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse::<f64>()? / 1024.0 / 1024.0;
    Ok(format!("Measured on Linux with {cores} cores ({model}) and {gib:.0} GiB, which everything shares.\n"))
}
