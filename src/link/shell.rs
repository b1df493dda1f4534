//! Runs a POSIX script in a local or remote shell.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::error::{Error, Result};
use crate::ui;

/// Scripts need a timeout because reading a file of a hung GPU can block forever.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs a script in `shell`, and returns its standard output. The script is sent on standard input, so
/// the user's login shell, which need not be POSIX, never parses it. A NUL separates the script's
/// output from anything that the login shell's startup files print.
pub async fn run_script(mut shell: Command, script: &str, arguments: &[&str]) -> Result<String> {
    let arguments = shlex::try_join(arguments.iter().copied()).map_err(Error::input)?;
    let input =
        format!("export LC_ALL=C; printf '\\0'; set -- {arguments}\n{{\n{script}\n}} </dev/null\n");
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.kill_on_drop(true).spawn()?;
    // A write error is ignored: if the shell does not read the script, its exit status gives the
    // reason.
    child.stdin.take().expect("stdin is piped").write_all(input.as_bytes()).await.ok();
    let output = tokio::time::timeout(SCRIPT_TIMEOUT, child.wait_with_output()).await;
    let output = output.map_err(|_| {
        let seconds = SCRIPT_TIMEOUT.as_secs();
        Error::environment(format!("the shell has not answered in {seconds} s"))
    })??;
    match String::from_utf8_lossy(&output.stdout).split_once('\0') {
        Some((_, stdout)) if output.status.success() => Ok(stdout.to_owned()),
        _ => Err(Error::environment(format!(
            "{}\n{}",
            output.status,
            ui::quote_end(&output.stderr, 5)
        ))),
    }
}
