//! The command line. Each command has a file that parses the arguments, calls the module that does
//! the work, and prints the result.

mod bisect;
mod build;
mod bundle;
mod case;
mod check;
mod collect;
mod completions;
mod context;
mod diff;
mod doctor;
mod down;
mod drain;
mod export;
mod fleet;
mod gpus;
mod help;
mod init;
mod job;
mod list;
mod lock;
mod logs;
mod output;
mod paths;
mod prune;
mod push;
mod records;
mod report;
mod reproduce;
mod restart;
mod rollback;
mod rollout;
mod run;
mod script;
mod shell;
mod soak;
mod status;
mod status_text;
mod up;
mod upgrade;

use std::future::ready;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use context::Context;
use futures_util::future::LocalBoxFuture;

use crate::config::Address;
use crate::error::Result;

/// Turns a Linux machine into LLVM test workers, one container for each GPU
#[derive(Parser)]
#[command(version = VERSION, max_term_width = 100, after_help = AFTER_HELP)]
pub struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Work in DIR
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".", hide_default_value = true, help_heading = GLOBAL)]
    directory: PathBuf,
    /// Work on this host; a lab's commands then leave the lab's other hosts alone
    #[arg(long, global = true, value_name = "ssh://NAME", help_heading = GLOBAL)]
    host: Option<Address>,
    /// Read the GPUs from sys/, proc/ and dev/ under DIR
    #[arg(long, global = true, value_name = "DIR", default_value = "/", hide_default_value = true, help_heading = GLOBAL)]
    host_root: PathBuf,
    /// Print one JSON document on standard output
    #[arg(long, global = true, help_heading = GLOBAL)]
    json: bool,
}

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("BOTYARD_COMMIT"), ")");
const GLOBAL: &str = "Options of every command";

const AFTER_HELP: &str = "\
Environment:
  BOTYARD_HOME      Where the store and the records are kept
  BOTYARD_LOG       `debug` prints each engine call, download and decision
  BOTYARD_MIRROR    The distribution's mirror (default: the one that this machine's apt uses)
  BOTYARD_SNAPSHOT  The snapshot service, which keeps the files that a mirror has dropped
  DOCKER_HOST       The container engine

Exit status: 0 done, 1 the work ran and failed, 2 bad input, 3 a problem with the engine, network or hardware";

#[derive(Subcommand)]
enum Command {
    /// Copy the shipped images and profiles here, and write a lab.toml
    Init,
    /// List the images and profiles
    List,
    /// Validate every image, profile and lock, and lab.toml
    Check,
    /// List the host's GPUs
    Gpus,
    /// Check whether the host can run a profile, and say how to fix each problem
    Doctor(doctor::Arguments),
    /// Pin every input of an image in images/IMAGE.lock
    Lock(lock::Arguments),
    /// Build an image, and load it into the engine
    Build(build::Arguments),
    /// Send an image and its lock to a registry, for the lab's hosts to pull
    Push(push::Arguments),
    /// Compare two records, two locks, or the files of two images
    Diff(diff::Arguments),
    /// Run a profile's pipeline, in one container for each GPU
    Run(run::Arguments),
    /// Fetch the results of remote runs that continued after `run` had exited
    Collect(collect::Arguments),
    /// Open a shell in the container that `run` would use, or in a live worker
    Shell(shell::Arguments),
    /// Print a profile's script
    Script(script::Arguments),
    /// Rerun a record, a bundle or a Buildbot build, and compare the failures
    Reproduce(reproduce::Arguments),
    /// Find the commit that introduced a record's or a build's failure
    Bisect(bisect::Arguments),
    /// Write one file with a record and all of its inputs
    Bundle(bundle::Arguments),
    /// List past runs
    Records(records::Arguments),
    /// Write records as an HTML page and as JUnit XML
    Report(report::Arguments),
    /// Start, replace and remove workers to match lab.toml, without losing a build
    Up(up::Arguments),
    /// Show each worker's state and image
    Status(status::Arguments),
    /// Print the workers' logs
    Logs(logs::Arguments),
    /// Let workers finish their builds, and keep them down until `undrain`
    Drain(drain::Arguments),
    /// Start drained workers again
    Undrain(drain::Workers),
    /// Let workers finish their builds, and give them new containers
    Restart(restart::Arguments),
    /// Let all workers finish their builds, and remove their containers
    Down(down::Arguments),
    /// Test a new ROCm, CUDA or image on a canary, and move all workers to it
    Upgrade(upgrade::Arguments),
    /// Return workers to the image that they had before the last upgrade
    Rollback(rollback::Arguments),
    /// Print the lab, an image's contents or botyard's manual in another tool's format
    #[command(subcommand)]
    Export(export::Format),
    /// Remove the stored files, images and volumes that nothing uses
    Prune(prune::Arguments),
    /// Print a shell's completion script
    Completions(completions::Arguments),
}

impl CommandLine {
    pub fn from_arguments() -> Result<Self, clap::Error> {
        Self::from_arg_matches(&help::with_sections(Self::command()).try_get_matches()?)
    }

    pub async fn run(self) -> Result<ExitCode> {
        let context = Context::new(&self.directory, self.host, self.host_root, self.json)?;
        match self.command.run(&context).await {
            Err(error) => Err(context.explain(error).await),
            done => done,
        }
    }
}

impl Command {
    /// Returns the command's future in a box. If this function were an `async fn`, it would keep a copy
    /// of every command's future on the stack while one command runs. The commands with the deepest
    /// calls would then overflow the stack in a debug build.
    fn run(self, context: &Context) -> LocalBoxFuture<'_, Result<ExitCode>> {
        match self {
            Self::Init => Box::pin(init::run(context)),
            Self::List => Box::pin(ready(list::run(context))),
            Self::Check => Box::pin(ready(check::run(context))),
            Self::Gpus => Box::pin(gpus::run(context)),
            Self::Doctor(arguments) => Box::pin(doctor::run(context, arguments)),
            Self::Lock(arguments) => Box::pin(lock::run(context, arguments)),
            Self::Build(arguments) => Box::pin(build::run(context, arguments)),
            Self::Diff(arguments) => Box::pin(diff::run(context, arguments)),
            Self::Prune(arguments) => Box::pin(prune::run(context, arguments)),
            Self::Run(arguments) => Box::pin(run::run(context, arguments)),
            Self::Collect(arguments) => Box::pin(collect::run(context, arguments)),
            Self::Shell(arguments) => Box::pin(shell::run(context, arguments)),
            Self::Script(arguments) => Box::pin(ready(script::run(context, arguments))),
            Self::Reproduce(arguments) => Box::pin(reproduce::run(context, arguments)),
            Self::Bisect(arguments) => Box::pin(bisect::run(context, arguments)),
            Self::Bundle(arguments) => Box::pin(bundle::run(context, arguments)),
            Self::Records(arguments) => Box::pin(ready(records::run(context, arguments))),
            Self::Report(arguments) => Box::pin(ready(report::run(context, arguments))),
            Self::Up(arguments) => Box::pin(up::run(context, arguments)),
            Self::Status(arguments) => Box::pin(status::run(context, arguments)),
            Self::Logs(arguments) => Box::pin(logs::run(context, arguments)),
            Self::Drain(arguments) => Box::pin(drain::run(context, arguments)),
            Self::Undrain(workers) => Box::pin(drain::undrain(context, workers)),
            Self::Restart(arguments) => Box::pin(restart::run(context, arguments)),
            Self::Down(arguments) => Box::pin(down::run(context, arguments)),
            Self::Upgrade(arguments) => Box::pin(upgrade::run(context, arguments)),
            Self::Rollback(arguments) => Box::pin(rollback::run(context, arguments)),
            Self::Push(arguments) => Box::pin(push::run(context, arguments)),
            Self::Export(format) => Box::pin(export::run(context, format, CommandLine::command())),
            Self::Completions(arguments) => {
                Box::pin(ready(completions::run(context, arguments, CommandLine::command())))
            }
        }
    }
}
