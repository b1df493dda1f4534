//! Masks the credentials in a configuration file before an error quotes the file. The file may not be
//! valid TOML, and a credential may be under a key that botyard does not know.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use toml::de::{DeTable, DeValue};

use crate::redact;

/// Matches a key and its value. A value that is not well formed extends to the end of its line.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?mx-u) ([\w-]+) ["']? [\ \t]* [=:] [\ \t]* (?:
        """ ((?s:.*?)) (?: """ | \z ) | ''' ((?s:.*?)) (?: ''' | \z )
      | (?: " ((?: [^"\\\n] | \\. )*) " | ' ([^'\n]*) ' | \[ ([^\]]*) \] ) [\ \t]* (?: [,}\]\#] | $ )
      | (.*) )"#;
    Regex::new(pattern).expect("the pattern is valid")
});
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i-u)[\w-]*(?:token|secret|pass|pwd|key|credential|jwt|pat|auth|value)[\w-]*["']?[ \t]*[=:]"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Returns the file's text with a `*` for each byte of a credential, so that spans stay valid.
pub fn masked_file(text: &str) -> String {
    let mut bytes = text.as_bytes().to_vec();
    for range in credentials(text) {
        bytes[range].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b'*');
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Masks any credential that a parser's `message` quotes from `text`, the content of the parsed file.
pub fn masked_message(message: &str, text: &str) -> String {
    credentials(text).into_iter().fold(message.to_owned(), |message, range| {
        let value = text.get(range).unwrap_or_default().trim_matches(['"', '\'']);
        let stars = "*".repeat(value.len());
        message
            .replace(&format!("\"{value}\""), &format!("\"{stars}\""))
            .replace(&format!("`{value}`"), &format!("`{stars}`"))
    })
}

fn credentials(text: &str) -> Vec<Range<usize>> {
    let mut found = redact::find_all_in_setting(text);
    for key in KEY.find_iter(text.as_bytes()) {
        if found.last().is_some_and(|last| last.contains(&key.start())) {
            continue;
        }
        let Some(groups) = SETTING.captures_at(text.as_bytes(), key.start()) else { continue };
        let mut parts = groups.iter().skip(1).flatten();
        let (Some(name), Some(value)) = (parts.next(), parts.next()) else { continue };
        let name = text.get(name.range()).unwrap_or_default();
        let words = text.get(value.range()).unwrap_or_default();
        let first = words.split([' ', '\n', ',', '"', '\'']).find(|word| !word.is_empty());
        // botyard has no key called `value`, but people try that key in `secrets` to give a secret
        // inline. Its value is therefore always masked.
        if name == "value" || redact::is_secret_variable(name, first.unwrap_or_default()) {
            found.push(value.range());
        }
    }
    let (table, _) = DeTable::parse_recoverable(text);
    add_inline_secrets(&DeValue::Table(table.into_inner()), 0..0, false, &mut found);
    found
}

/// Adds to `found` the range of each string in `secrets`, except under the valid keys `from`,
/// `variable` and `file`.
fn add_inline_secrets(
    value: &DeValue,
    span: Range<usize>,
    is_in_secrets: bool,
    found: &mut Vec<Range<usize>>,
) {
    match value {
        DeValue::String(_) if is_in_secrets && span.len() > 2 => {
            found.push(span.start + 1..span.end - 1)
        }
        DeValue::Array(items) => {
            for item in items.iter() {
                add_inline_secrets(item.get_ref(), item.span(), is_in_secrets, found);
            }
        }
        DeValue::Table(table) => {
            for (key, item) in table.iter() {
                let is_inside = match &*key.get_ref().to_lowercase() {
                    "secret" | "secrets" => true,
                    "from" | "variable" | "file" => false,
                    _ => is_in_secrets,
                };
                add_inline_secrets(item.get_ref(), item.span(), is_inside, found);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_masked_however_wrongly_it_is_written() {
        for text in [
            "env.GITHUB_TOKEN = ghp_MARK",
            "env.GITHUB_TOKEN = [\n  'a',\n  \"MARK\",\n]",
            "env.GITHUB_TOKEN = \"é MARK",
            "env = { A = 1, 'API_KEY' = 'it's MARK' }",
            "env.SSH_KEY = '''\nfirst\nMARK\n'''",
            "env.PGPASSWORD = \"$eMARK\"",
            "env.https_proxy = \"http://bob:$eMARK@host\"",
            "password=MARKplain123\nGITHUB_TOKEN: MARK",
            "secrets = [{ value = MARK, variable = 'A' }]",
            "secrets = ['MARK', { text = 'MARK' }]",
            "[[worker]]\n[[worker.secrets]]\ncontent = 'MARK'",
        ] {
            let shown = masked_file(text);
            assert!(!shown.contains("MARK"), "{shown}");
            assert_eq!((shown.len(), shown.lines().count()), (text.len(), text.lines().count()));
        }
    }

    #[test]
    fn other_settings_are_quoted_as_they_are() {
        let text = "password-file = 'secrets/a'\nmirror-key = { path = 'a.asc' }\n\
                    cmake = { USE_TOKEN = true, A = 2 }\ncommands = ['API_TOKEN=$(cat f) make']\n\
                    secrets = [{ from = 'secrets/a', variable = 'API_TOKEN' }]";
        assert_eq!(masked_file(text), text);
    }
}
