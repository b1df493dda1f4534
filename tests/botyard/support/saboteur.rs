//! A proxy for the engine's socket that damages one stream at a chosen byte.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use super::tripwire::connect_to_engine;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// Closes the connection.
    Cut,
    Delay,
    /// Forwards 40 kB a second from then on.
    Throttle,
    /// Stops forwarding, but keeps the connection open.
    Hang,
    /// Changes one bit.
    Flip,
    /// Leaves one byte out.
    Skip,
}

#[derive(Clone, Copy, Debug)]
pub struct Sabotage {
    /// Only requests whose first line contains this text are affected.
    pub request: &'static str,
    /// If true, the bytes sent to the engine are affected. If false, the bytes from the engine are.
    pub is_outbound: bool,
    /// The number of bytes that pass before the harm is done.
    pub after: usize,
    pub harm: Harm,
}

pub struct Saboteur {
    folder: TempDir,
    left: Arc<AtomicIsize>,
}

impl Saboteur {
    pub fn start(plan: Sabotage) -> Self {
        let (folder, left) =
            (tempfile::tempdir().unwrap(), Arc::new(AtomicIsize::new(plan.after as isize)));
        let (listener, shared) =
            (UnixListener::bind(folder.path().join("socket")).unwrap(), left.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (engine, is_chosen) =
                    (connect_to_engine().unwrap(), Arc::new(AtomicBool::new(false)));
                for (from, to, is_outbound) in [(&client, &engine, true), (&engine, &client, false)]
                {
                    let [from, to] = [from, to].map(|it| it.try_clone().unwrap());
                    let pump = Pump {
                        plan,
                        is_outbound,
                        left: shared.clone(),
                        is_chosen: is_chosen.clone(),
                    };
                    thread::spawn(move || {
                        let way = if pump.run(&from, &to).is_ok() && is_outbound {
                            Shutdown::Write
                        } else {
                            Shutdown::Both
                        };
                        to.shutdown(way).ok();
                    });
                }
            }
        });
        Self { folder, left }
    }

    /// Returns the proxy's address, for `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}/socket", self.folder.path().display())
    }

    pub fn has_struck(&self) -> bool {
        self.left.load(Ordering::SeqCst) < 0
    }
}

/// One direction of one connection.
struct Pump {
    plan: Sabotage,
    is_outbound: bool,
    left: Arc<AtomicIsize>,
    /// Whether the connection's current request matches `plan.request`.
    is_chosen: Arc<AtomicBool>,
}

impl Pump {
    fn run(&self, mut from: &UnixStream, mut to: &UnixStream) -> io::Result<()> {
        let mut buffer = [0; 1 << 16];
        while let length @ 1.. = from.read(&mut buffer)? {
            let mut bytes = buffer[..length].to_vec();
            let line = String::from_utf8_lossy(bytes.split(|byte| *byte == b'\r').next().unwrap())
                .into_owned();
            if self.is_outbound && line.ends_with(" HTTP/1.1") {
                self.is_chosen.store(line.contains(self.plan.request), Ordering::SeqCst);
            }
            let counts =
                self.is_outbound == self.plan.is_outbound && self.is_chosen.load(Ordering::SeqCst);
            let place = counts.then(|| self.left.fetch_sub(length as isize, Ordering::SeqCst));
            if self.plan.harm == Harm::Throttle {
                if place.is_some_and(|it| it < length as isize) {
                    thread::sleep(Duration::from_micros(25) * length as u32);
                }
            } else if let Some(place) =
                place.and_then(|it| usize::try_from(it).ok()).filter(|it| *it < length)
            {
                match self.plan.harm {
                    Harm::Cut => {
                        return to
                            .write_all(&bytes[..place])
                            .and(Err(io::ErrorKind::BrokenPipe.into()));
                    }
                    Harm::Hang => {
                        return io::copy(&mut from, &mut io::sink()).map(|_| thread::park());
                    }
                    Harm::Delay | Harm::Throttle => thread::sleep(Duration::from_secs(1)),
                    Harm::Flip => bytes[place] ^= 1,
                    Harm::Skip => drop(bytes.remove(place)),
                }
                // If the damage hit a length field, one side could wait minutes for bytes that never
                // come. So close both sockets soon.
                if self.plan.harm != Harm::Delay {
                    let sockets = [from.try_clone()?, to.try_clone()?];
                    thread::spawn(move || {
                        thread::sleep(Duration::from_secs(2));
                        sockets.map(|socket| socket.shutdown(Shutdown::Both))
                    });
                }
            }
            to.write_all(&bytes)?;
        }
        Ok(())
    }
}
