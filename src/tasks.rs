//! Runs CPU-bound or blocking work outside the async runtime's worker threads.

/// Starts `work` immediately on the blocking thread pool. Awaiting the result propagates any panic.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
