//! The `picket` command.

mod authority;
mod cluster;
mod commands;
mod demo;
mod heap;
mod input;
mod output;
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
    picket_agent::resolver::use_no_modules();
    let Cli { command, ui } = Cli::parse();
    match command.run(&ui) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => ui.fail(&error),
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    #[test]
    fn the_flags_do_not_clash() {
        super::Cli::command().debug_assert();
    }

    /// The lines of a page's `sh` blocks, and of its indented ones.
    fn shell_lines(page: &str) -> impl Iterator<Item = &str> {
        page.split("```").zip([false, true].into_iter().cycle()).flat_map(|(part, fenced)| {
            part.lines().filter(move |line| if fenced { part.starts_with("sh") } else { line.starts_with("    ") })
        })
    }

    /// `picket-agent` is checked as `picket agent`, which nests its flags.
    #[test]
    fn the_commands_in_the_manual_parse() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let mut checked = 0;
        for page in docs
            .chain([root.join("README.md")])
            .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        {
            let text = std::fs::read_to_string(&page).unwrap().replace("\\\n", " ");
            for line in shell_lines(&text).map(|line| line.replacen("picket-agent ", "picket agent ", 1)) {
                let words = line.split_whitespace().skip_while(|word| ["$", "sudo"].contains(word));
                let words: Vec<_> = words.take_while(|word| !word.starts_with(['#', '|', '>', '<', '&'])).collect();
                if words.first() != Some(&"picket") {
                    continue;
                }
                match super::Cli::try_parse_from(words.iter().map(|word| word.trim_matches(['"', '\'']))) {
                    Err(error) if error.use_stderr() => panic!("{}: {line}: {error}", page.display()),
                    _ => checked += 1,
                }
            }
        }
        assert!(checked >= 35, "only {checked} commands were found");
    }
}
