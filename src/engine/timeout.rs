//! How long botyard waits for an engine that has stopped answering.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};

use super::EngineError;
use crate::error::Error;
use crate::ui;
use crate::wait::Wait;

const NOTICE: Duration = Duration::from_secs(30);
/// Docker says nothing of a container while files are being sent to that container.
const ANSWER: Duration = Duration::from_secs(5 * 60);
/// An engine unpacks an image in silence, and an image's command may print nothing.
const WORK: Duration = Duration::from_secs(60 * 60);

/// For a request that a working engine answers at once.
pub async fn answer<T>(
    request: impl Future<Output = Result<T, EngineError>>,
) -> Result<T, EngineError> {
    let answered = Wait::new("the engine", NOTICE, ANSWER).until(request).await;
    answered.unwrap_or(Err(EngineError::RequestTimeoutError))
}

/// For a stream that a working engine sends without long pauses.
pub fn flowing<T>(
    items: impl Stream<Item = Result<T, EngineError>>,
) -> impl Stream<Item = Result<T, EngineError>> {
    stream::try_unfold(Box::pin(items), |mut items| async {
        let next = answer(async { items.next().await.transpose() }).await?;
        Ok(next.map(|item| (item, items)))
    })
}

/// For a transfer to the engine, which a working engine takes without long pauses.
pub fn for_upload() -> Wait {
    Wait::new("the engine to take files", NOTICE, ANSWER)
}

/// For work that may show no progress for minutes. `subject` completes the phrase "waiting for".
pub fn for_work(subject: &str) -> Wait {
    Wait::new(subject, ANSWER, WORK)
}

pub fn no_answer() -> Error {
    Error::environment(format!(
        "the engine has not answered in {}",
        ui::duration(ANSWER.as_secs_f64())
    ))
    .hint("unless the engine is being sent a large source just now, see whether it has hung")
}
