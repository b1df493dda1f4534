//! A proxy for the engine's socket that lets only a set number of changes through, so that botyard can
//! be killed between any two changes. A change is a POST, PUT or DELETE request.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::thread;

use tempfile::TempDir;

use super::{Lab, wait_until};

pub struct Tripwire {
    folder: TempDir,
    left: Arc<AtomicIsize>,
}

impl Tripwire {
    pub fn after(changes: isize) -> Self {
        let (folder, left) = (tempfile::tempdir().unwrap(), Arc::new(AtomicIsize::new(changes)));
        let (listener, shared) =
            (UnixListener::bind(folder.path().join("socket")).unwrap(), left.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let left = shared.clone();
                thread::spawn(move || relay(client, &left));
            }
        });
        Self { folder, left }
    }

    /// Returns the proxy's address, for `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}/socket", self.folder.path().display())
    }

    /// Returns whether the proxy has blocked a change.
    pub fn is_tripped(&self) -> bool {
        self.left.load(Ordering::SeqCst) < 0
    }
}

/// A botyard command that can make only a set number of changes to the engine.
pub struct Doomed(Child, pub Tripwire);

impl Doomed {
    pub fn start(lab: &Lab, arguments: &str, changes: isize) -> Self {
        let (mut command, wire) = (lab.command(arguments), Tripwire::after(changes));
        command.env("DOCKER_HOST", wire.address()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(command.spawn().unwrap(), wire)
    }

    /// Waits until the command is blocked, and kills it. Returns false if the command finished first.
    pub fn kill(mut self) -> bool {
        wait_until("it can go no further", || {
            self.1.is_tripped() || self.0.try_wait().unwrap().is_some()
        });
        self.0.kill().unwrap();
        assert_eq!(self.0.wait().unwrap().success(), !self.1.is_tripped());
        self.1.is_tripped()
    }
}

pub(super) fn connect_to_engine() -> io::Result<UnixStream> {
    let address = std::env::var("DOCKER_HOST").unwrap_or("/var/run/docker.sock".to_owned());
    UnixStream::connect(address.trim_start_matches("unix://"))
}

fn relay(mut client: UnixStream, left: &AtomicIsize) -> io::Result<()> {
    let mut engine = connect_to_engine()?;
    let (mut from, mut to) = (engine.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both)));
    let mut buffer = [0; 1 << 16];
    while let length @ 1.. = client.read(&mut buffer)? {
        let is_change = ["POST /", "PUT /", "DELETE /"]
            .iter()
            .any(|it| buffer[..length].starts_with(it.as_bytes()));
        if is_change && left.fetch_sub(1, Ordering::SeqCst) <= 0 {
            io::copy(&mut client, &mut io::sink())?;
            return engine.shutdown(Shutdown::Both);
        }
        engine.write_all(&buffer[..length])?;
    }
    // Close only the writing half, because a container's output continues after its input has ended.
    engine.shutdown(Shutdown::Write)
}
