//! botyard turns a Linux machine into LLVM test workers. `docs/architecture.md` describes the modules.

// The futures of the longest commands nest deeper than the default allows.
#![recursion_limit = "256"]

mod apt;
mod archive;
mod check;
mod cli;
mod config;
mod deployed;
mod diff;
mod doctor;
mod engine;
mod error;
mod export;
mod fetcher;
mod files;
mod fleet;
mod format;
mod git;
mod host;
mod image;
mod init;
mod link;
mod logging;
mod pipeline;
mod prune;
mod record;
mod redact;
mod replay;
mod run;
mod store;
mod tasks;
mod ui;
mod wait;
mod worker;

use std::process::ExitCode;

fn main() -> ExitCode {
    let command_line = match cli::CommandLine::from_arguments() {
        Ok(command_line) => command_line,
        // The message quotes the argument, which may hold a credential.
        Err(error) if error.use_stderr() => {
            ui::say(error.render().to_string().trim_end());
            return error::Fault::Input.into();
        }
        Err(help) => help.exit(),
    };
    choose_tls_provider();
    let outcome = logging::start().and_then(|()| {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(command_line.run());
        // A thread may still be waiting on standard input.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        ui::say(error.report());
        error.fault.into()
    })
}

#[expect(
    deprecated,
    reason = "ring lacks only post-quantum key exchange, and builds without CMake"
)]
fn choose_tls_provider() {
    rustls::crypto::ring::default_provider()
        .install_default()
        .expect("no provider has been chosen yet");
}
