//! Test fixtures: a lab directory, the real engine, and servers and hosts that the tests start.

mod arm_engine;
mod base;
mod cluster;
mod daemons;
mod engine;
mod faulty;
mod host;
mod lab;
mod machines;
mod master;
mod outcome;
mod repository;
mod roots;
mod saboteur;
mod server;
mod transcript;
mod tripwire;
mod upstream;
mod webhook;
mod workers;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub use arm_engine::ArmEngine;
pub use base::BaseImage;
pub use cluster::Cluster;
pub use daemons::{Daemon, Registry};
pub use engine::{docker, sh_in};
pub use faulty::FaultyLab;
pub use host::AmdHost;
pub use lab::{BOTYARD, Lab};
pub use machines::Machines;
pub use master::{Master, free_port};
pub use outcome::Outcome;
pub use repository::{Repository, Signer, TOY_LISTS, toy_mirror};
pub use roots::{CUDA, ROCM, write_root};
pub use saboteur::{Harm, Sabotage, Saboteur};
pub use server::{Answer, Server};
pub use tripwire::Doomed;
pub use upstream::{GitServer, Upstream};
pub use webhook::Webhook;

/// Returns a name that no other test has, in this process or another.
pub fn unique_name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Polls until `holds` returns true. The deadline only keeps a broken botyard from hanging the suite.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    for attempt in 1..=2400 {
        if holds() {
            return;
        }
        // Most polls start a process, which takes time from the work that is waited for.
        std::thread::sleep(Duration::from_millis(50 * attempt.min(4)));
    }
    panic!("gave up waiting until {what}");
}
