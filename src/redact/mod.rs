//! Finds credentials in text, and masks them. Every message, report and log goes through `mask`.
//!
//! A credential is the value of a secret that this process has read, or text in one of the usual
//! forms: a login or a token in a URL, an `Authorization` header, or `API_TOKEN=value`.

mod forms;
mod names;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{LazyLock, RwLock};

use memchr::memmem;
use regex::bytes::Regex;
use serde_json::Value;

use self::forms::credentials;
use self::names::Expansion;
pub use self::names::is_secret_variable;

/// The minimum length of a secret. A shorter value could also occur in ordinary text.
pub const MIN_SECRET_LENGTH: usize = 8;
pub const MAX_SECRET_LENGTH: usize = 64 << 10;

static NETRC_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)(?:^|\s)(?:password|account)\s+(?:"([^"\n]*)"|(\S+))"#)
        .expect("the pattern is valid")
});
static REGISTERED: RwLock<BTreeSet<Vec<u8>>> = RwLock::new(BTreeSet::new());

/// Makes `mask` hide each line of `secret`, and each password within a line. A line or password shorter
/// than `MIN_SECRET_LENGTH` is not hidden. Returns false if every line is too short.
pub fn register(secret: &[u8]) -> bool {
    let lines = secret.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let of_netrc = NETRC_PASSWORD.captures_iter(secret).flat_map(|it| it.get(1).or(it.get(2)));
    let of_forms = credentials(secret, Expansion::Verbatim).into_iter().map(|it| &secret[it]);
    let of_forms = of_forms.flat_map(|login| login.splitn(2, |byte| *byte == b':').last());
    let parts = lines.chain(of_netrc.map(|it| it.as_bytes())).chain(of_forms);
    let parts = Vec::from_iter(parts.filter(|part| part.len() >= MIN_SECRET_LENGTH));
    let mut known = REGISTERED.write().expect("nothing panics while it holds the lock");
    for part in &parts {
        // A parser's error quotes a string with its quotes and backslashes escaped.
        let escaped = String::from_utf8_lossy(part).replace('\\', r"\\").replace('"', "\\\"");
        known.extend([part.to_vec(), escaped.into_bytes()]);
    }
    !parts.is_empty()
}

/// Replaces each byte of each credential with `*`. The length is unchanged, so log offsets stay valid.
pub fn mask(text: &mut [u8]) {
    let known = REGISTERED.read().expect("nothing panics while it holds the lock");
    let values = known.iter().flat_map(|secret| {
        memmem::find_iter(text, secret).map(|start| start..start + secret.len())
    });
    for credential in Vec::from_iter(values.chain(credentials(text, Expansion::Shell))) {
        text[credential].fill(b'*');
    }
}

pub fn masked(text: impl ToString) -> String {
    let mut bytes = text.to_string().into_bytes();
    mask(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Masks every string of a document, including the keys.
pub fn mask_json(document: &mut Value) {
    visit_strings(document, &mut Vec::new(), &mut |keys, text| {
        *text = if is_secret_setting(keys, text) { "*".repeat(text.len()) } else { masked(&*text) };
    });
    mask_keys(document);
}

fn mask_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_keys),
        Value::Object(table) => {
            *table = std::mem::take(table).into_iter().map(|(key, it)| (masked(key), it)).collect();
            table.values_mut().for_each(mask_keys);
        }
        _ => {}
    }
}

/// Returns the offset of the first credential that matches a pattern. This does not look for registered
/// secrets.
pub fn find(text: &str) -> Option<usize> {
    credentials(text.as_bytes(), Expansion::Shell).iter().map(|found| found.start).min()
}

/// Returns the range of each credential that matches a pattern, in text that no shell expands.
pub fn find_all_in_setting(text: &str) -> Vec<Range<usize>> {
    credentials(text.as_bytes(), Expansion::Verbatim)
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

fn is_secret_setting(keys: &[String], value: &str) -> bool {
    let [.., table, name] = keys else { return false };
    // `mask` follows the shell's rules, so it mistakes a password such as `$ecret` for a variable. If
    // `mask` would miss a setting's credential for that reason, the whole value counts as secret. If
    // `mask` finds the credential, masking only the credential is enough.
    let has_hidden_form = || find(value).is_none() && !find_all_in_setting(value).is_empty();
    ["env", "cmake"].contains(&&**table) && (is_secret_variable(name, value) || has_hidden_form())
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
pub struct StreamMask {
    /// The end of the incomplete line, unmasked.
    line: Vec<u8>,
    /// How many bytes at the start of `line` have already been returned.
    returned: usize,
}

impl StreamMask {
    /// A longer line is returned in parts.
    const LONGEST_LINE: usize = 8 * MAX_SECRET_LENGTH;

    /// Adds a chunk, and returns the masked bytes that are ready to print.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<u8> {
        let held = self.line.len();
        self.line.extend(chunk);
        let line_end = chunk.iter().rposition(|byte| b"\r\n".contains(byte));
        match line_end {
            Some(end) => {
                let rest = self.line.split_off(held + end + 1);
                let lines = self.finish();
                self.line = rest;
                lines
            }
            None if self.line.len() > Self::LONGEST_LINE => self.take_part_of_line(),
            None => Vec::new(),
        }
    }

    /// Masks and returns the buffered bytes.
    pub fn finish(&mut self) -> Vec<u8> {
        let Self { mut line, returned } = std::mem::take(self);
        mask(&mut line);
        line.drain(..returned);
        line
    }

    /// Returns all but the last `MAX_SECRET_LENGTH` bytes. A credential may span the cut, so the buffer
    /// keeps that many unmasked bytes from each side of the cut, for the next search.
    fn take_part_of_line(&mut self) -> Vec<u8> {
        let overlap = self.line[self.line.len() - 2 * MAX_SECRET_LENGTH..].to_vec();
        let mut part = self.finish();
        part.truncate(part.len() - MAX_SECRET_LENGTH);
        *self = Self { line: overlap, returned: MAX_SECRET_LENGTH };
        part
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
            "http://bob:SEKRET/SEKRET@127.0.0.1:1 ssh://bob:a#SEKRET@host http://bob:a?b@SEKRET@host/",
            "http://bob:12/SEKRET@proxy.example.org:3128 bob:a/SEKRET@proxy:3128",
            "github_token=ghp_SEKRET; password=SEKRET1 PGPASSWORD='$eSEKRET' PGPASSWORD=$3SEKRET",
            "curl -u bob:SEKRET a; curl -f 'a?b&c' \\\n  -sSu 'bob:SEKRET'; curl --user SEKRET:",
            "login --password SEKRET --token 'a SEKRET' --api-key SEKRET",
            r#"curl -H "PRIVATE-TOKEN: SEKRET" --header 'Vault-Token:SEKRET' > X-Api-Key: SEKRET"#,
            r#"${API_TOKEN:-SEKRET} "${DB_PASS:="SEKRET"}" API_TOKEN="${1:-SEKRET}""#,
            "https://host/?jwt=SEKRET Server=x;Password=SEKRET;Pwd=SEKRET",
            r#"sh -c "API_TOKEN=\"SEKRET\"" KEYS="API_TOKEN=SEKRET" ghp_SEKRET0123456789abcdef"#,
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
            "https://host:8080/path@x http://[::1]:80/a@b http://host:$PORT/a@b ssh://host:/a@b",
            "docker://registry:5000/hip@sha256:12ab http://host:8010/#/users/bob@example.org",
            "sort -u a:b; id -u; date -u +%H:%M; curl a | sort -u b:c; docker run -u 1000:1000",
            r#"curl -u "$USER:$pass" -u : -H "PRIVATE-TOKEN: $token" -H "X-Api-Key: ${KEY}""#,
            "--password-file f1 --password-stdin --no-password Db1 --token $T --token TOKEN --token --v2",
            "give --token or --password to log in; sort --key 2,2; --secret id=a,src=b",
            r#"${API_TOKEN:-} ${API_TOKEN:-unset} ${API_TOKEN:-$OTHER} ${API_TOKEN:?Missing} ${JOBS:-8}"#,
            "token=self.token, f(token=T1) token=tok::eof token=None password=$1 cd;pwd=$(pwd)",
            r#"sh -c "API_TOKEN=\"$(cat f)\"" USE_TOKEN=1\nmake https://{user}:{password}@host"#,
            "-DLLVM_ENABLE_NEW_PASS_MANAGER=ON --pass=mem2reg -debug-pass=Structure OLDPWD=/a CACHE_KEY=v1",
        ] {
            assert_eq!(masked(text), text);
        }
    }

    #[test]
    fn a_password_within_a_secret_file_is_masked_alone_and_in_a_key() {
        register(b"machine example.org login somebody password of\"the-netrc\n");
        register(b"https://somebody:of-the-git-store@example.org\n");
        let mut document =
            serde_json::json!({"of-the-git-store": r#"somebody of"the-netrc of\"the-netrc"#});
        mask_json(&mut document);
        assert_eq!(document.to_string().replace('*', ""), r#"{"":"somebody  "}"#);
    }

    #[test]
    fn a_known_value_is_masked_wherever_the_stream_is_cut() {
        register(b"first line of a key\r\nsecond line of a key\n");
        let long = "x".repeat(StreamMask::LONGEST_LINE - 9);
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

    #[test]
    fn a_credential_is_masked_wherever_a_long_line_is_divided() {
        let credentials = " ghp_0123456789abcdefghijSEKRET API_TOKEN=0123456789SEKRET ";
        let first_chunk = StreamMask::LONGEST_LINE + 1;
        for border in [first_chunk, first_chunk - MAX_SECRET_LENGTH] {
            for before_border in [3, 25, 40, 50] {
                let mut text = " ".repeat(border - before_border) + credentials;
                text += &" ".repeat(MAX_SECRET_LENGTH);
                let mut stream = StreamMask::default();
                let chunks = text.as_bytes().chunks(first_chunk);
                let shown = Vec::from_iter(chunks.flat_map(|chunk| stream.feed(chunk)));
                let is_masked = [shown, stream.finish()].concat() == masked(&text).as_bytes();
                assert!(is_masked, "{before_border} bytes before {border}");
            }
        }
    }
}
