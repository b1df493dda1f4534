//! Finds credentials in text, and masks them. Every message, report and log goes through `mask`.
//!
//! A credential is the value of a secret that this process has read, or text in one of the usual
//! forms: a login or a token in a URL, an `Authorization` header, or `API_TOKEN=value`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{LazyLock, RwLock};

use memchr::memmem;
use regex::bytes::Regex;
use serde_json::Value;

/// The minimum length of a secret. A shorter value could also occur in ordinary text.
pub const MIN_SECRET_LENGTH: usize = 8;
pub const MAX_SECRET_LENGTH: usize = 64 << 10;

/// The patterns of common credentials. Each alternative has one named group, which captures a candidate.
const CREDENTIAL_PATTERN: &str = r#"(?x-u)
    (?: [Hh][Tt][Tt][Pp][Ss]? :// (?<web_login> [^\s/?\#"'<>`]+ ) @ [\w\[] )
  | (?: :// (?<login> [^\s/?\#"'<>`:]* : [^\s/?\#"'<>`]+ ) @ [\w\[] )
  | (?: \b (?<proxy_login> [\w.-]+ : [^\s/@"'<>`:]+ ) @ [\w.-]+ : \d+ \b )
  | (?: (?i: authorization ) : \ * (?i: bearer | basic | token ) \ + (?<header> [\w.~+/=-]{8,} ) )
  | (?: [?&] (?<parameter> [\w.-]+ = [^\s&\#"'<>`]+ ) )
  | (?<assignment> -* \b [\w-]* (?i: token | secret | pass | key | credential | _pat | _auth ) [\w-]*
      (?: ["']? \ * = \ * (?: "[^"\n]*" | '[^'\n]*' ) | = [^\s"'`;&|<>(){}]+ ) )
"#;

static CREDENTIAL_REGEX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(CREDENTIAL_PATTERN).expect("the pattern is valid"));
static REGISTERED: RwLock<BTreeSet<Vec<u8>>> = RwLock::new(BTreeSet::new());

/// Makes `mask` hide each line of `secret` that is long enough. Returns false if every line is too
/// short.
pub fn register(secret: &[u8]) -> bool {
    let lines = secret.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let lines = Vec::from_iter(lines.filter(|line| line.len() >= MIN_SECRET_LENGTH));
    let mut known = REGISTERED.write().expect("nothing panics while it holds the lock");
    known.extend(lines.iter().map(|line| line.to_vec()));
    !lines.is_empty()
}

/// Replaces each byte of each credential with `*`. The length is unchanged, so log offsets stay valid.
pub fn mask(text: &mut [u8]) {
    let known = REGISTERED.read().expect("nothing panics while it holds the lock");
    let values = known.iter().flat_map(|secret| {
        memmem::find_iter(text, secret).map(|start| start..start + secret.len())
    });
    for credential in Vec::from_iter(values.chain(credentials(text))) {
        text[credential].fill(b'*');
    }
}

pub fn masked(text: impl ToString) -> String {
    let mut bytes = text.to_string().into_bytes();
    mask(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Masks every string of a document.
pub fn mask_json(document: &mut Value) {
    visit_strings(document, &mut Vec::new(), &mut |keys, text| {
        *text = if is_secret_setting(keys, text) { "*".repeat(text.len()) } else { masked(&*text) };
    });
}

/// Returns the offset of the first credential that matches a pattern. Registered secrets are not
/// searched.
pub fn find(text: &str) -> Option<usize> {
    credentials(text.as_bytes()).next().map(|found| found.start)
}

/// Returns the key path of the first string that contains a credential, judging by the patterns and by
/// the names in `env` and `cmake` tables.
pub fn find_in_json(mut document: Value) -> Option<Vec<String>> {
    let mut found = None;
    visit_strings(&mut document, &mut Vec::new(), &mut |keys, text| {
        if found.is_none() && (is_secret_setting(keys, text) || find(text).is_some()) {
            found = Some(keys.to_vec());
        }
    });
    found
}

/// Returns whether `value` is a credential, judging by the name of its variable.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    const SWITCHES: [&str; 8] = ["0", "1", "on", "off", "true", "false", "yes", "no"];

    is_secret_name(name)
        && is_literal(value.as_bytes())
        && !SWITCHES.contains(&&*value.to_lowercase())
}

fn is_secret_setting(keys: &[String], value: &str) -> bool {
    matches!(keys, [.., table, name] if ["env", "cmake"].contains(&&**table) && is_secret_variable(name, value))
}

fn is_secret_name(name: &str) -> bool {
    /// Each ending matches a whole word or the end of a word, as in `PGPASSWORD`.
    const ENDINGS: &str = "TOKEN SECRET PASSWORD PASSWD PASSPHRASE CREDENTIAL CREDENTIALS APIKEY";
    const FINAL_SEGMENTS: &str = "PAT AUTH";
    const KINDS_OF_KEY: &str = "API ACCESS PRIVATE LICENSE AUTH SIGNING";
    /// A name that ends in one of these words, such as `TOKEN_FILE`, does not hold the credential
    /// itself.
    const ATTRIBUTES: &str = "FILE PATH DIR URL NAME HELPER LIMIT SIZE COUNT TYPE MODE";

    let upper = name.to_uppercase();
    let words = Vec::from_iter(upper.split(['_', '-', '.']));
    let is_among = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    let is_credential = |word: &&str| ENDINGS.split(' ').any(|it| word.ends_with(it));
    match words[..] {
        [.., last] if is_among(ATTRIBUTES, last) => false,
        [.., kind, "KEY"] if is_among(KINDS_OF_KEY, kind) => true,
        [_, .., last] if is_among(FINAL_SEGMENTS, last) => true,
        // Compilers have options such as `-falloc-token-max`.
        [.., last] if name.starts_with('-') && name != upper => is_credential(&last),
        _ => words.iter().any(is_credential),
    }
}

/// Returns false for a variable reference, a path or an already masked value, which reveal no secret.
fn is_literal(value: &[u8]) -> bool {
    let is_path = ["/botyard/", "/home/", "/etc/", "/run/", "~/"]
        .iter()
        .any(|it| value.starts_with(it.as_bytes()));
    !(value.iter().all(|byte| *byte == b'*') || b"${".contains(&value[0]) || is_path)
}

fn credentials(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        loop {
            let groups = CREDENTIAL_REGEX.captures_at(text, position)?;
            let (form, found) = CREDENTIAL_REGEX
                .capture_names()
                .flatten()
                .find_map(|form| Some((form, groups.name(form)?)))?;
            let candidate = String::from_utf8_lossy(found.as_bytes());
            let (name, _) = candidate.split_once('=').unwrap_or_default();
            let (credential, next) = match form {
                // The value of a harmless name may itself be a URL with a login.
                "parameter" | "assignment" => {
                    let value = found.start() + name.len() + 1..found.end();
                    (secret_value(form == "parameter", name, text, value.clone()), value.start)
                }
                _ => {
                    let password = found.as_bytes().rsplit(|byte| *byte == b':').next()?;
                    (is_literal(password).then(|| found.range()), found.end())
                }
            };
            position = credential.as_ref().map_or(next, |found| found.end);
            if credential.is_some() {
                return credential;
            }
        }
    })
}

/// Returns the range of the value without its quotes, if `name` marks the value as a credential.
fn secret_value(
    is_in_url: bool,
    name: &str,
    text: &[u8],
    value: Range<usize>,
) -> Option<Range<usize>> {
    const PARAMETERS: [&str; 6] =
        ["sig", "signature", "x-amz-signature", "x-goog-signature", "key", "auth"];

    let start = value.end - text[value.clone()].trim_ascii_start().len();
    let quotes = usize::from(b"\"'".contains(&text[start]));
    let inside = start + quotes..value.end - quotes;
    // An unquoted lower-case assignment, such as `token=next`, is more often source code than a secret.
    let is_code =
        !is_in_url && quotes == 0 && name.contains(char::is_lowercase) && !name.contains('-');
    let is_parameter = is_in_url && PARAMETERS.contains(&&*name.to_lowercase());
    let name = if is_parameter { "TOKEN" } else { name.trim_end_matches([' ', '"', '\'']) };
    (!is_code && is_secret_variable(name, &String::from_utf8_lossy(&text[inside.clone()])))
        .then_some(inside)
}

fn visit_strings(
    value: &mut Value,
    keys: &mut Vec<String>,
    visit: &mut dyn FnMut(&[String], &mut String),
) {
    let children: Vec<(String, &mut Value)> = match value {
        Value::String(text) => return visit(keys, text),
        Value::Array(items) => (0..).map(|index: usize| index.to_string()).zip(items).collect(),
        Value::Object(table) => table.iter_mut().map(|(key, value)| (key.clone(), value)).collect(),
        _ => return,
    };
    for (key, child) in children {
        keys.push(key);
        visit_strings(child, keys, visit);
        keys.pop();
    }
}

/// Masks a stream. An incomplete line is buffered, because it may end in the start of a credential.
#[derive(Default)]
pub struct StreamMask(Vec<u8>);

impl StreamMask {
    /// Adds a chunk, and returns the masked bytes that are ready to print.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<u8> {
        let held = self.0.len();
        self.0.extend(chunk);
        let line_end = chunk.iter().rposition(|byte| b"\r\n".contains(byte));
        match line_end {
            Some(end) => {
                let rest = self.0.split_off(held + end + 1);
                let lines = self.finish();
                self.0 = rest;
                lines
            }
            None if self.0.len() > 4 * MAX_SECRET_LENGTH => {
                mask(&mut self.0);
                self.0.drain(..self.0.len() - MAX_SECRET_LENGTH).collect()
            }
            None => Vec::new(),
        }
    }

    /// Masks and returns the buffered bytes.
    pub fn finish(&mut self) -> Vec<u8> {
        mask(&mut self.0);
        std::mem::take(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_in_any_usual_form_is_masked() {
        for text in [
            "see http://SEKRET@host/a and HTTPS://bob:p@SEKRET@[::1]:80/",
            "ssh://bob:SEKRET@host/a, socks5://:SEKRET@host, git+https://SEKRET@host",
            "https_proxy=bob:SEKRET@proxy.example.org:3128",
            "https://host/a?b=1&access_token=SEKRET#c https://host/?X-Amz-Signature=SEKRET&sig=SEKRET",
            "https://host/?next=https://bob:SEKRET@other",
            "curl -H 'Authorization: Bearer aSEKRET.b' --password=SEKRET",
            "+ export GITHUB_TOKEN=SEKRET PGPASSWORD='a SEKRET' GH_PAT=SEKRET AWS_SECRET_ACCESS_KEY=SEKRET",
            r#"env = { "api-key" = "SEKRET", TOKEN_URL = "http://bob:SEKRET@host" }"#,
        ] {
            let shown = masked(text);
            assert!(!shown.contains("SEKRET") && shown.len() == text.len(), "{shown}");
            assert!(find(text).is_some() && find(&shown).is_none(), "{shown}");
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in [
            "ssh://git@host:22/a git@host:a/b https://host/a@b https://host/?property=*&offset=10",
            "registry:5000/hip:1@sha256:12ab @@@STEP_LINK@log@http://host@@@",
            "https://bob:$TOKEN@host https://${TOKEN}@host TOKEN=$(cat file) TOKEN=\"$1\" TOKEN=''",
            "MAX_TOKENS=100 TOKEN_FILE=a -DLLVM_USE_TOKEN=ON PASS=loop-unroll KEY=value f(token=next) -falloc-token-max=64",
            "password-file = \"secrets/{name}\" GOOGLE_CREDENTIALS=/home/botyard/key.json",
        ] {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn a_known_value_is_masked_wherever_the_stream_is_cut() {
        register(b"first line of a key\r\nsecond line of a key\n");
        let long = "x".repeat(4 * MAX_SECRET_LENGTH - 9);
        let text = format!("a first line of a key\n{long}second line of a key b");
        let wanted = format!("a {}\n{long}{} b", "*".repeat(19), "*".repeat(20));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5 {
            let mut stream = StreamMask::default();
            let chunks = text.as_bytes().chunks(random.usize(1..20));
            let shown = Vec::from_iter(chunks.flat_map(|chunk| stream.feed(chunk)));
            assert!([shown, stream.finish()].concat() == wanted.as_bytes());
        }
    }
}
