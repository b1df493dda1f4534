//! A proxy for this machine's engine that reports an arm64 host. The host's programs then run under qemu.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use tempfile::TempDir;

use super::tripwire::connect_to_engine;

/// The two texts have the same length, so that no length field changes.
const REAL: &[u8] = br#""Architecture":"x86_64""#;
const REPORTED: &[u8] = br#""Architecture": "arm64""#;

pub struct ArmEngine(TempDir);

impl ArmEngine {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("socket")).unwrap();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let engine = connect_to_engine().unwrap();
                for ends in [[&client, &engine], [&engine, &client]] {
                    let [from, to] = ends.map(|it| it.try_clone().unwrap());
                    thread::spawn(move || (forward(&from, &to), to.shutdown(Shutdown::Write)));
                }
            }
        });
        Self(folder)
    }

    /// Returns the proxy's address, for `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}/socket", self.0.path().display())
    }
}

fn forward(mut from: &UnixStream, mut to: &UnixStream) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer)? {
        if let Some(start) = memchr::memmem::find(&buffer[..length], REAL) {
            buffer[start..][..REAL.len()].copy_from_slice(REPORTED);
        }
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
