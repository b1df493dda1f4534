//! A server on loopback that keeps the JSON documents that are posted to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::wait_until;

pub struct Webhook {
    pub url: String,
    events: Arc<Mutex<Vec<Value>>>,
}

impl Webhook {
    /// The path of the URL, which stands for a service's token.
    pub const TOKEN: &str = "marker-webhook-path";

    /// The server refuses its first request, so that a client must try again.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/{}", listener.local_addr().unwrap(), Self::TOKEN);
        let events = Arc::<Mutex<Vec<Value>>>::default();
        let received = events.clone();
        std::thread::spawn(move || {
            for (index, socket) in listener.incoming().flatten().enumerate() {
                let mut reader = BufReader::new(&socket);
                let lines = reader.by_ref().lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                assert_eq!(head[0], format!("POST /{} HTTP/1.1", Self::TOKEN));
                assert!(head.contains(&"Content-Type: application/json".to_owned()));
                let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: "));
                let body = reader.take(length.unwrap().parse().unwrap());
                let event = serde_json::from_reader(body).unwrap();
                received.lock().unwrap().extend((index > 0).then_some(event));
                let status = if index > 0 { 204 } else { 503 };
                write!(&socket, "HTTP/1.1 {status} \r\nContent-Length: 0\r\n\r\n").unwrap();
            }
        });
        Self { url, events }
    }

    /// Waits until the server has `count` events, and returns all of them.
    pub fn events(&self, count: usize) -> Vec<Value> {
        wait_until("the webhook has been told", || self.events.lock().unwrap().len() >= count);
        self.events.lock().unwrap().clone()
    }
}
