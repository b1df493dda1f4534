//! Green means that all of the requested tests ran and passed.

use serde_json::json;

use crate::scripts::steps;
use crate::support::{AmdHost, Harm, Lab, Sabotage, Saboteur, Upstream, wait_until};

const FAILING_REPORT: &str =
    r#"echo '{"tests": [{"name": "a", "code": "FAIL"}]}' >$BOTYARD_RESULTS/test.json"#;

#[test]
fn a_stream_that_is_cut_delayed_or_damaged_anywhere_gives_the_right_result_or_an_error() {
    let endings = [("true", 0), ("echo @@@STEP_FAILURE@@@", 1), (FAILING_REPORT, 1), ("exit 1", 1)];
    let (lab, mut random) = (Lab::scripted("", ""), fastrand::Rng::with_seed(12));
    let output = String::from_iter((1..=100).map(|number| format!("{number}\n")));
    let (mut strikes, mut errors) = (0, 0);
    for round in 0..40 {
        let (ending, wanted) = endings[round % endings.len()];
        // Each entry is a request, whether the stream goes to the engine, and its rough length in bytes.
        let streams = [
            ("/attach", true, 330),
            ("/attach", false, 450),
            ("/wait", false, 260),
            ("/archive", false, 3000),
        ];
        let (request, is_outbound, length) = random.choice(streams).unwrap();
        let harm = random
            .choice([Harm::Cut, Harm::Cut, Harm::Delay, Harm::Flip, Harm::Flip, Harm::Skip])
            .unwrap();
        let plan = Sabotage { request, is_outbound, after: random.usize(length / 3..length), harm };
        let saboteur = Saboteur::start(plan);
        let run = lab
            .write("profiles/bot.sh", format!("seq 100\n{ending}\n"))
            .run_through(&saboteur, "run @ --json");
        if run.status == Some(3) && harm != Harm::Delay {
            errors += 1;
        } else {
            assert_eq!(run.status, Some(wanted), "{plan:?}, {ending}: {}", run.stdout);
            assert!(Lab::log(&run.json()["workers"][0]).starts_with(&output), "{plan:?}");
        }
        strikes += usize::from(saboteur.has_struck());
    }
    assert!(strikes >= 25 && errors >= 15, "{strikes} strikes and {errors} errors");
}

/// Runs all the scripts in parallel, because some of them take the whole grace period.
fn run_together(cases: &[(&str, i32, &str)]) {
    std::thread::scope(|scope| {
        for (script, status, message) in cases {
            scope
                .spawn(move || Lab::scripted(script, "").run("run @").exits(*status).says(message));
        }
    });
}

#[test]
fn output_that_a_background_process_is_still_writing_counts() {
    let failed = "step `preamble` failed";
    run_together(&[
        ("exec > >(sed s/^x/y/) 2>&1; sleep 100 & echo @@@STEP_FAILURE@@@", 1, failed),
        ("exec > >(sleep 3; cat); echo @@@STEP_FAILURE@@@", 1, failed),
        ("(sleep 4; echo @@@STEP_FAILURE@@@) &", 1, failed),
        ("(for _ in {1..7}; do sleep 2; echo; done; echo @@@STEP_FAILURE@@@) &", 1, failed),
        ("exec > >(sleep 1000; cat); echo @@@STEP_FAILURE@@@", 3, "has no verdict"),
    ]);
}

#[test]
fn a_daemon_that_the_script_leaves_does_not_fail_the_run() {
    run_together(&[
        ("sleep infinity & setsid -f sleep infinity", 0, "passed"),
        ("exec > >(cat); echo 'sleep infinity' | bash &", 0, "passed"),
        ("cd $BOTYARD_RESULTS; while :; do echo; done &>>samples & sleep 0.2", 0, "passed"),
    ]);
}

#[test]
fn the_script_ignores_no_signal_and_may_signal_its_whole_group() {
    let lab =
        Lab::scripted("grep -x 'SigIgn:.0*' /proc/self/status || exit; trap '' TERM; kill 0", "");
    lab.run("run @").ok();
}

#[test]
fn a_failed_test_or_an_unreadable_report_fails_its_step() {
    let lab = Lab::scripted("", "");
    let run = |script: &str, status| {
        lab.write(
            "profiles/bot.sh",
            format!("cd $BOTYARD_RESULTS; echo @@@BUILD_STEP test@@@\n{script}"),
        );
        steps(&lab.run("run @ --json").exits(status).json()["workers"][0])
    };
    assert_eq!(run(FAILING_REPORT, 1), ["test failure"]);
    assert_eq!(run(&format!("{FAILING_REPORT}; echo @@@STEP_WARNINGS@@@"), 0), ["test warnings"]);
    assert_eq!(run(r#"echo '{"tests": [{"na' >test.json"#, 1), ["test failure"]);
    assert_eq!(run("ln -s /tmp/elsewhere other.json", 1), ["test success", "other failure"]);
    assert_eq!(run("mkfifo test.json", 1), ["test failure"]);
    assert_eq!(run("mkdir test.json", 1), ["test failure"]);
    assert_eq!(run("mkfifo pipe; mkdir logs; touch $'\\x80'", 0), ["test success"]);
    assert_eq!(run("echo '[1]' >commands.json; echo '{}' >times.json", 0), ["test success"]);
}

#[test]
fn a_kill_for_lack_of_memory_is_named_however_the_script_ends() {
    let lab = Lab::scripted("", "limits.memory = '32MiB'");
    for (ending, status) in [("true", 0), ("echo @@@STEP_FAILURE@@@", 1), ("exit 2", 1)] {
        lab.write("profiles/bot.sh", format!("tail /dev/zero\n{ending}"));
        lab.run("run @").exits(status).says("ran out of memory");
    }
}

#[test]
fn a_script_with_a_nul_is_refused() {
    let lab = Lab::scripted("true # \0\nexit 1", "");
    lab.run("check").exits(2).says("bot.sh has a NUL byte");
    lab.run("run @").exits(2).says("bot.sh has a NUL byte");
}

#[test]
fn a_script_that_ends_inside_a_here_document_is_refused() {
    let lab = Lab::scripted("cat <<END\nexit 1", "");
    for command in ["check", "run @"] {
        lab.run(command).exits(2).says("bot.sh ends inside a here-document");
    }
}

#[test]
fn a_gpu_that_cannot_be_used_is_in_the_result_and_a_misspelt_architecture_is_refused() {
    let lab = Lab::scripted("true", "[gpu]\nvendor = 'amd'\narch = ['gfx90a']");
    let host = AmdHost::new(&lab, 2);
    AmdHost::change_nodes(&lab, "rm dri/renderD129");
    let report = lab.run("run @ --host-root host --json").exits(3).json();
    let [good, dead] = [0, 1].map(|index| &report["workers"][index]);
    assert_eq!([&report["passed"], &good["passed"], &dead["passed"]], [false, true, false]);
    assert_eq!(dead["gpu"], host.id(1));
    assert!(dead["ending"]["message"].as_str().unwrap().contains("renderD129 is missing"));
    lab.run(&format!("report {}", dead["record"].as_str().unwrap())).ok();
    assert!(lab.read("junit.xml").contains(r#"<failure message="ERROR">no worker can use"#));
    lab.run(&format!("run @ --host-root host --gpu {}", host.id(0))).ok();

    lab.edit("profiles/@.toml", "'gfx90a'", "'gfx90a', 'gfx9O8'");
    lab.run("check").exits(2).says("no GPU architecture `gfx9o8`").says("did you mean `gfx908`");
}

#[test]
fn a_report_shows_a_worker_that_was_killed_as_unfinished() {
    let script = "[[ $BOTYARD_GPU_NODES == *128* ]] || sleep 1000";
    let lab = Lab::scripted(script, "gpu.vendor = 'amd'").with_empty_store();
    AmdHost::new(&lab, 2);
    let mut run = lab.start("run @ --host-root host");
    wait_until("one worker has finished", || !lab.sh("find . -name record.json").is_empty());
    run.kill().and_then(|()| run.wait()).unwrap();

    let report =
        lab.run(&format!("report {} --json", lab.sh("echo $BOTYARD_HOME/records"))).ok().json();
    assert_eq!(
        (&report["passed"], report["unfinished"].as_array().unwrap().len()),
        (&json!(false), 1)
    );
    assert!(lab.read("report.html").contains("did not finish in 1 of 2 runs"));
    assert!(lab.read("junit.xml").contains(r#"<error message="unfinished">"#));
}

#[test]
fn from_takes_neither_a_source_nor_another_directorys_work() {
    let lab = Lab::llvm();
    Upstream::new(&lab);
    let profile = "image = 'llvm'\nsources.llvm.path = 'git/llvm-project'\ncheck = [{ target = 'check-all' }]\nbuild.install = []";
    lab.write("profiles/@.toml", profile).run("run @ --to configure").ok();
    lab.run("run @ --from build --source git/llvm-project")
        .exits(2)
        .says("--source would be ignored");
    lab.run("run @ --from build --revision HEAD").exits(2).says("--revision would be ignored");

    lab.sh("mkdir other; cp -r images profiles git other");
    for range in ["--from build", "--to sources"] {
        lab.run(&format!("-C other run @ {range}")).exits(2).says("a run from another directory");
    }
    lab.run("run @ --from build").ok();
}

/// The image has no CMake, so the steps `container` and `configure` fail.
#[test]
fn a_run_that_fails_early_does_not_make_another_directorys_work_its_own() {
    let lab = Lab::small();
    lab.write("tree/llvm/CMakeLists.txt", "");
    lab.write("profiles/@.toml", "image = 'small'\nsources.llvm.path = 'tree'");
    lab.sh("mkdir other; cp -r images profiles tree other");
    lab.run("run @ --from sources").exits(1).says("step `configure` failed");
    lab.run("-C other run @").exits(1).says("step `container` failed");
    lab.run("-C other run @ --from configure").exits(2).says("`--from sources`");
    for step in ["sources", "configure"] {
        lab.run(&format!("-C other run @ --from {step}")).exits(1).says("step `configure` failed");
    }
    lab.run("-C other run @ --from build").exits(2).says("`--from configure`");
}

#[test]
fn a_revision_has_what_a_checkout_of_it_has_whatever_its_export_attributes() {
    let lab = Lab::small();
    lab.sh(r#"git() { command git -c user.name=a -c user.email=a@example.org "$@"; }
        git init -q part; echo inner >part/inner; git -C part add .; git -C part commit -qm part
        git init -q tree; cd tree; echo 'ignored' >ignored; echo '$Format:%H$' >subst; echo dos >dos
        printf 'ignored export-ignore\nsubst export-subst\ndos text eol=crlf\n' >.gitattributes
        git -c protocol.file.allow=always submodule -q add ../part; git add .; git commit -qm tree"#);
    lab.write("profiles/@.toml", "image = 'small'\nsources.llvm.path = 'tree'");
    let files = "source/dos source/ignored source/part/inner source/subst";
    let shown = lab
        .run(&format!("shell @ --revision HEAD -- tar -xOf /work/.archives/llvm.tar.gz {files}"))
        .ok();
    assert_eq!(shown.stdout, "dos\r\nignored\n$Format:%H$\ninner\n");
}
