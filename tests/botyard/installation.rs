//! What comes with the binary: completions, manual pages and schemas.

use serde_json::Value;

use crate::support::Lab;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn completions_and_manual_pages_cover_the_commands_and_the_version_has_the_commit() {
    let lab = Lab::new();
    lab.write("complete", lab.run("completions bash").ok().stdout);
    let offered = lab.sh(r#"bash -c '. ./complete; COMP_WORDS=(botyard up) COMP_CWORD=1; _botyard botyard up botyard; echo ${COMPREPLY[*]}'"#);
    assert_eq!(offered, "up upgrade\n");
    lab.run("export man pages").ok();
    assert!(lab.read("pages/botyard-upgrade.1").contains(r"\-\-rocm"));
    lab.run("--version")
        .ok()
        .says(lab.sh(&format!("git -C '{ROOT}' rev-parse --short=12 HEAD")).trim());
}

#[test]
fn the_schemas_take_the_shipped_files_and_refuse_a_wrong_key() {
    let lab = Lab::new();
    lab.run("init").ok();
    for (kind, files) in [("image", "images/*"), ("profile", "profiles/*"), ("lab", "lab.toml")] {
        lab.write("schema.json", lab.run(&format!("export schema {kind}")).ok().stdout);
        let read = |file| toml::from_str::<Value>(&lab.read(file)).unwrap();
        lab.write(
            "files.json",
            Value::from_iter(lab.sh(&format!("ls {files}")).lines().map(read)).to_string(),
        );
        let check = "import json, jsonschema
schema = jsonschema.Draft7Validator(json.load(open('schema.json')))
for file in json.load(open('files.json')):
    schema.validate(file)
    print(schema.is_valid(file | {'imgae': 'x'}))";
        let said = lab
            .write("check.py", check)
            .sh(&format!("'{}/../python/bin/python' check.py", env!("CARGO_TARGET_TMPDIR")));
        assert!(said.contains("False") && !said.contains("True"));
    }
}
