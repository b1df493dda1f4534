//! The usual forms in which a credential occurs in text.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::names::{Expansion, is_literal, is_ordinary_word, is_secret};

/// Decides whether a pattern's match is a credential.
type Judge = fn(&Candidate) -> bool;

/// In each pattern, `value` captures the text to mask, and `name` captures the variable, option or
/// header that has this value. (In the pattern for `https://bob:PASS/WORD@host`, `name` captures the
/// host.) `STOP` stands for the characters that end any word. `QUOTED` and `BARE` stand for a shell
/// word with and without quotes.
const FORMS: [(&str, Judge); 14] = [
    // https://TOKEN@host
    (r"(?i:https?):// (?<value> [^STOP/?\#]+ ) @ [\w\[]", is_login),
    // ssh://bob:PASSWORD@host
    (r":// (?<value> [^STOP/?\#:]* : [^STOP/?\#]+ ) @ [\w\[]", is_login),
    // https://bob:PASS/WORD@host
    (
        r":// (?<value> [^STOP/?\#:@\[]* : [^STOP/?\#@]* [/?\#] [^STOP@]* (?: @ [^STOP/?\#]* )? )
          @ (?<name> \[ | \w [\w.-]* (?: : \d{1,5} \b )? )",
        is_unescaped_login,
    ),
    // bob:PASSWORD@proxy:3128
    (r"\b (?<value> [\w.-]+ : [^STOP@:/] [^STOP@:]* ) @ [\w.-]+ : \d+ \b", |it| {
        is_login(it) && !starts_with_port(it.password())
    }),
    // curl -u bob:PASSWORD
    (
        r#"\b curl (?: \ (?: [^\n|;&] | &\w | \\\n )*? )?? \s
           (?: -[a-zA-Z]*[uU] \ * | --(?: proxy- )? user [\ =]+ ) ["']? (?<value> [^STOP:]* : [^STOP;|)]* )"#,
        is_curl_login,
    ),
    (
        r"(?i: authorization : \ * (?: bearer | basic | token ) ) \ + (?<value> [\w.~+/=-]{8,} )",
        |_| true,
    ),
    (r#"(?: -H | --header ) [\ =]* ["']? (?<name> [\w-]+ ) : \ * (?<value> [^STOP]+ )"#, is_named),
    (
        r"\b (?<name> (?i: x-[\w-]+ | private-token | job-token | api-key ) ) : \ * (?<value> [^STOP]+ )",
        is_named_and_no_word,
    ),
    (r"[?&] (?<name> [\w.-]+ ) = (?<value> [^STOP&\#]+ )", is_parameter),
    // Server=host;Password=PASSWORD
    (r"; (?i: password | pwd ) = (?<value> [^STOP;]+ )", |it| is_literal(&it.value, it.expansion)),
    (
        r#"(?<name> -* \b [\w-]* (?i: token | secret | pass | pwd | key | credential | jwt | _pat | _auth ) [\w-]* )
           (?: ["']? \ * = \ * (?<quoted> QUOTED ) | = (?<value> BARE ) (?<call> [()] )? )"#,
        is_assignment,
    ),
    (
        r"(?<name> -- [\w-]* (?: token | secret | password | passwd | passphrase | key ) )
          \  (?: (?<quoted> QUOTED ) | (?<value> BARE ) )",
        is_option,
    ),
    // ${API_TOKEN:-DEFAULT} and API_TOKEN=${1:-DEFAULT}
    (
        r#"(?: (?<target> \w+ ) = "? )? \$\{ (?<name> \w+ ) :? [-=] (?: (?<quoted> QUOTED ) | (?<value> BARE ) )"#,
        is_default,
    ),
    // The tokens of GitHub and GitLab are recognizable under any name.
    (r"\b (?<value> (?: gh[pousr]_ | github_pat_ | glpat- ) [\w-]{20,} )", |it| {
        !is_ordinary_word(&it.value)
    }),
];

static PATTERNS: LazyLock<[Regex; FORMS.len()]> = LazyLock::new(|| {
    FORMS.map(|(pattern, _)| {
        let pattern = pattern
            .replace("QUOTED", r#"\\? "[^"\n]*" | '[^'\n]*'"#)
            .replace("BARE", r"[^STOP;&|(){}\\] [^STOP;&|(){}]*")
            .replace("STOP", r#"\s"'<>`"#);
        Regex::new(&format!("(?x-u){pattern}")).expect("the pattern is valid")
    })
});

struct Candidate<'a> {
    groups: Captures<'a>,
    /// The value without its quotes.
    value: String,
    expansion: Expansion,
}

impl Candidate<'_> {
    fn group(&self, name: &str) -> &str {
        let found = self.groups.name(name);
        found.and_then(|it| str::from_utf8(it.as_bytes()).ok()).unwrap_or_default()
    }

    fn is_quoted(&self) -> bool {
        self.groups.name("quoted").is_some()
    }

    /// Returns the part of a login after the user's name, or all of a login that has only one part.
    fn password(&self) -> &str {
        self.value.split_once(':').map_or(&self.value, |(_, password)| password)
    }
}

/// Returns the range of each credential. The ranges are in no order, and may overlap.
pub fn credentials(text: &[u8], expansion: Expansion) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (pattern, (_, judge)) in PATTERNS.iter().zip(FORMS) {
        let mut position = 0;
        while let Some(start) = pattern.find_at(text, position).map(|it| it.start()) {
            let groups = pattern.captures_at(text, start).expect("the pattern has matched here");
            let (range, expansion) = value_of(&groups, expansion);
            let value = String::from_utf8_lossy(&text[range.clone()]).into_owned();
            let is_credential = judge(&Candidate { groups, value, expansion });
            // A harmless value may hold another match, as in `KEYS="API_TOKEN=…"`.
            position = if is_credential { range.end } else { range.start }.max(start + 1);
            found.extend(is_credential.then_some(range));
        }
    }
    found
}

/// Returns the value's range without its quotes, and whether a shell would expand the value.
fn value_of(groups: &Captures, expansion: Expansion) -> (Range<usize>, Expansion) {
    let Some(quoted) = groups.name("quoted") else {
        return (groups.name("value").expect("every form has a value").range(), expansion);
    };
    let inside = |before, after| quoted.start() + before..quoted.end() - after;
    match quoted.as_bytes() {
        [b'\'', ..] => (inside(1, 1), Expansion::Verbatim),
        [b'\\', b'"', .., b'\\', b'"'] => (inside(2, 2), expansion),
        [b'\\', ..] => (inside(2, 1), expansion),
        _ => (inside(1, 1), expansion),
    }
}

fn is_login(it: &Candidate) -> bool {
    is_literal(it.password(), it.expansion)
}

/// curl also takes a token as the user's name, with an empty password.
fn is_curl_login(it: &Candidate) -> bool {
    match it.value.strip_suffix(':') {
        Some(user) => is_literal(user, it.expansion) && !is_ordinary_word(user),
        None => is_login(it),
    }
}

/// Returns whether a URL has a login whose password contains an unescaped `/`, `?` or `#`. Such a
/// password can look like a port and a path: `https://host:8080/path@x` has no login. If the password
/// starts like a port, the URL therefore has a login only if the part after the `@` is a dotted host
/// name with a port, and the part before the `:` has no dot.
fn is_unescaped_login(it: &Candidate) -> bool {
    let (user, host) = (it.value.split(':').next().unwrap_or_default(), it.group("name"));
    let has_later_host = host.contains('.') && host.contains(':') && !user.contains('.');
    is_login(it) && (has_later_host || !starts_with_port(it.password()))
}

fn starts_with_port(text: &str) -> bool {
    text.split_once(['/', '?', '#']).is_some_and(|(port, _)| {
        port.len() <= 5 && port.chars().all(|c| c.is_ascii_digit())
            || ["port", "PORT", "%d", "%s"].contains(&port)
    })
}

fn is_named(it: &Candidate) -> bool {
    is_secret(it.group("name"), it.value.trim_start_matches('\\'), it.expansion)
}

fn is_named_and_no_word(it: &Candidate) -> bool {
    is_named(it) && (it.is_quoted() || !is_ordinary_word(&it.value))
}

fn is_parameter(it: &Candidate) -> bool {
    const SIGNATURES: [&str; 6] =
        ["sig", "signature", "x-amz-signature", "x-goog-signature", "key", "auth"];

    let is_signature = SIGNATURES.contains(&&*it.group("name").to_lowercase());
    is_named(it) || is_signature && is_secret("TOKEN", &it.value, it.expansion)
}

/// An assignment to a lower-case name may be source code, such as `f(token=next)`.
fn is_assignment(it: &Candidate) -> bool {
    let name = it.group("name");
    if !name.starts_with(char::is_lowercase) || name.contains('-') {
        return is_named(it);
    }
    let is_argument = !it.group("call").is_empty() || it.value.ends_with(',');
    is_named_and_no_word(it) && !is_argument
}

/// Returns whether the word after an option is a credential. An option such as `--no-password` takes no
/// value, so the word after such an option is not a credential.
fn is_option(it: &Candidate) -> bool {
    const SWITCHES: [&str; 7] = ["no", "ask", "prompt", "show", "skip", "use", "with"];

    let is_switch = it.group("name").split('-').any(|word| SWITCHES.contains(&word));
    let is_other = it.value.starts_with(['-', '#']) || it.value.starts_with("id=");
    is_named_and_no_word(it) && !is_switch && !is_other
}

fn is_default(it: &Candidate) -> bool {
    let names_it = |group| is_secret(it.group(group), &it.value, it.expansion);
    (names_it("name") || names_it("target")) && !is_ordinary_word(&it.value.replace(' ', "_"))
}
