//! As much of `cargo generate` as the template uses.

use std::{fs, path::Path};

use crate::cargo::root;

/// Writes the project `greeter`, which depends on trimtab at `url`.
pub(crate) fn generate(project: &Path, url: &str) {
    let values = [
        ("{{project-name}}", "greeter"),
        ("{{project-name | kebab_case}}", "greeter"),
        ("{{kind}}", "Greeting"),
        ("{{group}}", "example.com"),
        ("{{trimtab}}", url),
    ];
    copy(&root().join("template"), project, &values);
}

fn copy(from: &Path, to: &Path, values: &[(&str, &str)]) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if source.is_dir() {
            copy(&source, &to.join(name), values);
        } else if name != "cargo-generate.toml" {
            let text = fs::read_to_string(&source).unwrap();
            let text = values.iter().fold(text, |text, (placeholder, value)| text.replace(placeholder, value));
            assert!(!text.contains("{{") && !text.contains("{%"), "{name} has markup that this test does not know");
            fs::write(to.join(name.trim_end_matches(".liquid")), text).unwrap();
        }
    }
}
