//! Expands `$NAME`, `${NAME}`, `${NAME:-WORD}` and `${NAME:+WORD}` in an image's `[env]`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let (name, word) = ("([A-Za-z_][A-Za-z0-9_]*)", r"((?:[^{}]|\{[^{}]*\})*)");
    Regex::new(&format!(r"\$(?:{name}|\{{{name}(?::([-+]){word})?\}})")).expect("a constant")
});

/// Expands each variable reference for which `value_of` returns a value. Other references stay as
/// written, so that `$ORIGIN`, for example, reaches the linker.
pub(super) fn substitute(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    replace_references(text, &value_of, false)
}

/// Expands the variable references in `text`. If `is_final` is true, `${NAME:-WORD}` and `${NAME:+WORD}`
/// treat an unknown NAME as unset. Otherwise they stay as written, for a later pass to expand.
fn replace_references(
    text: &str,
    value_of: &dyn Fn(&str) -> Option<String>,
    is_final: bool,
) -> String {
    let replace = |found: &Captures| {
        let value = value_of(found.get(1).or(found.get(2)).map_or("", |name| name.as_str()));
        let Some(operator) = found.get(3).filter(|_| is_final || value.is_some()) else {
            return value.unwrap_or_else(|| found[0].to_owned());
        };
        match (operator.as_str(), value.unwrap_or_default()) {
            (operator, value) if (operator == "-") == value.is_empty() => {
                replace_references(&found[4], value_of, is_final)
            }
            (_, value) => value,
        }
    };
    REFERENCE.replace_all(text, replace).into_owned()
}

/// Returns `inherited` with the variables of `own` expanded and added. A variable's reference to itself
/// expands to its inherited value. A reference to another variable expands to that variable's final
/// value.
pub fn expand_variables(
    inherited: &BTreeMap<String, String>,
    own: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let expanded = own
        .keys()
        .map(|name| (name.clone(), value_of(name, inherited, own, &[]).unwrap_or_default()));
    inherited.clone().into_iter().chain(expanded).collect()
}

/// The greatest number of variables in a chain of references that is expanded. A deeper reference gets
/// the inherited value, or else stays as written. The limit also bounds the size of the result.
const MAX_DEPTH: usize = 4;

/// `pending` holds the variables whose values are being expanded.
fn value_of(
    name: &str,
    inherited: &BTreeMap<String, String>,
    own: &BTreeMap<String, String>,
    pending: &[&str],
) -> Option<String> {
    let Some(text) =
        own.get(name).filter(|_| !pending.contains(&name) && pending.len() < MAX_DEPTH)
    else {
        return inherited.get(name).cloned();
    };
    // If a variable refers to itself and inherits no value, the reference is dropped together with its
    // colon. An empty entry in a search path would mean the current directory.
    let is_unset_self = |entry: &&str| {
        !inherited.contains_key(name)
            && [format!("${name}"), format!("${{{name}}}")].contains(&entry.to_string())
    };
    let text = text.replace(&format!("${{{name}:-}}"), &format!("${{{name}}}"));
    let text = Vec::from_iter(text.split(':').filter(|entry| !is_unset_self(entry))).join(":");
    let pending = [pending, &[name]].concat();
    let lookup = |other: &str| {
        value_of(other, inherited, own, &pending).or((other == name).then(String::new))
    };
    Some(replace_references(&text, &lookup, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_names_expand_and_others_stay() {
        let map = |pairs: &[(&str, &str)]| {
            BTreeMap::from_iter(
                pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())),
            )
        };
        let inherited = map(&[("PATH", "/bin")]);
        for (name, value, expected) in [
            ("PATH", "/opt/bin:$PATH", "/opt/bin:/bin"),
            ("PATH", "${ROOT}/bin:${PATH}", "/opt/rocm/bin:/bin"),
            ("LD_LIBRARY_PATH", "$ROOT/lib:$LD_LIBRARY_PATH", "/opt/rocm/lib"),
            ("PKG_CONFIG_PATH", "/opt/pc:${PKG_CONFIG_PATH:-}", "/opt/pc"),
            ("CPATH", "/opt/h${CPATH:+:${CPATH}}", "/opt/h"),
            ("PATH", "/opt/bin${PATH:+:$PATH}", "/opt/bin:/bin"),
            ("TOOLS", "${PREFIX:-$ROOT}/tools ${ROOT:-no}", "/opt/rocm/tools /opt/rocm"),
            ("CFLAGS", "$CFLAGS -g", " -g"),
            ("LDFLAGS", "-Wl,-rpath,$ORIGIN/$ROOTS $5 $", "-Wl,-rpath,$ORIGIN/$ROOTS $5 $"),
            ("A", "$B", "$A"),
        ] {
            let own = map(&[("ROOT", "/opt/rocm"), ("B", "$A"), (name, value)]);
            assert_eq!(expand_variables(&inherited, &own)[name], expected, "{value}");
        }
    }
}
