//! Finds the commit for `--version`, and tells Cargo of the files that are compiled in.

use std::process::Command;

fn main() {
    for folder in ["images", "profiles", "smoke"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    let commit = packaged_commit().or_else(checked_out_commit);
    println!("cargo::rustc-env=BOTYARD_COMMIT={:.12}", commit.as_deref().unwrap_or("unknown"));
}

/// `cargo package` leaves it in this file.
fn packaged_commit() -> Option<String> {
    let text = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(text.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_owned())
}

fn checked_out_commit() -> Option<String> {
    let ask = |arguments: &[&str]| {
        let output = Command::new("git").arg("rev-parse").args(arguments).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    // Every commit and every checkout adds a line to it.
    println!("cargo::rerun-if-changed={}", ask(&["--git-path", "logs/HEAD"])?);
    ask(&["HEAD"])
}
