//! Classifies the engine's errors, and converts them to botyard's.

use std::time::Duration;

pub use bollard::errors::Error as EngineError;

use super::timeout::{self, timed};
use crate::error::{Error, Result, causes};
use crate::link::Link;

pub fn connect_error(link: &Link, address: &str, error: &EngineError) -> Error {
    let cause = causes(error);
    let hint = if link.is_remote() {
        "start the engine on that host, and check that the host's sshd allows forwarding"
    } else if cause.contains("ermission denied") {
        "join the group that owns the socket (usually `docker`), and log in again"
    } else {
        "start Docker, or point DOCKER_HOST at its socket"
    };
    let target = if link.is_remote() { &link.address.to_string() } else { address };
    Error::environment(format!("no container engine answers at {target}: {cause}")).hint(hint)
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        let message = match error {
            EngineError::DockerResponseServerError { message, .. } => message,
            EngineError::DockerStreamError { error } => error,
            EngineError::RequestTimeoutError => return timeout::request_error(),
            error => causes(&error),
        };
        disk_full_error(&message)
            .unwrap_or_else(|| Self::environment(format!("the engine says: {message}")))
    }
}

/// Recognizes a full disk on the engine's host, which the engine reports only in a message's text.
pub fn disk_full_error(message: &str) -> Option<Error> {
    message.to_lowercase().contains("no space left on device").then(|| {
        Error::environment(format!("the engine's disk is full: {message}"))
            .hint("free some space under the engine's data root")
    })
}

pub fn has_status(error: &EngineError, status: u16) -> bool {
    matches!(error, EngineError::DockerResponseServerError { status_code, .. } if *status_code == status)
}

/// Converts a 404 response to `None`.
pub fn if_found<T>(response: Result<T, EngineError>) -> Result<Option<T>> {
    match response {
        Err(error) if has_status(&error, 404) => Ok(None),
        response => Ok(Some(response?)),
    }
}

/// Sends a request, and retries for up to ten seconds while Podman reports a container as `stopped`.
/// Podman does so briefly after a container exits, and bollard cannot parse that state.
pub async fn retry_while_stopped<T, F: Future<Output = Result<T, EngineError>>>(
    request: impl Fn() -> F,
) -> Result<T, EngineError> {
    for _ in 0..100 {
        match timed(request()).await {
            Err(error) if causes(&error).contains("unknown variant `stopped`") => {}
            response => return response,
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    timed(request()).await
}
