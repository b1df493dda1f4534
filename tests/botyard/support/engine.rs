//! Access to the engine through Docker's own client. The client shares no code with botyard, so it is an
//! independent check.

use std::process::Command;

use super::Outcome;

pub fn docker(arguments: &str) -> Outcome {
    Outcome::of(Command::new("docker").args(shlex::split(arguments).unwrap()))
}

/// Runs a script in a plain container of the image, and returns the script's standard output.
#[track_caller]
pub fn sh_in(image: &str, script: &str) -> String {
    let script = shlex::try_quote(script).unwrap();
    docker(&format!("run --rm --network none {image} sh -ec {script}")).ok().stdout
}

/// Removes the containers, volumes and images that belong to the test lab called `name`.
pub fn clean_up(name: &str) {
    let [of_reproductions, of_gates] = ["reproduce", "upgrade"]
        .map(|it| format!("--quiet --filter label=botyard.profile={it}-{name}"));
    let [of_profile, of_lab] =
        ["profile", "lab"].map(|key| format!("--quiet --filter label=botyard.{key}={name}"));
    let images = format!("images --format {{{{.Repository}}}}:{{{{.Tag}}}} botyard/{name}");
    for (list, remove) in [
        (format!("ps --all {of_profile}"), "rm --force"),
        (format!("ps --all {of_lab}"), "rm --force"),
        (format!("volume ls {of_profile}"), "volume rm"),
        (format!("ps --all {of_gates}"), "rm --force"),
        (format!("volume ls {of_gates}"), "volume rm"),
        (format!("volume ls {of_reproductions}"), "volume rm"),
        (format!("volume ls {of_lab}"), "volume rm"),
        (images, "rmi"),
    ] {
        let found = docker(&list).stdout;
        if !found.is_empty() {
            docker(&format!("{remove} {found}"));
        }
    }
}
