//! The crate's error type, which holds a message, a hint, a source location and an exit status.

use std::fmt::{self, Display};
use std::io;
use std::ops::Range;
use std::process::ExitCode;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error. The values are the exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The work ran and failed.
    Work = 1,
    /// A file or an argument is wrong.
    Input = 2,
    /// The container engine, the network or the hardware prevented the work.
    Environment = 3,
}

impl From<Fault> for ExitCode {
    fn from(fault: Fault) -> Self {
        Self::from(fault as u8)
    }
}

/// A location in a configuration file, with the file's text for quoting in an error.
#[derive(Clone, Debug)]
pub struct Place {
    pub file: String,
    pub text: String,
    pub span: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub fault: Fault,
    message: String,
    hint: Option<String>,
    place: Option<Box<Place>>,
}

impl Error {
    fn new(fault: Fault, message: impl Display) -> Self {
        Self { fault, message: message.to_string(), hint: None, place: None }
    }

    pub fn work(message: impl Display) -> Self {
        Self::new(Fault::Work, message)
    }

    pub fn input(message: impl Display) -> Self {
        Self::new(Fault::Input, message)
    }

    pub fn environment(message: impl Display) -> Self {
        Self::new(Fault::Environment, message)
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Adds a hint after any hint that the error already has.
    pub fn also_hint(mut self, hint: impl Display) -> Self {
        let earlier = self.hint.take().map(|earlier| format!("{earlier}; "));
        self.hint(format!("{}{hint}", earlier.unwrap_or_default()))
    }

    pub fn hint_if(mut self, hint: Option<String>) -> Self {
        self.hint = hint.or(self.hint);
        self
    }

    pub fn at(mut self, place: Option<Place>) -> Self {
        self.place = self.place.or(place.map(Box::new));
        self
    }

    /// Prefixes the message with `host`, unless the message already names the host.
    pub fn on(mut self, host: impl Display) -> Self {
        if !self.message.contains(&host.to_string()) {
            self.message = format!("{host}: {}", self.message);
        }
        self
    }

    pub fn hint_text(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub fn to_json(&self) -> serde_json::Value {
        let line = |place: &Place| {
            place.text.bytes().take(place.span.start).filter(|byte| *byte == b'\n').count() + 1
        };
        let place = self.place.as_deref();
        serde_json::json!({"message": self.message, "hint": self.hint, "file": place.map(|it| &it.file), "line": place.map(line)})
    }

    /// Formats the message, the source line and the hint for standard error.
    pub fn report(&self) -> String {
        let pointed = self.place.as_ref().and_then(|place| {
            let diagnostic = Diagnostic::error()
                .with_message(&self.message)
                .with_label(Label::primary((), place.span.clone()));
            let file = SimpleFile::new(&place.file, &place.text);
            term::emit_into_string(&term::Config::default(), &file, &diagnostic).ok()
        });
        let report = pointed.unwrap_or_else(|| format!("error: {}", self.message));
        let hint = String::from_iter(self.hint.iter().map(|hint| format!("\nhint: {hint}")));
        // The report may quote an untrusted file.
        crate::ui::without_controls(&format!("{}{hint}", report.trim_end()))
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&crate::redact::masked(&self.message))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => ours,
            Err(error) => match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::environment(
                    "the disk is full",
                )
                .hint("free some space, or move the store and the records with BOTYARD_HOME"),
                _ => Self::environment(error),
            },
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Adds context to an error by naming the activity that failed.
pub trait Doing<T> {
    /// `activity` completes the sentence "cannot …".
    fn doing(self, activity: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Doing<T> for Result<T, E> {
    fn doing(self, activity: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { message: format!("cannot {activity}: {}", error.message), ..error }
        })
    }
}

/// Joins the messages of an error and its causes on one line.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
