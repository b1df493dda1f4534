//! Secrets reach a worker and nothing else, and a credential is written to no shared file.

use serde_json::{Value, json};

use crate::support::{Lab, Master, Outcome};

/// Every secret value in these tests contains this text.
const MARKER: &str = "M4RKER";

const SECRETS: &str = "secrets = [
    { from = 'secrets/token', variable = 'API_TOKEN' },
    { from = 'secrets/netrc', file = '.netrc' },
    { from = 'secrets/key', file = '.ssh/id_ed25519' },
]";

/// A script that prints each secret in every way that it can. It prints `has its secrets` only if it
/// received the right values.
const CARELESS: &str = r#"echo "@@@BUILD_STEP use $API_TOKEN@@@"; echo "@@@STEP_TEXT@$API_TOKEN@@@"
env; cat ~/.ssh/id_ed25519; printf %s "${API_TOKEN:0:3}"; sleep 0.2; printf %s "${API_TOKEN:3}"
echo; echo "fetching https://bob:$(tr X 4 <<<MXRKER)@example.org"
echo "{\"tests\": [{\"name\": \"$API_TOKEN\", \"code\": \"FAIL\", \"output\": \"$API_TOKEN\", \"metrics\": {\"$API_TOKEN\": \"$API_TOKEN\"}}]}" >$BOTYARD_RESULTS/a.json
cut -d' ' -f6 ~/.netrc; echo "$API_TOKEN" >$BOTYARD_RESULTS/build-id
echo "{\"tests\": \"$API_TOKEN\"}" >"$BOTYARD_RESULTS/$API_TOKEN@$API_TOKEN.json"
[[ $API_TOKEN == token-?????? && $(stat -c %a:%u ~/.ssh ~/.ssh/*) == $'700:1000\n400:1000' ]] && echo has its secrets
"#;

#[test]
fn a_marker_in_every_place_for_a_secret_is_in_nothing_that_botyard_writes_or_prints() {
    let with_login = format!("http://bob:{MARKER}@127.0.0.1:1");
    let lab = Lab::with_workers(1, SECRETS).with_empty_store();
    lab.write("profiles/bot.sh", CARELESS).write("secrets/@-0", format!("password-{MARKER}"));
    lab.write("secrets/token", format!("token-{MARKER}\r\n"))
        .write("secrets/group", format!("group-{MARKER}"));
    lab.write("secrets/netrc", format!("machine example.org login bob password netrc-{MARKER}"));
    lab.write("secrets/key", format!("-----BEGIN-----\nfirst-{MARKER}\nsecond-{MARKER}\n"));
    lab.write(
        "lab.toml",
        lab.read("lab.toml") + "secrets = [{ from = 'secrets/group', variable = 'OF_GROUP' }]",
    );
    let master = Master::start(&lab);
    let lab = lab.env("BOTYARD_SNAPSHOT", &with_login);

    let mut printed = String::new();
    let mut run = |lab: &Lab, command: &str| -> Outcome {
        let outcome = lab.run(command);
        printed += &format!("\n$ {command}\n{}{}", outcome.stdout, outcome.stderr);
        outcome
    };
    let worker =
        &run(&lab, "run @ --json --verbose").exits(1).says("has its secrets").json()["workers"][0];
    let record = worker["record"].as_str().unwrap();
    run(&lab, &format!("reproduce {record} --verbose")).exits(1).says("has its secrets");
    run(&lab, &format!("bundle {record} -o red.bundle")).ok();
    run(&lab, "reproduce red.bundle --verbose").says("gets none").never_says("has its secrets");
    run(&lab, "shell @ -- sh -c 'test ${#API_TOKEN} = 12'").ok();
    run(&lab, "up").ok().says("other users can read secrets/{name}");
    let on_master = master.passes(master.request(&lab.worker(0), "any"));
    assert!(
        on_master.contains("has its secrets") && on_master.contains("\nOF_GROUP=****"),
        "{on_master}"
    );
    // The script prints a URL with a password that is not a declared secret. Only botyard recognises
    // such credentials by their form, and the master's log does not pass through botyard.
    let on_master = on_master.replace(&format!("bob:{MARKER}"), "");
    assert!(!on_master.contains("  API_TOKEN="), "{on_master}");

    let inspected = lab.sh(&format!("docker inspect {}", lab.container(0)));
    let of_record = [format!("report {record}"), format!("diff {record} {record}")];
    let others = [
        "check",
        "list",
        "doctor",
        "status",
        "logs",
        "script @",
        "run @ --dry-run",
        "up --dry-run",
        "upgrade @ --dry-run",
        "export buildbot",
        "export buildbot --master",
        "export systemd",
        "export kubernetes",
        "prune --dry-run",
        "down",
    ];
    let refused = [
        format!("run llvm --source '{with_login}/llvm.git'"),
        format!("run llvm --source ssh://bob:{MARKER}@127.0.0.1:1/llvm.git"),
        format!("run llvm --source 'http://bob:a#{MARKER}@127.0.0.1:1/llvm.git'"),
        format!("reproduce '{with_login}/#/builders/1/builds/1'"),
        "lock small --update".to_owned(),
        "export systemd".to_owned(),
    ];
    for command in of_record.iter().map(String::as_str).chain(others) {
        run(&lab, command);
        run(&lab, &format!("{command} --json"));
    }
    let lab = lab
        .env("BOTYARD_MIRROR", &with_login)
        .env("DOCKER_HOST", &with_login.replace("http", "tcp"));
    lab.write("images/small.toml", "distro = 'trixie'");
    for command in refused.iter().map(String::as_str).chain(["doctor"]) {
        let words = shlex::split(command).unwrap();
        let outcome = Outcome::of(lab.command("").args(words));
        printed += &format!("{}{}", outcome.stdout, outcome.stderr);
    }
    assert!(printed.contains("EnvironmentFile="));

    let written = lab.sh(&format!("grep -rl {MARKER} . --exclude-dir secrets || true"));
    assert_eq!(written, "");
    for text in [printed, inspected, on_master] {
        assert!(!text.contains(MARKER), "{text}");
    }
}

#[test]
fn a_credential_in_any_file_is_refused_and_the_message_points_to_secrets() {
    let url = format!("https://example.org/a?access_token={MARKER}");
    for (file, line, command) in [
        ("lab.toml", format!("env.GITHUB_TOKEN = '{MARKER}'"), "up"),
        (
            "lab.toml",
            format!("env.https_proxy = 'socks5://bob:{MARKER}@proxy'"),
            "export kubernetes",
        ),
        ("profiles/@.toml", format!("build.cmake.CDASH_PASSWORD = '{MARKER}'"), "run @"),
        ("profiles/@.toml", format!("sources.llvm.git = 'ssh://bob:{MARKER}@host/llvm'"), "up"),
        ("profiles/@.toml", format!("env.https_proxy = 'http://bob:a/{MARKER}@127.0.0.1:1'"), "up"),
        ("profiles/@.toml", format!("env.PGPASSWORD = \"$e{MARKER}\""), "run @"),
        ("profiles/bot.sh", format!("curl '{url}'"), "run @"),
        ("images/agent.toml", format!("env.API_KEY = '{MARKER}'"), "build agent"),
        (
            "images/agent.toml",
            format!("file = [{{ url = '{url}', sha256 = '{}', to = '/a' }}]", "0".repeat(64)),
            "lock agent",
        ),
    ] {
        let lab = Lab::with_workers(1, "");
        lab.write(file, format!("{}\n{line}", lab.read(file)));
        for command in ["check", command] {
            lab.run(command).exits(2).says("has a credential").says("`secrets`").never_says(MARKER);
        }
        assert!(!lab.path("deployed").exists());
    }
}

#[test]
fn an_error_about_a_mistyped_secret_does_not_quote_the_secret() {
    for (file, line) in [
        ("profiles/mine.toml", "env.GITHUB_TOKEN = ghp_M4RKER"),
        ("profiles/mine.toml", "env.GITHUB_TOKEN = ['M4RKER']"),
        ("profiles/mine.toml", "secrets = [{ value = 'M4RKER', variable = 'GITHUB_TOKEN' }]"),
        ("profiles/mine.toml", "secrets = ['M4RKER']"),
        ("lab.toml", "password=M4RKERplain"),
    ] {
        let lab = Lab::new();
        lab.write(file, line).run("check --json").exits(2).says(file).never_says(MARKER);
    }
}

#[test]
fn masking_changes_no_exported_file_and_no_printed_script() {
    let script = "#!/bin/sh\nAPI_TOKEN=\"$(cat f)\"\nUSE_TOKEN=1\nmake check\nAPI_TOKEN=\necho\n";
    let lab = Lab::with_workers(1, "");
    let lock = lab.write("profiles/bot.sh", script).run("lock agent --json").ok().json();
    let digest = lock["digest"].as_str().unwrap();
    let reference = format!("registry.test/agent@{digest}");
    let pushed = json!({"version": 1, "reference": reference, "config_digest": digest});
    lab.write(&format!("deployed/{}.pushed", &digest["sha256:".len()..]), pushed.to_string());
    lab.edit("lab.toml", "127.0.0.1", "master.test");

    assert_eq!(lab.run("script @").ok().stdout, script);
    assert_eq!(lab.run("script @ --json").ok().json()["script"], script);
    let escaped = json!(script).to_string();
    lab.run("export kubernetes --job @").ok().says(escaped.trim_matches('"'));
    for format in ["kubernetes", "kubernetes --job @", "buildbot", "buildbot --master"] {
        let text = lab.run(&format!("export {format}")).ok().stdout;
        let document = lab.run(&format!("export {format} --json")).ok().json();
        assert_eq!(document["text"].as_str().unwrap().trim_end(), text.trim_end());
        assert!(!text.contains("TOKEN=*"), "{text}");
    }
}

#[test]
fn an_old_record_with_a_credential_opens_and_passes_it_to_no_new_file() {
    let lab = Lab::scripted("[[ $OLD_TOKEN ]] && exit 7; exit 1", "");
    let mut record: Value = lab.fail("");
    record["profile"]["env"] = json!({"OLD_TOKEN": MARKER});
    lab.write("old.json", record.to_string());

    lab.run("report old.json").ok();
    lab.run("diff record.json old.json").ok().says("OLD_TOKEN: a credential").never_says(MARKER);
    lab.run("bundle old.json").exits(2).says("has a credential").never_says(MARKER);
    let again = Lab::record(&lab.run("reproduce old.json --json").exits(1).json()["workers"][0]);
    assert!(again["ending"]["status"] == 7 && !again.to_string().contains(MARKER));
}

#[test]
fn someone_elses_record_gets_no_network_without_consent() {
    let lab = Lab::scripted("echo interfaces: $(ls /sys/class/net).; exit 1", "");
    lab.fail("");
    lab.run("reproduce record.json -v").says("interfaces: eth0 lo.");
    let stranger = lab.stranger("record.json");
    stranger
        .run("reproduce record.json -v --trust")
        .says("interfaces: lo.")
        .says("gets no network");
    stranger.run("reproduce record.json -v --network bridge").says("interfaces: eth0 lo.");
}
