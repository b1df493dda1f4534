//! The scalar values of configuration files, and the macros that declare validated value types.

use std::fmt::{self, Display};

use serde::{Deserialize, Deserializer, Serialize};

/// Implements `JsonSchema` with a literal schema, for types that have a custom parser.
macro_rules! literal_schema {
    ($($name:ty),+ => $schema:tt) => {$(
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    )+};
}
pub(crate) use literal_schema;

/// Declares an enum that is parsed from keywords. The first spelling of each variant is canonical, and
/// the others are aliases. Parsing ignores case and surrounding whitespace.
macro_rules! keyword_enum {
    ($(#[$about:meta])* $name:ident, $kind:literal {
        $($(#[$doc:meta])* $member:ident = $proper:literal $(| $other:literal)*,)+
    }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde_with::SerializeDisplay, serde_with::DeserializeFromStr)]
        pub enum $name {
            $($(#[$doc])* $member,)+
        }

        $crate::config::values::literal_schema!($name => {"enum": [$($proper $(, $other)*),+]});

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(match self {
                    $(Self::$member => $proper,)+
                })
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().as_str() {
                    $($proper $(| $other)* => Ok(Self::$member),)+
                    word => {
                        let hint = $crate::ui::choices(word, &[$($proper),+]);
                        Err(format!("unknown {} `{text}`\n{hint}", $kind))
                    }
                }
            }
        }
    };
}
pub(crate) use keyword_enum;

/// Declares a string newtype. Parsing trims the text, and then `$check` validates and normalizes it.
macro_rules! checked_text {
    ($(#[$about:meta])* $name:ident, $check:expr) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde_with::SerializeDisplay, serde_with::DeserializeFromStr)]
        #[derive(schemars::JsonSchema)]
        pub struct $name(String);

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let check: fn(&str) -> Result<String, String> = $check;
                check(text.trim()).map(Self)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(&self.0)
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}
pub(crate) use checked_text;

checked_text!(
    /// The name of an image, a profile or a source. A name is valid in a path, a tag and a volume name.
    Name,
    |text| {
        let name = text.to_lowercase();
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric());
        if name.len() <= 64 && name.split(['-', '_', '.']).all(is_word) {
            return Ok(name);
        }
        Err(format!("`{text}` is not a name\nuse up to 64 letters and digits, joined by `-`, `_` or `.`"))
    }
);

impl Name {
    /// Returns the name as a TOML key is normalized, with `-` in place of `_`. A source's name is a key
    /// in `[sources]`, so every reference to a source needs this form.
    pub fn as_key(&self) -> Self {
        Self(self.replace('_', "-"))
    }

    pub(super) fn deserialize_as_key<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::deserialize(from).map(|name| name.as_key())
    }

    /// Adds `prefix` unless the name already starts with it, and truncates the result to 64 characters.
    pub fn with_prefix(&self, prefix: &str) -> Self {
        let whole = format!("{prefix}{}", self.trim_start_matches(prefix));
        Self(format!("{whole:.64}").trim_end_matches(['-', '_', '.']).to_owned())
    }
}

checked_text!(
    /// The name of an environment variable.
    Variable,
    |text| {
        let legal = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if legal && text.starts_with(|c: char| !c.is_ascii_digit()) {
            return Ok(text.to_owned());
        }
        Err(format!("`{text}` cannot be a variable's name\nuse letters, digits and `_`"))
    }
);

checked_text!(
    /// One line of text that a program will not mistake for an option.
    SingleLine,
    |text| {
        if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
            return Err(format!("expected one line that does not begin with `-`, found {text:?}"));
        }
        Ok(text.to_owned())
    }
);

/// The value of a variable or a CMake option. TOML's numbers and booleans need no quotes.
#[derive(Clone, Debug, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(untagged)]
pub enum Setting {
    Text(String),
    Number(i64),
    Switch(bool),
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let problem = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) if text.contains('\0') => "a value cannot hold a NUL",
            toml::Value::String(text) => return Ok(Self::Text(text.replace("\r\n", "\n"))),
            toml::Value::Integer(number) => return Ok(Self::Number(number)),
            toml::Value::Boolean(on) => return Ok(Self::Switch(on)),
            _ => "expected text, a whole number, true or false\nput the value in quotes",
        };
        Err(serde::de::Error::custom(problem))
    }
}

impl Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(formatter),
            Self::Number(number) => number.fmt(formatter),
            Self::Switch(on) => on.fmt(formatter),
        }
    }
}
