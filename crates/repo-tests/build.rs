//! Finds the pages, so that a new one cannot be forgotten, and prepares their code blocks.

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let (here, out) = (env::current_dir()?, env::var("OUT_DIR")?);
    let (readme, docs) = (Path::new("../../README.md"), Path::new("../../docs"));
    for input in [readme, docs, Path::new("context")] {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    let mut pages = fs::read_dir(docs)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.push(readme.into());

    let mut modules = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        let context = here.join(format!("context/{name}.rs"));
        let prelude = context.exists().then(|| format!("# #[path = {context:?}] mod context; use context::*;"));
        fs::write(format!("{out}/{name}.md"), prepare(&fs::read_to_string(&page)?, prelude.as_deref()))?;
        writeln!(modules, "#[doc = include_str!(\"{name}.md\")] mod r#{name} {{}}")?;
    }
    Ok(fs::write(format!("{out}/pages.rs"), modules)?)
}

/// No block can opt out, and a test's attribute goes, since outside a test build it would remove the function.
fn prepare(page: &str, prelude: Option<&str>) -> String {
    let mut lines = Vec::new();
    for line in page.lines().filter(|line| !matches!(line.trim(), "#[test]" | "#[tokio::test]")) {
        if line.trim_start().starts_with("```rust") {
            lines.push(line.replace("ignore", "no_run"));
            lines.extend(prelude.map(str::to_owned));
        } else {
            lines.push(line.to_owned());
        }
    }
    lines.join("\n")
}
