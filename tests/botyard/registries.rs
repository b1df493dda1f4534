//! Pushing and pulling images through a real registry that requires a login.

use serde_json::json;

use crate::support::{Lab, ROCM, Registry, docker, write_root};

#[test]
fn a_pushed_image_is_pulled_by_digest_and_a_second_push_sends_only_what_is_new() {
    let (lab, registry) = Registry::start(Lab::on_small("commands = ['touch /pushed']"));
    let push = format!("push @ --json --registry {}/lab", registry.host);
    let login = lab.read("docker/config.json");
    lab.write("docker/config.json", "{}")
        .run(&push)
        .exits(3)
        .says("has refused the login")
        .says("docker login");
    let pushed = lab.write("docker/config.json", login).run(&push).ok().json();
    assert_eq!(pushed["layers_sent"], 2);

    lab.write("profiles/bot.sh", "#!/bin/sh\nls /pushed && false");
    lab.write("profiles/@.toml", format!("image = '{}'\nscript = 'bot.sh'", lab.name));
    let image = lab.fail("")["image"].take();
    assert_eq!(image["reference"], pushed["reference"]);
    let forget = || docker(&format!("rmi --force {}", image["config_digest"])).ok();

    // The next two labs have an empty store and no mirror, so they can get the image only by pulling it.
    forget();
    let offline = |lab: Lab| lab.with_empty_store().env("BOTYARD_MIRROR", "http://127.0.0.1:1");
    let author = offline(lab.stranger("record.json"))
        .env("DOCKER_CONFIG", lab.path("docker").to_str().unwrap());
    author.run("reproduce record.json").exits(2).says(&format!("the image {}/lab/", registry.host));
    author.run("reproduce record.json --trust").exits(1).says("Pulling").says("Reproduced:");
    forget();
    let elsewhere = offline(Lab::new()).env("DOCKER_CONFIG", lab.path("docker").to_str().unwrap());
    lab.sh(&format!("cp -r images deployed '{}'", elsewhere.path("").display()));
    let pulled = elsewhere.run(&format!("build {} --json", lab.name)).ok().says("Pulling").json();
    assert_eq!(pulled["diff_ids"], image["diff_ids"]);

    // Adding ROCm sends two new layers: one with the ROCm root, and one with the links to that root.
    write_root(&lab, "rocm", &ROCM, "");
    lab.extend_small("commands = ['touch /pushed']\nrocm = [{ version = '6.4.3', path = 'rocm' }]");
    assert_eq!(lab.run(&push).ok().json()["layers_sent"], 2);
    assert_eq!(
        lab.sh("ls registry/docker/registry/v2/repositories/lab/*/_manifests/tags | grep -c lock"),
        "2\n"
    );
    forget();
}

#[test]
fn a_credential_helper_gives_the_login_and_one_that_fails_is_named() {
    let (lab, registry) = Registry::start(Lab::on_small("commands = ['touch /helped']"));
    let (lab, host) = (lab.with_own_programs(), &registry.host);
    lab.write("docker/config.json", json!({"credHelpers": {host: "lab"}}).to_string());
    let push_with = |helper: &str| {
        lab.write(
            "bin/docker-credential-lab",
            format!("#!/bin/sh\n[ $1:$(cat) = get:{host} ] && {helper}"),
        );
        lab.sh("chmod +x bin/*");
        lab.run(&format!("push @ --registry {host}"))
    };
    push_with("echo the keyring is locked && false").exits(3).says("cannot get the login for");
    push_with(r#"echo '{"Username": "lab", "Secret": "wrong"}'"#)
        .exits(3)
        .says("has refused the login");
    push_with(r#"echo '{"Username": "lab", "Secret": "secret"}'"#).ok().says("Sent 2 layers");
}
