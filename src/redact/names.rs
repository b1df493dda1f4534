//! Judges whether a name and its value are a credential.

use std::sync::LazyLock;

use regex::Regex;

/// Whether `$name` in a value stands for a variable.
#[derive(Clone, Copy, PartialEq)]
pub enum Expansion {
    /// The value is in a script, a command or a log.
    Shell,
    /// The value is taken as it is written, as in `env` or between single quotes.
    Verbatim,
}

/// Returns whether a setting's `value` is a credential, judging by the name of its variable.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    is_secret(name, value, Expansion::Verbatim)
}

pub fn is_secret(name: &str, value: &str, expansion: Expansion) -> bool {
    // An on/off value is no secret, even if an escape sequence follows it, as in `USE_TOKEN=1\n`.
    let first = value.split("\\n").next().unwrap_or_default().to_lowercase();
    !is_among("0 1 on off true false yes no", &first)
        && names_a_secret(name, value)
        && is_literal(value, expansion)
}

/// Returns whether `name` indicates a secret. For an ambiguous name such as `FOO_KEY`, the answer
/// depends on whether `value` looks randomly generated.
fn names_a_secret(name: &str, value: &str) -> bool {
    /// The words that indicate a secret. Each matches a whole word of the name, or the end of a word,
    /// as `PASSWORD` does in `PGPASSWORD`.
    const ENDINGS: &str =
        "TOKEN SECRET PASSWORD PASSWD PASSPHRASE CREDENTIAL CREDENTIALS APIKEY SSHPASS PGPASS JWT";
    const FINAL_SEGMENTS: &str = "PAT AUTH";
    const SECRET_KEYS: &str =
        "API ACCESS PRIVATE LICENSE AUTH SIGNING SSH DEPLOY ENCRYPTION ACCOUNT OPENAI ANTHROPIC";
    const PUBLIC_KEYS: &str = "CACHE CCACHE SCCACHE PUBLIC PUB HOST GPG SORT";
    /// The words after which `PASS` and `PWD` mean a password, and not a compiler's pass or a directory.
    const LOGINS: &str = "DB DATABASE MYSQL MARIADB PG POSTGRES REDIS MONGO LDAP SMTP MAIL FTP SSH \
        HTTP PROXY REGISTRY DOCKER GIT SVN ADMIN ROOT USER LOGIN AUTH SUDO WORKER BUILDBOT KEYSTORE";
    /// A name that ends in one of these words, such as `TOKEN_FILE`, does not hold the credential
    /// itself.
    const ATTRIBUTES: &str = "FILE PATH DIR URL NAME HELPER LIMIT SIZE COUNT TYPE MODE";

    let upper = name.to_uppercase();
    // Trailing digits are ignored, because they only tell two variables apart, as in `GITHUB_TOKEN2`.
    let words = upper.split(['_', '-', '.']).map(|it| it.trim_end_matches(char::is_numeric));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let is_credential = |word: &&str| ENDINGS.split(' ').any(|it| word.ends_with(it));
    match words[..] {
        [.., last] if is_among(ATTRIBUTES, last) => false,
        [.., kind, "KEY"] if is_among(SECRET_KEYS, kind) => true,
        [.., kind, "PASS" | "PWD"] if is_among(LOGINS, kind) => true,
        [.., kind, "KEY" | "PASS" | "PWD"]
            if !is_among(PUBLIC_KEYS, kind) && looks_generated(value) =>
        {
            true
        }
        [_, .., last] if is_among(FINAL_SEGMENTS, last) => true,
        // In a command-line option, only the last word counts, because compilers have harmless options
        // such as `-falloc-token-max`.
        [.., last] if name.starts_with('-') && name != upper => is_credential(&last),
        _ => words.iter().any(is_credential),
    }
}

/// Returns whether the value looks randomly generated. Such a value has both upper and lower case,
/// unlike a hash. It also switches between letters and digits more often than an identifier such as
/// `AArch64A57FPLoadBalancing` does.
fn looks_generated(value: &str) -> bool {
    let numbers = value.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty());
    value.split(['-', '_', '/', '.', ',', ' ']).any(|part| {
        part.len() >= 16 && part.contains(char::is_uppercase) && part.contains(char::is_lowercase)
    }) && numbers.count() >= 4
}

/// Returns whether an unquoted value reads as prose, source code or a placeholder, as in
/// `token=next` and `--token TOKEN`.
pub fn is_ordinary_word(value: &str) -> bool {
    let word = value.trim_end_matches([',', '.', ':']);
    let has_only =
        |is_letter: fn(&char) -> bool| word.chars().all(|c| is_letter(&c) || "_.-".contains(c));
    has_only(char::is_ascii_lowercase)
        || has_only(char::is_ascii_uppercase) && names_a_secret(word, "")
        || word.len() < 6 && word.chars().all(|c| c.is_ascii_digit())
        || word == "None"
        || word.contains("::")
        || word.contains('[')
}

/// Returns false for a variable reference, a path or an already masked value, which reveal no secret.
pub fn is_literal(value: &str, expansion: Expansion) -> bool {
    const PATHS: &str = "/botyard/ /home/ /etc/ /run/ /opt/ /srv/ /tmp/ /usr/ /var/ /work/ /dev/ \
        ~/ ./ ../ .ssh/";
    /// Matches the forms that are references or placeholders whether or not a shell expands the value.
    /// `$ecret` and `$3cret` do not match, because they may be passwords.
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"^(?:\$(?:[A-Z_][A-Z0-9_]*|[0-9@*])?(?:$|[/:$\\])|\$[({]|\{[0-9A-Za-z_.]*\}|\{\{)";
        Regex::new(pattern).expect("the pattern is valid")
    });

    let is_variable = value.strip_prefix('$').is_some_and(|name| match expansion {
        Expansion::Shell => name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'),
        Expansion::Verbatim => is_ordinary_word(name) && names_a_secret(name, ""),
    });
    let is_command = expansion == Expansion::Shell && value.starts_with('`');
    !(value.chars().all(|c| c == '*')
        || is_variable
        || is_command
        || REFERENCE.is_match(value)
        || PATHS.split(' ').any(|it| value.starts_with(it)))
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_judged_by_its_name_and_its_value() {
        let is_refused = |setting: &str| {
            setting.split_once('=').is_some_and(|(name, value)| is_secret_variable(name, value))
        };
        let secret = r#"GOOGLE_CREDENTIALS={"private_key":"x"} PGPASSWORD=$3cret PGPASSWORD=$ecret
            SSH_KEY=x DEPLOY_KEY_2=x OPENAI_KEY=x DB_PASS=x MYSQL_PWD=x SSHPASS=x GITHUB_TOKEN2=x
            VENDOR_KEY=M4rk3rM4rk3rM4rk3r BOARD_PASS=M4rk3rM4rk3rM4rk3r"#;
        let harmless = "PWD=/a OLDPWD=/a BUILD_PWD=/a CACHE_KEY=M4rk3rM4rk3rM4rk3r SSH_ASKPASS=ask
            LLVM_PASS=AArch64A57FPLoadBalancing OPT_PASS=mem2reg EXPECTED_PASS=120 BYPASS=cache
            LLVM_PTRAUTH_KEY=ia BUILD_KEY=0a1b2c3d4e5f6a7b8c9d SSH_KEY=.ssh/id SSH_KEY=$HOME/id
            GITHUB_TOKEN=$GITHUB_TOKEN GITHUB_TOKEN=${token} API_TOKEN= USE_TOKEN=ON";
        for setting in secret.split_whitespace() {
            assert!(is_refused(setting), "{setting}");
        }
        for setting in harmless.split_whitespace() {
            assert!(!is_refused(setting), "{setting}");
        }
    }
}
