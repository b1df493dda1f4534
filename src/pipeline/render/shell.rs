//! Builds CMake and Ninja command lines for bash. All text from the user is quoted.

use std::collections::BTreeMap;

use crate::config::{Setting, SingleLine};

/// The placeholders that a value can contain, each with its bash expansion.
const PLACEHOLDERS: [(&str, &str); 8] = [
    ("{install}", "$install"),
    ("{build}", "$build"),
    ("{sources}", "$src"),
    ("{lit}", "$lit"),
    ("{gpu-arch}", "$gpu_arch"),
    ("{gpu-archs}", "${gpu_archs:-}"),
    ("{gpu-triple}", "$(gpu_triple)"),
    ("{sdk}", "${sdk:-}"),
];

/// A CMake command line. If an option is set twice, the later value wins.
pub struct Cmake(Vec<String>);

impl Cmake {
    /// Starts the command. `project` and `tree` must already be quoted for bash.
    pub fn new(project: &str, tree: &str) -> Self {
        Self(vec![format!("show cmake -G Ninja -S {project} -B {tree}")])
    }

    /// Sets an option. `value` is inserted between double quotes, so bash expands it.
    pub fn set(&mut self, key: &str, value: &str) -> &mut Self {
        self.word(format!(r#"-D{key}="{value}""#))
    }

    /// Sets an option from the user's text, which is quoted except for its placeholders.
    pub fn set_text(&mut self, key: &str, value: &str) -> &mut Self {
        self.word(format!("-D{}={}", expand(key), expand(value)))
    }

    /// Adds the options that a function of the script has stored in the `$options` array.
    pub fn script_options(&mut self) -> &mut Self {
        self.word(r#""${options[@]}""#.to_owned())
    }

    pub fn compilers(&mut self, tree: &str) -> &mut Self {
        self.set("CMAKE_C_COMPILER", &format!("{tree}/bin/clang"))
            .set("CMAKE_CXX_COMPILER", &format!("{tree}/bin/clang++"))
    }

    /// Like `compilers`, but adds the script's `$flags` to every compiler call. The flags are part of
    /// the compiler command, so a profile or a cache that sets `CMAKE_CXX_FLAGS` cannot remove them.
    pub fn compilers_with_flags(&mut self, tree: &str) -> &mut Self {
        self.set("CMAKE_C_COMPILER", &format!(r#"$(list "{tree}/bin/clang" "${{flags[@]}}")"#))
            .set("CMAKE_CXX_COMPILER", &format!(r#"$(list "{tree}/bin/clang++" "${{flags[@]}}")"#))
    }

    /// Adds a cache script. `path` is inserted between double quotes, so bash expands it.
    pub fn script_cache(&mut self, path: &str) -> &mut Self {
        self.word(format!(r#"-C "{path}""#))
    }

    pub fn settings(&mut self, settings: &BTreeMap<SingleLine, Setting>) -> &mut Self {
        for (key, setting) in settings {
            match setting {
                Setting::Switch(is_on) => self.set_text(key, if *is_on { "ON" } else { "OFF" }),
                setting => self.set_text(key, &setting.to_string()),
            };
        }
        self
    }

    /// Adds cache scripts. Call this last, so that the scripts can read the options.
    pub fn caches(&mut self, root: &str, caches: &[SingleLine]) -> &mut Self {
        self.0.extend(caches.iter().map(|cache| format!("-C {root}/{}", quote(cache))));
        self
    }

    pub fn command(&self) -> String {
        self.0.join(" \\\n    ")
    }

    fn word(&mut self, word: String) -> &mut Self {
        self.0.push(word);
        self
    }
}

pub fn ninja(tree: &str, targets: &[SingleLine]) -> String {
    targets.iter().fold(format!(r#"ninja -C {tree} -j "$jobs""#), |command, target| {
        command + " " + &quote(target)
    })
}

/// Quotes text for bash, and replaces each placeholder with its expansion.
pub fn expand(text: &str) -> String {
    let (mut words, mut start) = (String::new(), 0);
    let literal = |text: &str| if text.is_empty() { String::new() } else { quote(text) };
    for (brace, _) in text.match_indices('{') {
        if let Some((mark, bash)) =
            PLACEHOLDERS.iter().find(|(mark, _)| text[brace..].starts_with(mark))
        {
            words += &format!(r#"{}"{bash}""#, literal(&text[start..brace]));
            start = brace + mark.len();
        }
    }
    if words.is_empty() { quote(text) } else { words + &literal(&text[start..]) }
}

pub fn quote(text: &str) -> String {
    shlex::try_quote(text).expect("files cannot hold a NUL").into_owned()
}
