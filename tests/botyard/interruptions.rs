//! `up`, killed or run twice at once.

use crate::support::{Doomed, Lab, Master, Outcome, wait_until};

#[test]
fn a_first_up_that_is_killed_after_any_action_is_finished_by_the_next() {
    let lab = Lab::with_workers(1, "");
    let master = Master::start(&lab);
    let killed = |changes: &isize| {
        let was_killed = Doomed::start(&lab, "up", *changes).kill();
        lab.run("up").ok();
        assert!(lab.containers().len() == 1 && master.is_attached(&lab.worker(0)));
        lab.run("down --volumes").ok();
        was_killed
    };
    assert!((1..).take_while(killed).count() >= 6);
}

#[test]
fn a_replacement_that_is_killed_after_any_action_is_finished_and_loses_no_build() {
    let lab = Lab::with_workers(1, "");
    let master = Master::start(&lab);
    lab.run("up").ok();
    let killed = |changes: &isize| {
        let request = lab.hold(&master, 0);
        lab.edit(
            "lab.toml",
            &format!("VERSION = {}", changes - 1),
            &format!("VERSION = {changes}"),
        );
        let doomed = Doomed::start(&lab, "up", *changes);
        wait_until("it waits", || doomed.1.is_tripped() || lab.is_asked_to_leave(0));
        // If `up` was stopped before it asked the worker to drain, the next `up` must deal with the
        // running build.
        let (was_killed, up) = if doomed.1.is_tripped() {
            let (was_killed, up) = (doomed.kill(), lab.start("up"));
            wait_until("the worker has asked", || lab.is_asked_to_leave(0));
            lab.release(0);
            (was_killed, up)
        } else {
            lab.release(0);
            (doomed.kill(), lab.start("up"))
        };
        Outcome::from(up.wait_with_output().unwrap()).ok();
        assert!(master.passes(request).contains(&format!("version={}\n", changes - 1)));
        assert!(lab.containers().len() == 1 && lab.status("")[0]["differs"] == false);
        was_killed
    };
    assert!((1..).take_while(killed).count() >= 9);
}

#[test]
fn two_ups_at_once_make_no_duplicate() {
    let lab = Lab::with_workers(3, "");
    let _master = Master::start(&lab);
    let ups = [lab.start("up"), lab.start("up")];
    let said = ups.map(|up| Outcome::from(up.wait_with_output().unwrap()).ok().stderr).concat();
    assert_eq!((said.matches("Starting").count(), lab.containers().len()), (3, 3), "{said}");
}
