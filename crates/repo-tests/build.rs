//! Finds the pages, so that a new one cannot be forgotten, and prepares their code blocks.

use std::{env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let out = env::var("OUT_DIR")?;
    let (readme, docs) = (Path::new("../../README.md"), Path::new("../../docs"));
    for input in [readme, docs] {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    let context = Path::new(&out).join("context");
    copy("context", &context, |source| source)?;
    copy("../../examples/webpage/src", &context.join("webpage"), open_up)?;
    copy("../../template/src", &context.join("greeter"), |source| open_up(as_in_tutorial(&source)))?;

    let mut pages = fs::read_dir(docs)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.push(readme.into());

    let mut modules = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        let context = context.join(format!("{name}.rs"));
        let prelude = context.exists().then(|| format!("# #[path = {context:?}] mod context; use context::*;"));
        fs::write(format!("{out}/{name}.md"), prepare(&fs::read_to_string(&page)?, prelude.as_deref()))?;
        writeln!(modules, "#[doc = include_str!(\"{name}.md\")] mod r#{name} {{}}")?;
    }
    Ok(fs::write(format!("{out}/pages.rs"), modules)?)
}

fn copy(from: &str, to: &Path, edit: impl Fn(String) -> String) -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={from}");
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        fs::write(to.join(entry.file_name()), edit(fs::read_to_string(entry.path())?))?;
    }
    Ok(())
}

/// Makes a program a module, whose functions and imports a page can use.
fn open_up(source: String) -> String {
    let items = ["use ", "fn ", "async fn "];
    let source = source.replace("use crate::", "use self::");
    items.iter().fold(source, |source, item| source.replace(&format!("\n{item}"), &format!("\npub(crate) {item}")))
}

fn as_in_tutorial(template: &str) -> String {
    let answers =
        [("{{kind}}", "Greeting"), ("{{group}}", "example.com"), ("{{project-name | kebab_case}}", "greeter")];
    let source = answers.iter().fold(template.to_owned(), |source, (blank, answer)| source.replace(blank, answer));
    source.replace("pub message: String,", "pub message: String, pub replicas: Option<i32>,")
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
