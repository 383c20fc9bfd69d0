//! Keeps the manual true.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use picket_spec::Spec;

use crate::desk::{Desk, tool};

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

/// Each with its place.
fn specs() -> Vec<(String, String)> {
    let mut specs = Vec::new();
    for page in pages(&root().join("docs")).into_iter().chain([root().join("README.md")]) {
        for (line, block) in yaml_blocks(&fs::read_to_string(&page).unwrap()) {
            // The chart's values hold a spec too.
            let nested = block.strip_prefix("spec:\n").map(|spec| format!("\n{spec}").replace("\n  ", "\n"));
            let block = nested.unwrap_or(block);
            if block.lines().any(|line| line.starts_with("cluster:")) {
                specs.push((format!("{}:{line}", page.display()), block));
            } else if page.file_name().is_some_and(|name| name.to_string_lossy().starts_with("drivers")) {
                specs.push((format!("{}:{line}", page.display()), whole_spec(&block)));
            }
        }
    }
    assert!(specs.len() >= 10, "only {} specs were found", specs.len());
    specs
}

/// Of a list of levels, or of a spec's sections.
fn whole_spec(part: &str) -> String {
    match part.starts_with("- ") {
        true => format!("cluster: c\nnodes:\n  n1:\n    fence:\n      {}", part.replace('\n', "\n      ")),
        false => format!("cluster: c\n{part}"),
    }
}

#[test]
fn every_spec_in_the_manual_is_valid() {
    for (place, spec) in specs() {
        Spec::parse(spec.as_bytes()).unwrap_or_else(|error| panic!("{place}: {error}"));
    }
}

#[test]
fn another_validator_agrees_through_the_json_schema() {
    let Some(validator) = tool("check-jsonschema") else { return };
    let desk = Desk::new();
    desk.write("schema.json", desk.run("schema").ok().out);
    let check = |specs: &[&str]| {
        let mut command = Command::new(&validator);
        command.current_dir(desk.path(".")).args(["--schemafile", "schema.json"]);
        for (at, spec) in specs.iter().enumerate() {
            desk.write(&format!("{at}.yaml"), spec);
            command.arg(format!("{at}.yaml"));
        }
        let ran = command.output().unwrap();
        (ran.status.success(), String::from_utf8(ran.stdout).unwrap())
    };
    let (valid, said) = check(&specs().iter().map(|(_, spec)| &**spec).collect::<Vec<_>>());
    assert!(valid, "{said}");
    let (valid, said) = check(&["cluster: c\ntiming: {silense: 5s}", "cluster: c\ndefaults: {watchdog: maybe}"]);
    assert!(!valid && said.contains("silense") && said.contains("maybe"), "{said}");
}

#[test]
fn every_key_is_in_the_reference() {
    let (schema, page) = (Spec::schema(), fs::read_to_string(root().join("docs/spec.md")).unwrap());
    let sections = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let keys: Vec<_> = sections
        .filter_map(|section| section["properties"].as_object())
        .flat_map(|properties| properties.keys())
        .collect();
    let missing: Vec<_> = keys.iter().filter(|key| !page.contains(&format!("`{key}`"))).collect();
    assert!(keys.len() > 50 && missing.is_empty(), "docs/spec.md lacks {missing:?}");
}
