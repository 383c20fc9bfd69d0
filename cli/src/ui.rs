//! All that the commands say and ask. Results go to standard output; notes, questions and errors to standard error.

use std::{
    fmt::Display,
    io::{self, BufRead, IsTerminal, Read, Write},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use clap::builder::{
    BoolishValueParser,
    styling::{AnsiColor, Style},
};
use picket_agent::Format;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Ui {
    /// How to print the result
    #[arg(short, long, global = true, env = "PICKET_OUTPUT", default_value = "text", value_name = "FORMAT")]
    pub output: Format,
    /// Do not ask before a destructive step
    #[arg(short, long, global = true, env = "PICKET_YES", value_parser = BoolishValueParser::new())]
    pub yes: bool,
}

/// The reader of standard output has gone, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
struct Closed;

/// The command has said all that it has to, and ends with this status.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Exit(pub u8);

impl Ui {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }

    /// Prints `value` under `-o json`, and `text` otherwise.
    pub fn show<T: Display>(&self, value: &impl Serialize, text: impl FnOnce() -> T) -> Result<()> {
        if self.is_json() { self.print(serde_json::to_string_pretty(value)?) } else { self.print(text()) }
    }

    /// Prints whole lines, in any format. Unlike `println!`, it does not panic on a closed pipe.
    pub fn print(&self, text: impl Display) -> Result<()> {
        match writeln!(io::stdout().lock(), "{}", text.to_string().trim_end_matches('\n')) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
            other => other.context("cannot write to standard output"),
        }
    }

    pub fn note(&self, text: impl Display) {
        let _ = writeln!(io::stderr(), "{text}");
    }

    pub fn warn(&self, text: impl Display) {
        self.note(format_args!("{} {text}", paint(&io::stderr(), AnsiColor::Yellow, "warning:")));
    }

    /// Fails unless `--yes` was given or the operator agrees.
    pub fn confirm(&self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let _ = write!(io::stderr(), "{question} [y/N] ");
        let mut answer = String::new();
        let _ = io::stdin().lock().take(64).read_line(&mut answer);
        if !io::stdin().is_terminal() {
            self.note("");
        }
        if !matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
            bail!("nothing was done: answer y, or pass --yes");
        }
        Ok(())
    }

    pub fn fail(&self, error: &anyhow::Error) -> ExitCode {
        if let Some(Exit(status)) = error.downcast_ref() {
            return ExitCode::from(*status);
        }
        if error.is::<Closed>() {
            // As if killed by SIGPIPE: quiet, and not a claim that the command finished.
            return ExitCode::from(141);
        }
        self.note(format_args!("{} {error:#}", paint(&io::stderr(), AnsiColor::Red, "error:")));
        ExitCode::FAILURE
    }
}

/// Colours `text` if `stream` is a terminal that wants it.
pub fn paint(stream: &impl IsTerminal, colour: AnsiColor, text: impl Display) -> String {
    let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let style = if stream.is_terminal() && !refused { colour.on_default().bold() } else { Style::new() };
    format!("{style}{text}{style:#}")
}

/// For text that may hold what a device or a node said, which must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Aligned columns with no borders, as kubectl prints them.
pub fn table<Row: IntoIterator<Item: Display>>(header: &[&str], rows: impl IntoIterator<Item = Row>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| plain(&cell.to_string())));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}
