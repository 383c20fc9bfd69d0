//! Any other distribution's etcd, by a program of the operator's: the verb is its argument, and the text its input.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::socket::Verb;

const PATIENCE: Duration = Duration::from_secs(120);
const MAX_OUTPUT: usize = 4 << 10;

pub async fn run(program: &Path, verb: Verb, input: &str) -> Result<String> {
    let what = format!("`{} {}`", program.display(), verb.name());
    let mut command = Command::new(program);
    command.arg(verb.name()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {what}"))?;
    let stdin = child.stdin.take();
    let call = async {
        // A program that has no use for its input may have closed it.
        if let Some(mut stdin) = stdin {
            stdin.write_all(input.as_bytes()).await.ok();
        }
        child.wait_with_output().await
    };
    let output = timeout(PATIENCE, call).await.with_context(|| format!("{what} took over {PATIENCE:?}"))??;
    let said = String::from_utf8_lossy(&output.stderr);
    let cause: String = said.trim().lines().last().unwrap_or_default().chars().take(300).collect();
    ensure!(output.status.success(), "{what} ended with {}: {cause}", output.status);
    if !matches!(verb, Verb::Retire | Verb::Invite) {
        return Ok(String::new());
    }
    ensure!(output.stdout.len() <= MAX_OUTPUT, "{what} printed more than {MAX_OUTPUT} bytes");
    String::from_utf8(output.stdout).with_context(|| format!("{what} printed something other than text"))
}
