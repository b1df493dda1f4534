//! Timeouts for requests to the engine.

use std::time::Duration;

use bollard::errors::Error as EngineError;
use futures_util::{Stream, StreamExt, stream};

use crate::error::Error;
use crate::ui;
use crate::wait::Wait;

const WARN_AFTER: Duration = Duration::from_secs(30);
/// The timeout is long because Docker blocks requests about a container while files are being copied
/// into that container.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// The timeout is long because the engine reports no progress while unpacking an image, and a command
/// in a container may print nothing.
const LONG_OPERATION_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// Applies the timeout to a request that a healthy engine answers immediately.
pub async fn timed<T>(
    request: impl Future<Output = Result<T, EngineError>>,
) -> Result<T, EngineError> {
    let response = Wait::new("the engine", WARN_AFTER, REQUEST_TIMEOUT).until(request).await;
    response.unwrap_or(Err(EngineError::RequestTimeoutError))
}

/// Applies the request timeout to each item of a stream.
pub fn timed_stream<T>(
    items: impl Stream<Item = Result<T, EngineError>>,
) -> impl Stream<Item = Result<T, EngineError>> {
    stream::try_unfold(Box::pin(items), |mut items| async {
        let next = timed(async { items.next().await.transpose() }).await?;
        Ok(next.map(|item| (item, items)))
    })
}

/// Returns the timeout for an upload, which a healthy engine reads without long pauses.
pub fn for_upload() -> Wait {
    Wait::new("the engine to take files", WARN_AFTER, REQUEST_TIMEOUT)
}

/// Returns the timeout for an operation that may show no progress for minutes. `subject` completes the
/// phrase "waiting for".
pub fn for_long_operation(subject: &str) -> Wait {
    Wait::new(subject, REQUEST_TIMEOUT, LONG_OPERATION_TIMEOUT)
}

pub fn request_error() -> Error {
    Error::environment(format!(
        "the engine has not answered in {}",
        ui::duration(REQUEST_TIMEOUT.as_secs_f64())
    ))
    .hint("check whether the engine has hung; copying a large source into a container can also block the engine")
}
