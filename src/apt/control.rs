//! Debian's control format, in which indexes and `Release` files are written, read as apt reads it.

use std::borrow::Cow;

use deb822_fast::borrowed::{BorrowedParagraph, iter_paragraphs_borrowed};

use crate::error::{Error, Result};

pub struct Stanza<'a>(BorrowedParagraph<'a>);

/// Calls `read` with each stanza of `text`, and collects the results. Lines may end in LF or CRLF.
pub fn parse<T>(text: &str, mut read: impl FnMut(Stanza) -> Option<T>) -> Result<Vec<T>> {
    let text: Cow<str> = match text.contains('\r') {
        true => text.replace('\r', "").into(),
        false => text.into(),
    };
    iter_paragraphs_borrowed(&text)
        .filter_map(|stanza| {
            stanza.map(|it| read(Stanza(it))).map_err(Error::environment).transpose()
        })
        .collect()
}

impl<'a> Stanza<'a> {
    /// Returns the lines of a field. Its name may be in any case, and may have spaces before the colon.
    pub fn lines(&self, name: &str) -> &[&'a str] {
        let field =
            self.0.iter().find(|field| field.name().trim_ascii_end().eq_ignore_ascii_case(name));
        field.map_or(&[], |field| field.lines())
    }

    /// Returns a field that has one value, which may be on a continuation line.
    pub fn value(&self, name: &str) -> Option<&'a str> {
        self.lines(name).iter().map(|line| line.trim()).find(|line| !line.is_empty())
    }

    pub fn joined(&self, name: &str) -> String {
        self.lines(name).join(" ")
    }

    pub fn words<'s>(&'s self, name: &str) -> impl Iterator<Item = &'a str> + use<'s, 'a> {
        self.lines(name).iter().flat_map(|line| line.split_whitespace())
    }

    /// Returns a field that says yes or no, in any of the spellings that apt accepts.
    pub fn flag(&self, name: &str) -> Option<bool> {
        match &*self.value(name)?.to_lowercase() {
            "yes" | "true" | "with" | "on" | "enable" | "1" => Some(true),
            "no" | "false" | "without" | "off" | "disable" | "0" => Some(false),
            _ => None,
        }
    }
}
