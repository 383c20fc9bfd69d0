//! Keeps the manual true.

use std::{
    fs,
    path::{Path, PathBuf},
};

use picket_core::spec::Spec;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// Each with the line of its opening fence, and without the indentation of a list around it.
fn yaml_blocks(page: &str) -> Vec<(usize, String)> {
    let (mut blocks, mut lines) = (Vec::new(), page.lines().zip(1..));
    while let Some((fence, number)) = lines.find(|(line, _)| matches!(line.trim(), "```yaml" | "```yml")) {
        let indent = fence.len() - fence.trim_start().len();
        let body = lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim() != "```");
        blocks.push((number, body.map(|line| format!("{}\n", line.get(indent..).unwrap_or_default())).collect()));
    }
    blocks
}

#[test]
fn every_spec_in_the_manual_is_valid() {
    let mut specs = 0;
    for page in pages(&root().join("docs")).into_iter().chain(Some(root().join("README.md")).filter(|it| it.exists())) {
        for (line, block) in yaml_blocks(&fs::read_to_string(&page).unwrap()) {
            // The chart's values hold a spec too.
            let nested = block.strip_prefix("spec:\n").map(|spec| format!("\n{spec}").replace("\n  ", "\n"));
            let block = nested.unwrap_or(block);
            if block.lines().any(|line| line.starts_with("cluster:")) {
                Spec::parse(block.as_bytes()).unwrap_or_else(|error| panic!("{}:{line}: {error}", page.display()));
                specs += 1;
            }
        }
    }
    assert!(specs >= 3, "only {specs} specs were found");
}

#[test]
fn every_key_is_in_the_reference() {
    let (schema, page) = (Spec::schema(), fs::read_to_string(root().join("docs/spec.md")).unwrap());
    let sections = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let keys: Vec<_> =
        sections.filter_map(|section| section["properties"].as_object()).flat_map(|it| it.keys()).collect();
    let missing: Vec<_> = keys.iter().filter(|key| !page.contains(&format!("`{key}`"))).collect();
    assert!(keys.len() > 50 && missing.is_empty(), "docs/spec.md lacks {missing:?}");
}
