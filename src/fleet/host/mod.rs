//! The connections to a lab's hosts, and what botyard reads and writes there apart from the workers.

mod connection;
mod fleet;
mod journal;
mod mutex;
mod observe;
mod selection;

pub use connection::HostConnection;
pub use fleet::Fleet;
pub use selection::{SelectedHost, WorkerSelection};
