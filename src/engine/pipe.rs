//! Adapters between blocking `Read` and `Write` code and the engine's asynchronous streams.

use std::io::{self, BufWriter, Read, Write};

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::error::Result;
use crate::tasks::blocking;

const CHUNK_SIZE: usize = 1 << 18;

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

/// Returns a writer and the stream of its bytes. The writer blocks, so use it on a separate thread.
pub fn channel() -> (BufWriter<Sender>, Body) {
    let (sender, receiver) = mpsc::channel(4);
    (BufWriter::with_capacity(CHUNK_SIZE, Sender(sender)), body_of(receiver))
}

pub fn body_of(mut receiver: mpsc::Receiver<Bytes>) -> Body {
    Box::pin(stream::poll_fn(move |context| receiver.poll_recv(context)))
}

/// Streams the bytes that `write` produces to `send`. A failure on either side makes the other side
/// fail too, and only the original error is useful. The error from `write` is therefore returned,
/// unless `send` had already closed the stream.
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
