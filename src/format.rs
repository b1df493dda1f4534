//! The code that all stored formats share: the version check, and the macros that declare a stored type.
//!
//! Each file that botyard keeps is described by stored types, in the `format.rs` of the module that
//! owns the file. A stored type spells out every key. It converts to and from a working type, which
//! the rest of the code uses. Renaming a working field therefore cannot change a file, and a new
//! working field does not compile until the stored type declares how to store it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The form in which a working type is written to a file.
pub trait Stored: Sized {
    type Working;

    fn store(working: &Self::Working) -> Self;
    fn open(self) -> Self::Working;
}

/// Reads a JSON file, after checking that the file has the `known` version of its format.
pub fn parse<T: Stored + DeserializeOwned>(json: &[u8], known: u32) -> Result<T::Working> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    let foreign = |error| Error::input(format!("it is not in botyard's JSON format: {error}"));
    match serde_json::from_slice::<Header>(json).map_err(foreign)?.version {
        version if version == known => {
            serde_json::from_slice(json).map(T::open).map_err(Error::input)
        }
        other => {
            let advice = if other > known {
                "use a newer botyard"
            } else {
                "no release wrote an older version, so the file is damaged"
            };
            Err(Error::input(format!("it has format version {other}"))
                .hint(format!("this botyard reads version {known}; {advice}")))
        }
    }
}

/// Declares a stored struct. Each line reads `"KEY" => WORKING_FIELD: STORED_TYPE`.
///
/// `const` lines are keys that only the file has. `without` lists the working fields that the file
/// lacks, which get their default when the file is opened.
macro_rules! stored_struct {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident for $($working:ident)::+ {
            $(const $constant:ident: $constant_type:ty = $value:expr;)*
            $($(#[$field_attribute:meta])* $key:literal => $field:ident: $type:ty,)*
        } $(without { $($absent:ident),+ })?
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        $visibility struct $name {
            $($constant: $constant_type,)*
            $($(#[$field_attribute])* #[serde(rename = $key)] $field: $type,)*
        }

        impl $crate::format::Stored for $name {
            type Working = $($working)::+;

            fn store(working: &Self::Working) -> Self {
                Self {
                    $($constant: $value,)*
                    $($field: $crate::format::Stored::store(&working.$field),)*
                }
            }

            fn open(self) -> Self::Working {
                $($working)::+ {
                    $($field: $crate::format::Stored::open(self.$field),)*
                    $($($absent: Default::default(),)+)?
                }
            }
        }
    };
}
pub(crate) use stored_struct;

/// Declares a stored enum. Each variant reads `"WORD" => WORKING_VARIANT`, followed by any fields.
macro_rules! stored_enum {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident for $working:ty {$(
            $word:literal => $variant:ident
            $(($only:ident: $only_type:ty))?
            $({ $($key:literal => $field:ident: $type:ty),+ })?,
        )+}
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        $visibility enum $name {$(
            #[serde(rename = $word)]
            $variant $(($only_type))? $({ $(#[serde(rename = $key)] $field: $type),+ })?,
        )+}

        impl $crate::format::Stored for $name {
            type Working = $working;

            fn store(working: &Self::Working) -> Self {
                type Working = $working;
                match working {$(
                    Working::$variant $(($only))? $({ $($field),+ })? => Self::$variant
                        $(($crate::format::Stored::store($only)))?
                        $({ $($field: $crate::format::Stored::store($field)),+ })?,
                )+}
            }

            fn open(self) -> Self::Working {
                type Working = $working;
                match self {$(
                    Self::$variant $(($only))? $({ $($field),+ })? => Working::$variant
                        $(($crate::format::Stored::open($only)))?
                        $({ $($field: $crate::format::Stored::open($field)),+ })?,
                )+}
            }
        }
    };
}
pub(crate) use stored_enum;

/// Declares types that are their own stored form. Use this only for values with no keys to rename.
macro_rules! stored_as_is {
    ($($type:ty),+ $(,)?) => {$(
        impl $crate::format::Stored for $type {
            type Working = Self;

            fn store(working: &Self) -> Self {
                Clone::clone(working)
            }

            fn open(self) -> Self {
                self
            }
        }
    )+};
}
pub(crate) use stored_as_is;

stored_as_is!(bool, u8, u16, u32, u64, usize, i64, f64, String);
stored_as_is!(std::num::NonZeroUsize, std::ops::Range<u64>, std::path::PathBuf);
stored_as_is!(jiff::Timestamp, serde_json::Value);

impl<T: Stored> Stored for Option<T> {
    type Working = Option<T::Working>;

    fn store(working: &Self::Working) -> Self {
        working.as_ref().map(T::store)
    }

    fn open(self) -> Self::Working {
        self.map(T::open)
    }
}

impl<T: Stored> Stored for Vec<T> {
    type Working = Vec<T::Working>;

    fn store(working: &Self::Working) -> Self {
        working.iter().map(T::store).collect()
    }

    fn open(self) -> Self::Working {
        self.into_iter().map(T::open).collect()
    }
}

impl<K: Clone + Ord, T: Stored> Stored for BTreeMap<K, T> {
    type Working = BTreeMap<K, T::Working>;

    fn store(working: &Self::Working) -> Self {
        working.iter().map(|(key, value)| (key.clone(), T::store(value))).collect()
    }

    fn open(self) -> Self::Working {
        self.into_iter().map(|(key, value)| (key, value.open())).collect()
    }
}

impl<T: Clone + Stored<Working = T>> Stored for BTreeSet<T> {
    type Working = Self;

    fn store(working: &Self) -> Self {
        working.clone()
    }

    fn open(self) -> Self {
        self
    }
}

/// Checks that a file from `tests/formats` opens, and is written back with the same content.
#[cfg(test)]
#[track_caller]
pub fn assert_round_trip<T: Stored + serde::Serialize + DeserializeOwned>(json: &str) {
    let written = serde_json::json!(T::store(&parse::<T>(json.as_bytes(), 1).unwrap()));
    assert_eq!(written, serde_json::from_str::<serde_json::Value>(json).unwrap());
}
