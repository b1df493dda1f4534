//! Image and profile files: `init`, `list`, `check`, `script`, and the errors for an invalid file.

use insta::assert_snapshot;

use crate::support::Lab;

/// For each of the wrong `lines`, writes it to `file` after `first_line`, and runs `command`. Returns
/// the transcripts of all the runs.
fn refusals(file: &str, first_line: &str, lines: &[&str], command: &str) -> String {
    let refusal = |line: &&str| {
        let transcript =
            Lab::new().write(file, format!("{first_line}\n{line}\n")).transcript(&[command]);
        assert!(
            transcript.contains("[exit status 2]") && transcript.contains(file),
            "{transcript}"
        );
        transcript
    };
    lines.iter().map(refusal).collect()
}

#[test]
fn init_writes_the_shipped_files_and_keeps_what_is_there() {
    let lab = Lab::new();
    lab.write("profiles/quick.toml", "extends = 'llvm'");
    let report = lab.run("init --json").ok().json();
    assert_eq!(report["kept"], serde_json::json!(["profiles/quick.toml"]));
    assert_eq!(lab.read("profiles/quick.toml"), "extends = 'llvm'");
    assert_eq!(lab.read("images/llvm.toml"), include_str!("../../images/llvm.toml"));
    lab.run("check").ok();
}

#[test]
fn a_wrong_image_is_shown_at_its_line_with_the_nearest_right_word() {
    let lines = [
        "pakages = []",
        "arch = 'amd46'",
        "extends = 'lvm'",
        "packages = ['git cmake']",
        "env = { 'A B' = 1 }",
        "rocm = [{ version = 'latest' }]",
        "rocm = [{ version = '6.4' }, { version = '6.4.0rc1' }]",
        "rocm = [{ version = '6.4', path = 'a', debian = 'forky' }]",
        "cuda = [{ version = '12.4', link = '/work/cuda' }]",
        "default-rocm = '6.4'",
        "file = [{ url = 'http://a.test/b', to = '/b' }]",
        "file = [{ path = 'a', to = '/opt/../etc' }]",
        "repository = [{ url = 'http://me:secret@a.test' }]",
        "mirror-key = { path = 'a', fingerprint = '1A693C5C' }",
        "file = [{ path = 'gone', to = '/a' }]",
        "file = { path = 'a', to = '/a' }",
        "Distro = 'bookworm'",
    ];
    assert_snapshot!(refusals("images/mine.toml", "distro = 'trixie'", &lines, "check"));
}

#[test]
fn a_wrong_profile_is_shown_at_its_line_with_the_nearest_right_word() {
    let lines = [
        "limits.memroy = '1GB'",
        "limits.memory = '8'",
        "limits.cores = 0",
        "script = '/dev/null'",
        "gpu.vendor = 'nvida'",
        "gpu = { vendor = 'amd', arch = ['sm_90'] }",
        "image = 'llvn'",
        "script = 'gone.sh'",
        "sources.llvm = { git = 'a', path = 'b' }",
        "sources.llvm.git = 'https://token@a.test/llvm'",
        "check = [{}]",
        "test-suite = [{ source = 'test-suit' }]",
        "build.projects = ['clang', 'Offload']",
        "build.projects = ['clang;libcxx']",
        "build.gpu-runtimes = ['libc']",
        "env.BOTYARD_GPU_ARCH = 'mi210'",
        "build.stages = 3",
        "build.install = []",
        "check = [{ target = 'check-all', cmake.A = 1 }]",
        "test-suite = [{ external = 'HIP' }]",
        "gpu = { vendor = 'amd', extra-arch = ['sm90'] }",
        "gpu = { vendor = 'amd', probe = 1 }",
        "script = { source = 'zorg', path = 'a.sh' }",
        "script = { source = 'llvm', paht = 'a.sh' }",
        "build.ninja = ['--help']",
    ];
    assert_snapshot!(refusals("profiles/mine.toml", "extends = 'llvm'", &lines, "script mine"));
}

#[test]
fn a_clang_that_could_not_compile_for_the_gpu_is_not_built() {
    let lab = Lab::new();
    lab.write("profiles/mine.toml", "extends = 'hip'\nbuild.targets = ['X86']");
    lab.run("check").exits(2).says("need the target AMDGPU").says("profiles/mine.toml:2:");
}

#[test]
fn a_key_that_is_not_there_is_found_without_the_network() {
    let key = format!("{{ path = 'gone.asc', fingerprint = '{}' }}", "A".repeat(40));
    for line in [
        format!("mirror-key = {key}"),
        format!("repository = [{{ url = 'http://a.test', key = {key} }}]"),
        format!("rocm = [{{ version = '6.4', key = {key} }}]"),
    ] {
        let lab = Lab::new();
        lab.write("images/mine.toml", format!("distro = 'trixie'\n{line}\n"));
        lab.run("check").exits(2).says("cannot find `gone.asc`").says("images/mine.toml:2:");
    }
}

#[test]
fn an_image_and_a_profile_that_are_mixed_up_are_told_apart() {
    assert_snapshot!(Lab::new().transcript(&["script hip-debian", "lock quick"]));
}

#[test]
fn an_unknown_network_is_refused_before_anything_is_built() {
    let lab = Lab::new();
    lab.run("run quick --network nne").exits(2).says("no network called `nne`").says("`none`");
    assert!(!lab.path("images").exists());
}

#[test]
fn a_source_that_is_not_there_is_found_by_check_and_by_a_dry_run() {
    let lab = Lab::new();
    for source in ["path = 'gone'", "git = 'gone'"] {
        lab.write("profiles/@.toml", format!("extends = 'quick'\nsources.llvm = {{ {source} }}"));
        lab.run("check").exits(2).says("cannot find `gone`").says(".toml:2:");
        lab.run("run @ --dry-run").exits(2).says("the source `llvm`: cannot find `gone`");
    }
}

#[test]
fn a_misspelt_project_or_target_is_warned_of_and_a_new_one_is_not() {
    let lab = Lab::new();
    lab.run("check").ok().never_says("warning");
    lab.write("profiles/@.toml", "extends = 'llvm'\nbuild.projects = ['Clnag', 'newcomer']");
    lab.run("check").ok().says("builds `clnag`; did you mean `clang`?").never_says("newcomer");
    lab.write("profiles/@.toml", "extends = 'llvm'\nbuild.targets = ['x86; aarch64', 'AMDGUP']");
    lab.run("script @").ok().says("X86;AArch64;AMDGUP").says("did you mean `AMDGPU`?");
}

#[test]
fn diff_does_not_take_an_images_file_for_a_damaged_lock() {
    let lab = Lab::new();
    lab.run("init").ok();
    lab.run("diff images/llvm.toml images/hip.toml").exits(2).says("not its lock");
    lab.run("diff gone.tar llvm").exits(2).says("cannot read gone.tar");
}

#[test]
fn a_mistake_in_a_parent_is_shown_in_the_parent() {
    let lab = Lab::new();
    lab.write("profiles/parent.toml", "extends = 'llvm'\n\nlimits.cores = 0\n");
    lab.write("profiles/child.toml", "extends = 'parent'\n");
    lab.run("script child").exits(2).says("profiles/parent.toml:3:");
    lab.run("check").exits(2).says("1 problem in");
    lab.run("list").ok().says("(broken:").says("quick");
}

#[test]
fn a_file_as_people_type_it_gives_the_same_script() {
    let (clean, typed) = (Lab::new(), Lab::new());
    clean.write("images/box.toml", "distro = 'debian:trixie'\narch = 'amd64'\n");
    clean.write(
        "profiles/bot.toml",
        "extends = 'llvm'\nimage = 'box'\nlimits.test-timeout = '90s'\n",
    );
    typed.write("images/Box.TOML", "\u{feff}Distro = ' Debian:13 '\r\nARCH = 'x86_64'\r\n");
    typed.write(
        "profiles/bot.toml",
        "extends = 'LLVM '\r\nimage = 'Box'\r\n[Limits]\r\ntest_timeout = '1M 30S'\r\n",
    );
    assert_eq!(typed.run("script Bot").ok().stdout, clean.run("script bot").ok().stdout);
}

#[test]
fn a_source_whose_name_has_an_underscore_can_be_referred_to() {
    let lab = Lab::new();
    let source = "sources.my_tests = { git = 'https://a.test/tests', revision = 'main' }";
    for user in [
        "test-suite = [{ source = 'my_tests' }]",
        "script = { source = 'my_tests', path = 'a.sh' }",
    ] {
        lab.write("profiles/bot.toml", format!("extends = 'llvm'\n{source}\n{user}\n"));
        lab.run("script bot").ok().says("my-tests");
    }
}

#[test]
fn a_local_git_url_is_refused_in_an_image_and_in_a_stage() {
    let lab = Lab::new();
    let git = "git = [{ url = '/home/me/tool', revision = 'main', to = '/tool' }]";
    for table in ["", "[[stage]]\ncopy = [{ from = '/tool' }]"] {
        lab.write("images/box.toml", format!("distro = 'bookworm'\n{table}\n{git}\n"));
        lab.run("lock box").exits(2).says("`url` must name a git server");
    }
}

#[test]
fn a_missing_input_is_not_taken_for_the_output() {
    Lab::new().run("status --html new.html").exits(2).says("lab.toml").never_says("would replace");
}

#[test]
fn a_local_file_hides_the_shipped_one_and_can_extend_it() {
    let lab = Lab::new();
    lab.write("profiles/llvm.toml", "extends = 'llvm'\nbuild.projects = ['mlir']\n");
    lab.run("script llvm").ok().says("PROJECTS=mlir").says("check-all").never_says("clang;lld");
}

#[test]
fn circles_and_files_past_the_limits_are_refused() {
    let lab = Lab::new();
    lab.write("images/a.toml", "extends = 'b'").write("images/b.toml", "extends = 'a'");
    lab.run("lock a").exits(2).says("goes in a circle");

    lab.write("images/a.toml", "#".repeat(9 << 20));
    lab.run("lock a").exits(2).says("limit of 8");

    lab.write("images/a.toml", format!("packages = {}", "[".repeat(100_000)));
    lab.run("lock a").exits(2);

    for link in 0..20 {
        lab.write(&format!("images/n{link}.toml"), format!("extends = 'n{}'", link + 1));
    }
    lab.run("lock n0").exits(2).says("more than 16 files deep");
}

#[test]
fn a_lock_that_cannot_be_read_is_named_and_left_alone() {
    let lab = Lab::new();
    for (text, complaint) in
        [("version = 99\n", "format version 99"), ("<<<<<<< HEAD\n", "the lock is damaged")]
    {
        lab.write("images/llvm.lock", text);
        lab.run("lock llvm").exits(2).says(complaint);
        assert_eq!(lab.read("images/llvm.lock"), text);
    }
}

#[test]
fn every_shipped_script_needs_no_engine_lock_or_mirror_and_passes_shellcheck() {
    let lab = Lab::new();
    let socket = format!("unix://{}", lab.path("no.sock").display());
    let lab = lab.env("DOCKER_HOST", &socket).env("BOTYARD_MIRROR", "http://127.0.0.1:1");
    for profile in lab.run("list --json").ok().json()["profiles"].as_array().unwrap() {
        let name = profile["name"].as_str().unwrap();
        lab.write("script", lab.run(&format!("script {name}")).ok().stdout);
        assert_eq!(lab.sh("shellcheck script"), "");
    }
    assert!(!lab.path("images").exists());
}

#[test]
fn no_engine_is_the_environments_fault() {
    let lab = Lab::new();
    let socket = format!("unix://{}", lab.path("no.sock").display());
    let lab = lab.env("DOCKER_HOST", &socket);
    lab.run("run quick").exits(3).says("no container engine answers").says("hint:");
}
