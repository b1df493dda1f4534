//! A web server on loopback, which serves a directory and misbehaves on request.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use tempfile::TempDir;

#[derive(Clone, Copy)]
pub enum Answer {
    Status(u16),
    /// Sends half of the file, and claims that this half is the whole file.
    Truncated,
    /// Sends half of the file, and then nothing.
    Stalled,
    /// Sends half of what was asked for, and hangs up.
    CutOff,
    /// Answers 429, and asks for a pause of this many seconds.
    Busy(u32),
}

#[derive(Default)]
struct State {
    asked: Vec<String>,
    resumed: usize,
    /// Each fault is used once, on the first request whose path contains the fault's text.
    faults: Vec<(String, Answer)>,
}

/// A running server. Dropping this value deletes the served files, but the server keeps listening.
pub struct Server {
    pub url: String,
    root: TempDir,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, root: tempfile::tempdir().unwrap(), state: Arc::default() };
        let shared = (server.root.path().to_owned(), server.state.clone());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (root, state) = shared.clone();
                // A client may hang up at any time.
                thread::spawn(move || serve(&socket, &root, &state).ok());
            }
        });
        server
    }

    /// Serves `folder`, a directory on this machine, at the path `name`.
    pub fn link(&self, name: &str, folder: &str) {
        std::os::unix::fs::symlink(folder, self.path(name)).unwrap();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn misbehave(&self, text: &str, answers: &[Answer]) {
        let faults = answers.iter().map(|answer| (text.to_owned(), *answer));
        self.state.lock().unwrap().faults.extend(faults);
    }

    /// Returns how many requests asked for the rest of a file.
    pub fn times_resumed(&self) -> usize {
        self.state.lock().unwrap().resumed
    }

    /// Returns how many requests had `text` in their path.
    pub fn times_asked(&self, text: &str) -> usize {
        self.state.lock().unwrap().asked.iter().filter(|path| path.contains(text)).count()
    }
}

fn serve(mut socket: &TcpStream, root: &Path, state: &Mutex<State>) -> io::Result<()> {
    let lines = BufReader::new(socket).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let file = root.join(
        &*percent_encoding::percent_decode_str(path.trim_start_matches('/')).decode_utf8_lossy(),
    );
    let fault = {
        let mut state = state.lock().unwrap();
        state.asked.push(path.to_owned());
        state.resumed += head.iter().filter(|line| line.starts_with("range: ")).count();
        let fault = state.faults.iter().position(|(text, _)| path.contains(text));
        fault.map(|index| state.faults.remove(index).1)
    };
    let content = fs::read(&file).or_else(|_| listing(&file));
    let range = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
    let (file, start) =
        (content.as_deref().unwrap_or_default(), range.map_or(0, |it| it.parse().unwrap()));
    let (whole, success) = (&file[start..], if range.is_some() { 206 } else { 200 });
    let half = &whole[..whole.len() / 2];
    let (status, promised, sent) = match fault {
        Some(Answer::Status(status)) => (status, 0, &[][..]),
        Some(Answer::Busy(seconds)) => {
            return write!(
                socket,
                "HTTP/1.1 429 \r\nRetry-After: {seconds}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            );
        }
        Some(Answer::Truncated) => (success, half.len(), half),
        Some(Answer::Stalled | Answer::CutOff) => (success, whole.len(), half),
        None => (if content.is_ok() { success } else { 404 }, whole.len(), whole),
    };
    write!(
        socket,
        "HTTP/1.1 {status} \r\nConnection: close\r\n{kind}ETag: \"{size}\"\r\n\
         Content-Range: bytes {start}-{last}/{size}\r\nContent-Length: {promised}\r\n\r\n",
        kind = if path.ends_with('/') { "Content-Type: text/html\r\n" } else { "" },
        size = file.len(),
        last = file.len().saturating_sub(1),
    )?;
    socket.write_all(sent)?;
    if matches!(fault, Some(Answer::CutOff)) {
        return Ok(());
    }
    // Waits for the client to leave.
    io::copy(&mut socket, &mut io::sink()).map(drop)
}

fn listing(directory: &Path) -> io::Result<Vec<u8>> {
    let mut page = String::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let slash = if entry.path().is_dir() { "/" } else { "" };
        page += &format!("<a href=\"{0}{slash}\">{0}{slash}</a>\n", entry.file_name().display());
    }
    Ok(page.into_bytes())
}
