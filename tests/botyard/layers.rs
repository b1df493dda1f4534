//! Packages that are added to a locked image, and images that share their parent's layers.

use serde_json::Value;

use crate::support::{Lab, docker, sh_in};

fn built(lab: &Lab, image: &str) -> (Value, Vec<Value>) {
    let built = lab.run(&format!("build {image} --json")).ok().json();
    (built.clone(), built["diff_ids"].as_array().unwrap().clone())
}

#[test]
fn added_packages_get_a_layer_of_their_own_until_an_update() {
    let lab = Lab::small();
    let base = built(&lab, "small").1;
    // The image has no lock yet, so it starts from the lock of its parent.
    lab.extend_small("packages = ['jq']");
    let first = built(&lab, "@").1;
    assert_eq!((&first[..1], first.len()), (&base[..], 2));

    // These packages have scripts that add a user, an alternative, and the machine's certificates.
    lab.extend_small("packages = ['jq', 'ca-certificates', 'less', 'uuid-runtime']");
    let (image, second) = built(&lab, "@");
    assert_eq!((&second[..2], second.len()), (&first[..], 3));
    let tag = image["tag"].as_str().unwrap();
    let checks = "dpkg --audit; dpkg --verify; apt-get -qq check; test ! -e /usr/sbin/policy-rc.d -a ! -e /.botyard";
    assert_eq!(
        docker(&format!("run --rm --user 0 --network none {tag} sh -ec '{checks}'")).ok().stdout,
        ""
    );
    assert_eq!(
        sh_in(tag, "jq -n 1+1; id -un uuidd; readlink -f /usr/bin/pager"),
        "2\nuuidd\n/usr/bin/less\n"
    );

    docker(&format!("rmi {tag}")).ok();
    let lab = lab.with_empty_store();
    assert_eq!(built(&lab, "@ --locked").0, image);

    // Without the packages of the top layer, only that layer goes.
    lab.extend_small("packages = ['jq']");
    assert_eq!(built(&lab, "@").1, first);
    lab.run("lock @ --update").ok().says("added layer 1");
    assert!(!lab.read("images/@.lock").contains("layer ="));
}
