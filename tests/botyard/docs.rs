//! The manual's examples are real files.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::Lab;

/// Each TOML block begins with a comment that names its file. The blocks of one page form one lab.
#[test]
fn every_toml_block_in_the_manual_is_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let mut blocks = 0;
    for page in pages.chain([root.join("README.md")]) {
        let (lab, text) = (Lab::new(), fs::read_to_string(&page).unwrap());
        lab.write("profiles/bot.sh", "true").write("images/tools.asc", "");
        for block in text.split("```toml\n").skip(1).flat_map(|rest| rest.split("```").next()) {
            let name = block.lines().next().and_then(|line| line.strip_prefix("# "));
            lab.write(name.unwrap_or_else(|| panic!("no name on a block in {page:?}")), block);
            lab.run("check").ok();
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

#[test]
fn the_manual_has_every_key_of_the_three_files() {
    fn keys(schema: &Value) -> Vec<String> {
        let own = schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned());
        let parts = schema.as_object().into_iter().flat_map(|it| it.values());
        own.chain(parts.chain(schema.as_array().into_iter().flatten()).flat_map(keys)).collect()
    }

    let lab = Lab::new();
    let manual = lab.sh(&format!("cat '{}'/docs/*.md", env!("CARGO_MANIFEST_DIR")));
    let code = Vec::from_iter(manual.split('`').skip(1).step_by(2)).join(" ");
    let words = Vec::from_iter(code.split(|c: char| !c.is_alphanumeric() && c != '-'));
    for kind in ["image", "profile", "lab"] {
        let schema = lab.run(&format!("export schema {kind}")).ok().stdout;
        let mut keys = keys(&serde_json::from_str(&schema).unwrap());
        assert!(!keys.is_empty());
        keys.retain(|key| !words.contains(&&**key));
        assert_eq!(keys, [""; 0], "{kind}");
    }
}

#[test]
fn the_manual_has_every_command_and_flag() {
    let lab = Lab::new();
    let manual = lab.sh(&format!("cat '{}'/docs/*.md", env!("CARGO_MANIFEST_DIR")));
    let (mut commands, mut missing) = (vec![String::new()], Vec::new());
    while let Some(command) = commands.pop() {
        let help = lab.run(&format!("{command} -h")).ok().stdout;
        let sections =
            help.split(":\n").skip(1).flat_map(|rest| rest.lines().take_while(|it| !it.is_empty()));
        let names = sections
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase()));
        commands
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));

        let words = help.split(|c: char| !c.is_alphanumeric() && c != '-');
        let flags = words.filter(|word| word.starts_with("--") && *word != "--help");
        missing.extend(
            flags.filter(|flag| !manual.contains(flag)).map(|flag| format!("{command} {flag}")),
        );
        missing.extend((!manual.contains(&format!("`{}", command.trim()))).then_some(command));
    }
    assert_eq!(missing, [""; 0]);
}
