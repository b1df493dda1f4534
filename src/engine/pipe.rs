//! Joins code that reads and writes in the ordinary way to the engine's asynchronous streams.

use std::io::{self, BufWriter, Read, Write};

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::error::Result;
use crate::tasks::blocking;

const CHUNK: usize = 1 << 18;

pub struct Sender(mpsc::Sender<Bytes>);

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub type Body = stream::BoxStream<'static, Bytes>;

/// The writer blocks, so it belongs on a thread of its own.
pub fn channel() -> (BufWriter<Sender>, Body) {
    let (sender, mut receiver) = mpsc::channel(4);
    let body = stream::poll_fn(move |context| receiver.poll_recv(context));
    (BufWriter::with_capacity(CHUNK, Sender(sender)), Box::pin(body))
}

/// Gives `send` the bytes that `write` makes. Whichever fails first upsets the other, so the error
/// is the writer's unless the writer was merely cut off.
pub async fn sending<T>(
    write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    send: impl AsyncFnOnce(Body) -> Result<T>,
) -> Result<T> {
    let (mut output, body) = channel();
    let writing = blocking(move || {
        let written = write(&mut output).and_then(|()| Ok(output.flush()?));
        if output.get_ref().0.is_closed() { Ok(()) } else { written }
    });
    let (written, sent) = tokio::join!(writing, send(body));
    written.and(sent)
}

pub async fn receiving<T: Send + 'static>(
    bytes: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut input = SyncIoBridge::new(StreamReader::new(Box::pin(bytes)));
    blocking(move || read(&mut input)).await
}
