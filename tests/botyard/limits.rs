//! Input past a limit, an engine that hangs, and output that nobody reads.

use std::process::Stdio;

use crate::support::{Harm, Lab, Outcome, Sabotage, Saboteur, Upstream, wait_until};

#[test]
fn a_signal_ends_a_run_whose_engine_hangs_and_leaves_a_red_record() {
    let lab = Lab::scripted("true", "");
    for request in ["/attach", "/archive"] {
        let saboteur =
            Saboteur::start(Sabotage { request, is_outbound: false, after: 0, harm: Harm::Hang });
        let mut command = lab.command("run @ --json");
        let run =
            command.env("DOCKER_HOST", saboteur.address()).stdout(Stdio::piped()).spawn().unwrap();
        wait_until("the engine hangs", || saboteur.has_struck());
        lab.sh(&format!("kill -TERM {}", run.id()));
        Outcome::from(run.wait_with_output().unwrap()).exits(1);
    }
    let records = "cat $BOTYARD_HOME/records/@/*/*/record.json".replace('@', &lab.name);
    assert_eq!(lab.sh(&records).matches(r#""cause": "interrupted""#).count(), 2);
}

#[test]
fn a_fifo_in_place_of_any_file_is_refused() {
    let lab = Lab::scripted("false", "");
    lab.fail("");
    lab.write("profiles/packed.toml", "image = 'small'\nsources.llvm.path = 'source.tar'");
    let key = format!("{{ path = 'key', fingerprint = '{}' }}", "A".repeat(40));
    lab.write("images/keyed.toml", format!("distro = 'trixie'\nmirror-key = {key}"));
    for (file, command) in [
        ("key", "lock keyed"),
        ("source.tar", "run packed"),
        ("image.tar", "diff image.tar image.tar"),
        ("piped.json", "reproduce piped.json"),
        ("runs/record.json", "report runs"),
        ("profiles/bot.sh", "run @"),
        ("images/small.lock", "build small"),
        ("images/small.toml", "build small"),
        ("lab.toml", "status"),
    ] {
        lab.sh(&format!("mkdir -p runs; rm -f {file}; mkfifo {file}"));
        lab.run(command).exits(2).says("not a regular file");
    }
}

#[test]
fn input_past_a_limit_is_refused_and_input_within_one_overflows_no_stack() {
    let lab = Lab::small();
    let script = |line: String| {
        lab.write("profiles/@.toml", format!("extends = 'llvm'\n{line}")).run("script @")
    };
    script(format!("build.cmake.X = '{}'", "{lit}".repeat(25_000))).ok();
    script(format!("build.cmake.X = '{}'", "{lit}".repeat(30_000)))
        .exits(2)
        .says("limit of 127 KiB");
    script(format!("build.ninja = [{}]", "'a',".repeat(6_000)))
        .exits(2)
        .says("limit of 5000 entries");
    script(format!("env.X = {}", "[".repeat(100_000))).exits(2);
    script(format!("{}x = 1", "a.".repeat(100_000))).exits(2);
    script("#".repeat(9 << 20)).exits(2).says("limit of 8 MiB");
    lab.write("deep.json", "[".repeat(100_000)).run("report deep.json").exits(2);

    lab.write("profiles/@.toml", "image = 'small'\nsources.llvm.path = 'deep.tar'");
    let with_depth = |depth: usize| {
        lab.sh(&format!("touch f; tar -cf deep.tar --transform 's,^,{},' f", "a/".repeat(depth)));
        lab.run("shell @ -- true")
    };
    with_depth(2_000).ok();
    with_depth(30_000).exits(2).says("limit of 4096 bytes");
}

#[test]
fn ten_thousand_exclusions_work() {
    let lab = Lab::llvm();
    Upstream::new(&lab);
    lab.write("git/llvm-project/llvm/test/broken.test", "RUN: false");
    let others = (0..10_000).map(|number| {
        format!("'CodeGen/AMDGPU/a-long-name-{number}.ll' = 'It is flaky on this machine'\n")
    });
    let check = format!(
        "[[check]]\ntarget = 'check-all'\n[check.exclude]\n{}'broken.test' = 'It fails'",
        String::from_iter(others)
    );
    lab.write(
        "profiles/@.toml",
        format!(
            "image = 'llvm'\nsources.llvm.path = 'git/llvm-project'\nbuild.install = []\n{check}"
        ),
    );
    lab.run("run @").ok().says("0 failed");
}

#[test]
fn with_standard_output_closed_botyard_is_quiet_and_a_red_run_is_still_red() {
    let lab = Lab::scripted("false", "");
    for (command, status) in [
        ("run @", 1),
        ("run @ --json", 1),
        ("shell @ -- yes", 141),
        ("script llvm", 0),
        ("--help", 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = Outcome::of(lab.command(command).stdout(writer)).exits(status);
        assert_eq!(outcome.stderr, "", "{command}");
    }
}
