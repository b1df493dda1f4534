//! A pipeline is a script that prints Buildbot's step markers. This module generates such a script from
//! a profile, and parses the output and result files of any pipeline.

mod lit;
mod markers;
pub mod pairs;
mod plan;
mod probe;
mod python_json;
mod receipt;
mod render;
mod results;
mod script;

pub use lit::{Test, TestCounts, literal, worst_of_each};
pub use markers::{Link, PREAMBLE, Reader, Status, Step, failed_steps};
pub use plan::Part;
#[cfg(test)]
pub use plan::PlannedStep;
pub use receipt::Receipt;
pub use render::source_variable;
pub use results::{CacheUse, Results, UnreadableReport};
pub use script::{Range, Script};
