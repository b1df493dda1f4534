//! The steps of a generated script, which are known before the script runs.

#[derive(Clone)]
pub struct PlannedStep {
    pub name: String,
    pub part: Part,
    pub runs_tests: bool,
}

/// Where a step runs when several workers share one build.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// The step runs in every container.
    Start,
    /// The step runs once, in the container that builds.
    Build,
    /// The step runs on each GPU, after the toolchain is installed.
    Test,
}
