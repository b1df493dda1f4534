//! A web server on loopback, which serves a directory and misbehaves on request.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use tempfile::TempDir;
use tiny_http::{Request, Response};

#[derive(Clone, Copy)]
pub enum Answer {
    Status(u16),
    /// Sends half of the file, as if that were all.
    Truncated,
    /// Sends half of the file, and then nothing.
    Stalled,
}

#[derive(Default)]
struct State {
    asked: Vec<String>,
    /// Each is used once, on the first request whose path has the text.
    faults: Vec<(String, Answer)>,
    stalled: Vec<Box<dyn Write + Send>>,
}

pub struct Server {
    pub url: String,
    root: TempDir,
    state: Arc<Mutex<State>>,
    listener: Arc<tiny_http::Server>,
}

impl Server {
    pub fn start() -> Self {
        let listener = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let server = Self {
            url: format!("http://{}", listener.server_addr()),
            root: tempfile::tempdir().unwrap(),
            state: Arc::default(),
            listener: listener.clone(),
        };
        let (root, state) = (server.root.path().to_owned(), server.state.clone());
        thread::spawn(move || listener.incoming_requests().for_each(|it| serve(it, &root, &state)));
        server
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

    /// How many requests had this text in their path.
    pub fn times_asked(&self, text: &str) -> usize {
        self.state.lock().unwrap().asked.iter().filter(|path| path.contains(text)).count()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.listener.unblock();
    }
}

fn serve(request: Request, root: &Path, state: &Mutex<State>) {
    let path = request.url().trim_start_matches('/').to_owned();
    let content = fs::read(root.join(&path)).or_else(|_| listing(&root.join(&path)));
    let mut state = state.lock().unwrap();
    let fault = state.faults.iter().position(|(text, _)| path.contains(text));
    let fault = fault.map(|index| state.faults.remove(index).1);
    state.asked.push(path);
    // A client may hang up at any time.
    match (fault, content) {
        (Some(Answer::Status(status)), _) => drop(request.respond(Response::empty(status))),
        (_, Err(_)) => drop(request.respond(Response::empty(404))),
        (None, Ok(bytes)) => drop(thread::spawn(|| request.respond(Response::from_data(bytes)))),
        (Some(Answer::Truncated), Ok(bytes)) => {
            request.respond(Response::from_data(&bytes[..bytes.len() / 2])).ok();
        }
        (Some(Answer::Stalled), Ok(bytes)) => {
            let mut socket = request.into_writer();
            write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", bytes.len()).ok();
            socket.write_all(&bytes[..bytes.len() / 2]).and_then(|()| socket.flush()).ok();
            state.stalled.push(socket);
        }
    }
}

fn listing(directory: &Path) -> std::io::Result<Vec<u8>> {
    let mut page = String::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let slash = if entry.path().is_dir() { "/" } else { "" };
        page += &format!("<a href=\"{0}{slash}\">{0}{slash}</a>\n", entry.file_name().display());
    }
    Ok(page.into_bytes())
}
