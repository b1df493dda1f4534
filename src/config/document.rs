//! A TOML file merged with the files that it extends. Errors point at the line in the original file.

use std::ops::Range;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::snippet;
use super::variables::substitute;
use crate::error::{Error, Place, Result};
use crate::ui;

/// The tables whose keys the user chooses. The spelling of these keys is not normalized.
const USER_KEYED_TABLES: [&str; 3] = ["env", "cmake", "exclude"];

const SERDE_REWORDINGS: [(&str, &str); 6] = [
    ("map, expected a sequence", "one table, expected a list of them, as in [[name]]"),
    ("a sequence", "a list"),
    ("a map", "a table"),
    ("a string", "text in quotes"),
    ("a nonzero usize", "a number above 0"),
    ("usize", "a number"),
];

#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub text: String,
}

/// How to merge a list that both a file and its parent define.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListMerge {
    Add,
    Replace,
}

/// A chain of files, child first. The files share one range of byte offsets, so a span identifies the
/// file as well as the position.
#[derive(Clone, Debug)]
pub struct Document {
    /// Each file with its start offset. The file's text is preceded by that many newlines, so the
    /// parser's spans already include the offset.
    files: Vec<(usize, File)>,
    lists: ListMerge,
}

impl Document {
    pub fn new(lists: ListMerge) -> Self {
        Self { files: Vec::new(), lists }
    }

    /// Adds `file` as the parent of the files added so far. Returns the value and location of the file's
    /// own `extends` key, if present.
    pub fn add_file(&mut self, file: File) -> Result<Option<(String, Option<Place>)>> {
        let start = self.files.last().map_or(0, |(_, file)| file.text.len() + 1);
        let text = "\n".repeat(start) + &file.text;
        self.files.push((start, File { text: text.clone(), ..file }));

        let Some(extends) = self.table_of(&text)?.remove("extends") else { return Ok(None) };
        let place = self.place(extends.span());
        match extends.into_inner() {
            DeValue::String(name) => Ok(Some((name.into_owned(), place))),
            _ => Err(Error::input("`extends` takes one name, in quotes").at(place)),
        }
    }

    /// Iterates over the files' names, child first.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|(_, file)| &*file.name)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let table = Spanned::new(0..0, self.table()?);
        T::deserialize(toml::de::Deserializer::from(table)).map_err(|error| self.explain(&error))
    }

    /// Returns the source location of the value at this key path. A numeric key indexes a list.
    pub fn place_of(&self, keys: &[impl AsRef<str>]) -> Option<Place> {
        let root = Spanned::new(0..0, DeValue::Table(self.table().ok()?));
        let value = keys.iter().try_fold(&root, |value, key| match value.get_ref() {
            DeValue::Array(items) => items.get(key.as_ref().parse::<usize>().ok()?),
            DeValue::Table(table) => table.get(key.as_ref()),
            _ => None,
        })?;
        self.place(value.span())
    }

    fn place(&self, span: Range<usize>) -> Option<Place> {
        let (start, file) = self.files.iter().rfind(|(start, _)| *start <= span.start)?;
        let text = snippet::masked_file(&file.text[*start..]);
        Some(Place { file: file.name.clone(), text, span: span.start - start..span.end - start })
    }

    fn table(&self) -> Result<DeTable<'_>> {
        let mut merged = DeTable::new();
        for (_, file) in self.files.iter().rev() {
            merged = merge(merged, self.table_of(&file.text)?, self.lists, "");
        }
        merged.remove("extends");
        Ok(merged)
    }

    fn table_of<'a>(&self, text: &'a str) -> Result<DeTable<'a>> {
        let mut table = DeTable::parse(text).map_err(|error| self.explain(&error))?.into_inner();
        self.normalize_keys(&mut table)?;
        Ok(table)
    }

    /// Normalizes the spelling of botyard's own keys: `On_Failure` becomes `on-failure`.
    fn normalize_keys(&self, table: &mut DeTable<'_>) -> Result<()> {
        for (key, mut value) in std::mem::take(table) {
            let name = key.get_ref().trim().to_lowercase().replace(['_', ' '], "-");
            match value.get_mut() {
                _ if USER_KEYED_TABLES.contains(&name.as_str()) => {}
                DeValue::Table(inner) => self.normalize_keys(inner)?,
                DeValue::Array(items) => {
                    for item in items.iter_mut() {
                        if let DeValue::Table(inner) = item.get_mut() {
                            self.normalize_keys(inner)?;
                        }
                    }
                }
                _ => {}
            }
            if table.insert(Spanned::new(key.span(), name.clone().into()), value).is_some() {
                let place = self.place(key.span());
                return Err(Error::input(format!("`{name}` is given twice")).at(place));
            }
        }
        Ok(())
    }

    /// Rewrites a serde error in TOML's terms. Any text after the first line becomes the hint.
    fn explain(&self, error: &toml::de::Error) -> Error {
        let mask = |message: String, (_, file): &(usize, File)| {
            snippet::masked_message(&message, &file.text)
        };
        let message = &*self.files.iter().fold(error.message().to_owned(), mask);
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let explained = match (message.split_once('\n'), quoted.split_first()) {
            (Some((message, hint)), _) => Error::input(message).hint(hint),
            (_, Some((key, known))) if message.starts_with("unknown field") => {
                Error::input(format!("unknown key `{key}`")).hint(ui::choices(key, known))
            }
            (_, Some((key, _))) if message.starts_with("missing field") => {
                Error::input(format!("`{key}` is missing"))
            }
            _ => Error::input(
                SERDE_REWORDINGS
                    .iter()
                    .fold(message.to_owned(), |it, (old, new)| it.replace(old, new)),
            ),
        };
        explained.at(self.place(error.span().unwrap_or_default()))
    }
}

/// Merges two tables key by key, with the child taking precedence. `name` is the key under which both
/// tables appear, or is empty at the top level.
fn merge<'a>(
    mut parent: DeTable<'a>,
    child: DeTable<'a>,
    lists: ListMerge,
    name: &str,
) -> DeTable<'a> {
    for (key, value) in child {
        let span = value.span();
        let merged = match (parent.remove(&key).map(Spanned::into_inner), value.into_inner()) {
            // A child that sets a source's location replaces the whole source. A child that sets only
            // `revision` keeps the parent's repository.
            (Some(DeValue::Table(_)), DeValue::Table(source))
                if name == "sources" && source.keys().any(|key| key.get_ref() != "revision") =>
            {
                DeValue::Table(source)
            }
            (Some(DeValue::Table(old)), DeValue::Table(new)) => {
                DeValue::Table(merge(old, new, lists, key.get_ref()))
            }
            (Some(DeValue::Array(old)), DeValue::Array(new)) if lists == ListMerge::Add => {
                DeValue::Array(old.into_iter().chain(new).collect())
            }
            // In an image's `[env]`, a variable's reference to itself, as in `PATH = "/opt/bin:$PATH"`,
            // expands to the value in the parent file.
            (Some(DeValue::String(old)), DeValue::String(new))
                if name == "env" && lists == ListMerge::Add =>
            {
                let inherited = |name: &str| (name == key.get_ref()).then(|| old.to_string());
                DeValue::String(substitute(&new, inherited).into())
            }
            (_, value) => value,
        };
        parent.insert(key, Spanned::new(span, merged));
    }
    parent
}
