//! Commands as words for bash. Every word that a user typed is quoted.

use std::collections::BTreeMap;

use crate::config::{Line, Setting};

/// What a value can mention, and what the script has for it.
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

/// A call of CMake. Of two options with one name, the later wins.
pub struct Cmake(Vec<String>);

impl Cmake {
    /// The directories are bash already.
    pub fn new(project: &str, tree: &str) -> Self {
        Self(vec![format!("show cmake -G Ninja -S {project} -B {tree}")])
    }

    /// `value` is bash, as it would stand between double quotes.
    pub fn set(&mut self, key: &str, value: &str) -> &mut Self {
        self.word(format!(r#"-D{key}="{value}""#))
    }

    /// `value` is the user's.
    pub fn set_text(&mut self, key: &str, value: &str) -> &mut Self {
        self.word(format!("-D{}={}", expand(key), expand(value)))
    }

    /// What a function of the script has left in `$options`.
    pub fn found_options(&mut self) -> &mut Self {
        self.word(r#""${options[@]}""#.to_owned())
    }

    pub fn compilers(&mut self, tree: &str) -> &mut Self {
        self.set("CMAKE_C_COMPILER", &format!("{tree}/bin/clang"))
            .set("CMAKE_CXX_COMPILER", &format!("{tree}/bin/clang++"))
    }

    /// The same, and every call of a compiler begins with the script's `$flags`. As part of the
    /// compiler, the flags stay whatever a profile or a cache makes of `CMAKE_CXX_FLAGS`.
    pub fn compilers_with_flags(&mut self, tree: &str) -> &mut Self {
        self.set("CMAKE_C_COMPILER", &format!(r#"$(list "{tree}/bin/clang" "${{flags[@]}}")"#))
            .set("CMAKE_CXX_COMPILER", &format!(r#"$(list "{tree}/bin/clang++" "${{flags[@]}}")"#))
    }

    /// `path` is bash, as it would stand between double quotes.
    pub fn found_cache(&mut self, path: &str) -> &mut Self {
        self.word(format!(r#"-C "{path}""#))
    }

    pub fn settings(&mut self, settings: &BTreeMap<Line, Setting>) -> &mut Self {
        for (key, setting) in settings {
            match setting {
                Setting::Switch(is_on) => self.set_text(key, if *is_on { "ON" } else { "OFF" }),
                setting => self.set_text(key, &setting.to_string()),
            };
        }
        self
    }

    /// They come last, so that they can read the options.
    pub fn caches(&mut self, root: &str, caches: &[Line]) -> &mut Self {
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

pub fn ninja(tree: &str, targets: &[Line]) -> String {
    targets.iter().fold(format!(r#"ninja -C {tree} -j "$jobs""#), |command, target| {
        command + " " + &quote(target)
    })
}

/// Quotes text, all but its placeholders.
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
