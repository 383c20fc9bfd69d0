//! The `picket` command.

mod authority;
mod cluster;
mod commands;
mod demo;
mod input;
mod ui;

use std::process::ExitCode;

use clap::Parser;

/// Picket fences Kubernetes nodes: it proves that a failed machine can no longer write, and only then lets its
/// workloads start elsewhere.
#[derive(Parser)]
#[command(name = "picket", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    ui: ui::Ui,
}

const EXAMPLES: &str = "\
Examples:
  picket demo
  picket init pki --cluster edge-7 --coordinator a=192.0.2.1,b=192.0.2.2,c=192.0.2.3
  picket issue pki --node worker-1
  picket check -f spec.yaml

`picket COMMAND --help` shows each command's flags, and the PICKET_* variable that may stand in for each.";

fn main() -> ExitCode {
    let Cli { command, ui } = Cli::parse();
    match command.run(&ui) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => ui.fail(&error),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_do_not_clash() {
        super::Cli::command().debug_assert();
    }

    /// Every `picket` line of a shell block in the manual.
    #[test]
    fn the_commands_in_the_manual_parse() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let mut checked = 0;
        for page in docs.chain([root.join("README.md")]).filter(|path| path.extension().is_some_and(|it| it == "md")) {
            let text = std::fs::read_to_string(&page).unwrap().replace("\\\n", " ");
            let blocks = text.split("```").skip(1).step_by(2).filter(|block| block.starts_with("sh"));
            for line in blocks.flat_map(str::lines) {
                let words = line.split_whitespace().skip_while(|word| *word == "sudo");
                let words: Vec<_> = words.take_while(|word| !word.starts_with(['#', '|', '>', '<', '&'])).collect();
                if words.first() == Some(&"picket") {
                    let parsed =
                        super::Cli::command().try_get_matches_from(words.iter().map(|it| it.trim_matches(['"', '\''])));
                    assert!(
                        parsed.as_ref().err().is_none_or(|it| !it.use_stderr()),
                        "{}: {line}: {}",
                        page.display(),
                        parsed.unwrap_err()
                    );
                    checked += 1;
                }
            }
        }
        assert!(checked >= 20, "only {checked} commands were found");
    }
}
