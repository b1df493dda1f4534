//! The forms of `status`: 80 columns, `--watch` and `--html`.

use std::io::{BufRead, BufReader};

use crate::support::{AmdHost, Lab, Master};

const MARKUP: &str = "<script>alert(1)</script>";

#[test]
fn long_names_and_long_problems_fit_80_columns() {
    let lab = Lab::with_workers(
        1,
        &format!("gpu = {{ vendor = 'amd', probe = 'echo {}; false' }}", "long ".repeat(40)),
    );
    let name = format!("{:x<50}", lab.worker(0));
    lab.edit("lab.toml", &lab.worker(0), &name).write(&format!("secrets/{name}"), lab.password());
    AmdHost::new(&lab, 1);
    lab.run("up --host-root host").exits(3);

    let outcome = lab.command("status --host-root host").env_remove("COLUMNS").output().unwrap();
    let text = String::from_utf8(outcome.stdout).unwrap();
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
    assert!(
        text.contains(&format!("{name}  failed"))
            && text.contains("FREE")
            && text.contains("hint: "),
        "{text}"
    );
}

#[test]
fn the_page_shows_every_worker_and_gpu_and_keeps_users_text_as_text() {
    let lab = Lab::with_workers(
        2,
        &format!(
            "gpu = {{ vendor = 'amd', probe = '[[ ! -e /dev/dri/renderD129 ]] || ! echo \"{MARKUP}\"' }}"
        ),
    );
    let host = AmdHost::new(&lab, 3);
    lab.edit("lab.toml", "env.", &format!("device = {:?}\nenv.", [host.id(0), host.id(1)]));
    let master = Master::start(&lab);
    lab.run("up --host-root host").exits(3);

    let mut watch = lab.start("status --watch --html page.html --host-root host");
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("attached")));
    let request = master.request("", "\"><b>x</b>");
    master.passes(request);
    let held = lab.hold(&master, 0);
    assert!(lines.any(|line| line.contains("building")));
    lab.release(0);
    master.passes(held);
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert!(lab.read("page.html").contains("http-equiv=\"refresh\""));

    lab.run("status --html page.html --host-root host").ok();
    let page = lab.read("page.html");
    for wanted in [
        &lab.worker(1),
        &host.id(2),
        "1 of 2 workers in service",
        "&lt;script&gt;alert(1)",
        "&quot;&gt;&lt;b&gt;x",
    ] {
        assert!(page.contains(wanted), "{wanted} is not in {page}");
    }
    assert!(!page.contains("<script") && !page.contains("refresh") && !page.contains("src="));
    lab.run("status --html lab.toml").exits(2).says("would replace");
    lab.run("status --watch --json").exits(2);
}
