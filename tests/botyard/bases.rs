//! Images on someone else's base, with Python packages, build stages and git checkouts.

use std::process::Command;

use serde_json::{Value, json};

use crate::reproduce::verdicts;
use crate::support::{
    BaseImage, GitServer, Lab, Master, Outcome, ROCM, Registry, Upstream, docker, sh_in, write_root,
};

const PYTHON: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../python/bin/python");

/// Pushes the base with the lab's login, and returns its name in the registry.
fn push(lab: &Lab, registry: &Registry, base: &BaseImage) -> String {
    let name = format!("{}/vendor/base:1", registry.host);
    lab.sh(&format!("docker tag {} {name}; docker push {name}; docker rmi {name}", base.tag));
    name
}

#[test]
fn an_image_on_a_base_without_dpkg_attaches_is_upgraded_and_reproduces_from_a_bundle() {
    let (lab, registry) = Registry::start_with_tls(Lab::with_workers(1, ""));
    let from = push(&lab, &registry, &BaseImage::foreign(&lab));
    for version in ["6.4.3", "7.1.1"] {
        write_root(&lab, &format!("rocm-{version}"), &ROCM, version);
    }
    let image =
        format!("from = '{from}'\npip = []\nrocm = [{{ version = '6.4.3', path = 'rocm-6.4.3' }}]");
    lab.write("images/@.toml", image).edit("profiles/@.toml", "agent", &lab.name);
    let script = "#!/bin/bash\necho @@@BUILD_STEP $(cat /opt/rocm/share/hip/version)@@@; [[ $BUILDBOT_BUILDERNAME ]] && python -V";
    lab.write("profiles/bot.sh", script)
        .write("gate.sh", "#!/bin/bash\necho @@@BUILD_STEP gate@@@");
    let master = Master::start(&lab);
    lab.run("up").exits(2).says("lacks buildbot-worker 3.7 or newer");
    assert_eq!(lab.containers(), [""; 0]);

    lab.edit("images/@.toml", "pip = []", "pip = ['buildbot-worker==3.11.9']").run("up").ok();
    assert!(master.passes(master.request("", "")).contains("BUILD_STEP 6.4.3"));
    assert_eq!(master.worker(&lab.worker(0))["workerinfo"]["version"], "3.11.9");
    lab.run("upgrade @ --rocm 7.1.1 --gate gate.sh --healthy-for 1s").ok();
    assert!(master.passes(master.request("", "")).contains("BUILD_STEP 7.1.1"));
    lab.run("down").ok();

    let record = lab.fail("");
    lab.run("bundle record.json -o all").ok();
    docker(&format!("rmi {}", record["image"]["tag"])).ok();
    drop(registry);
    // A record may claim that any file in the store is a wheel.
    let renamed =
        lab.read("record.json").replace("buildbot_worker-3.11.9", "buildbot_worker-3.11.8");
    lab.write("claims.json", renamed)
        .run("reproduce claims.json --dry-run")
        .exits(2)
        .says("your own stored copy of buildbot_worker-3.11.8");
    let offline = lab
        .stranger("all")
        .env("BOTYARD_MIRROR", "http://127.0.0.1:1")
        .env("PIP_INDEX_URL", "http://127.0.0.1:1");
    offline.run("reproduce all").exits(2).says(&format!("the base image {from}"));
    let report = offline.run("reproduce all --trust --json").exits(1).json();
    assert_eq!(verdicts(&report), ["same 7.1.1"]);
    assert_eq!(report["config_digest"], record["image"]["config_digest"]);
}

#[test]
fn a_base_pip_a_stage_and_a_checkout_give_the_same_digest_from_empty_stores_and_a_valid_sbom() {
    let (lab, registry) = Registry::start(Lab::new());
    let from = push(&lab, &registry, &BaseImage::debian(&lab));
    let (upstream, server) = (Upstream::new(&lab), GitServer::start(&lab));
    lab.write("tool/run", "#!/bin/sh\necho zipped\n")
        .sh(&format!("chmod +x tool/run; '{PYTHON}' -m zipfile -c tool.zip tool"));
    let image = format!(
        r#"from = "{from}"
        packages = ["python3"]
        pip = ["six==1.17.0"]
        env.PATH = "/opt/tool:$PATH"
        file = [{{ path = "tool.zip", to = "/opt/tool", unpack = true, strip = 1 }}]
        git = [{{ url = "{}/llvm-project", revision = "main", to = "/opt/llvm" }}]

        [[stage]]
        packages = ["make"]
        file = [{{ path = "tool/run", to = "/src/" }}]
        commands = ["touch /work/scratch; mkdir -p /out/bin; make --version | sed 's/ [0-9].*//;q' >/out/bin/made; ln -s bin/made /out/link"]
        copy = [{{ from = "/out/", to = "/opt/built/" }}, {{ from = "/out/bin/made", to = "/etc/" }}]"#,
        server.url
    );
    lab.write("images/@.toml", image);

    let digests = ["first", "second"].map(|home| {
        let built = Outcome::of(lab.command("build @ --json").env("BOTYARD_HOME", lab.path(home))).ok().json();
        let tag = built["tag"].as_str().unwrap();
        let script = "id; id -u ubuntu; getent passwd 1000 | cut -d: -f6; run; cat /opt/built/link /etc/made /opt/llvm/llvm/test/good.test
                      python3 -c 'import six; print(six.__version__)'; echo $PATH; dpkg --audit; ! command -v make";
        let wanted = "uid=1000(botyard) gid=1000(botyard) groups=1000(botyard)\n1000\n/home/botyard\nzipped\nGNU Make\nGNU Make\nRUN: true\n1.17.0\n/opt/tool:/opt/base/bin:/usr/local/bin:/usr/bin:/bin\n";
        assert_eq!(sh_in(tag, script), wanted);
        docker(&format!("rmi {tag}")).ok();
        // The lock has pinned the commit, so a new commit changes nothing.
        lab.write("git/llvm-project/llvm/test/good.test", "RUN: false\n");
        upstream.commit("llvm-project");
        built["config_digest"].clone()
    });
    assert_eq!(digests[0], digests[1]);

    let sbom = lab.run("export sbom @").ok().stdout;
    lab.write("sbom.json", &sbom);
    let validate = "import json, sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL
text = open('sbom.json').read()
for component in json.loads(text)['components']:
    PackageURL.from_string(component['purl'])
sys.exit(JsonStrictValidator(SchemaVersion.V1_6).validate_str(text))";
    Outcome::of(lab.surround(Command::new(PYTHON).args(["-c", validate]))).ok();
    let sbom: Value = serde_json::from_str(&sbom).unwrap();
    let scope = |start: &str| {
        let mut components = sbom["components"].as_array().unwrap().iter();
        components.find(|it| it["purl"].as_str().unwrap().starts_with(start)).expect(start)["scope"]
            .clone()
    };
    for start in [
        "oci/base@sha256:",
        "deb/debian/bash@",
        "deb/debian/python3@",
        "pypi/six@1.17.0",
        "generic/llvm-project@",
        "generic/tool.zip?",
    ] {
        assert_eq!(scope(&format!("pkg:{start}")), "required");
    }
    assert_eq!(["pkg:deb/debian/make@", "pkg:generic/run?"].map(scope), ["excluded"; 2]);
    assert!(!lab.read("images/@.lock").contains("marker-of-a-base"));
    lab.run("lock @ --update").ok().says("~ git git://");
}

#[test]
fn a_base_comes_from_the_engine_or_an_archive_and_bad_bases_are_named() {
    let (lab, registry) = Registry::start(Lab::scripted("true", ""));
    let base = BaseImage::foreign(&lab);
    let (from, tag) = (push(&lab, &registry, &base), &base.tag);
    lab.sh(&format!("docker save {tag} | gzip -1 >base.tar.gz"));
    let commands = "commands = ['! command -v tar; rm /etc/base; echo made >/etc/made']";
    let layers = [format!("engine = '{tag}'"), "path = 'base.tar.gz'".to_owned()].map(|from| {
        let built = lab
            .write("images/@.toml", format!("from.{from}\n{commands}"))
            .run("build @ --json")
            .ok()
            .json();
        assert_eq!(
            sh_in(
                built["tag"].as_str().unwrap(),
                "cat /etc/made; test ! -e /etc/base; test ! -e /.botyard"
            ),
            "made\n"
        );
        built["diff_ids"].clone()
    });
    assert_eq!(layers[0], layers[1]);
    lab.write(
        "images/@.toml",
        "from.path = 'base.tar.gz'\ncommands = ['rm /usr/bin/tee /usr/bin/mkfifo']",
    );
    lab.run("run @ --image @").exits(2).says("lacks mkfifo and tee");

    let escape = "import tarfile, io, json, hashlib
def tar(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode='w') as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()
layer = tar({'usr/../../escaped': b''})
config = {'os': 'linux', 'architecture': 'amd64', 'rootfs': {'diff_ids': ['sha256:' + hashlib.sha256(layer).hexdigest()]}}
manifest = [{'Config': 'config', 'Layers': ['layer']}]
open('escape.tar', 'wb').write(tar({'manifest.json': json.dumps(manifest).encode(), 'config': json.dumps(config).encode(), 'layer': layer}))
open('rootfs.tar', 'wb').write(layer)";
    Outcome::of(lab.surround(Command::new(PYTHON).args(["-c", escape]))).ok();
    for (image, complaint) in [
        (format!("from = '{from}x'"), "the registry has no"),
        (
            format!("from = '{from}'\narch = 'arm64'"),
            "the base is for linux/amd64, and the image is for arm64",
        ),
        (format!("from = '{from}'\npackages = ['git']"), "needs a Debian or Ubuntu base"),
        ("from.path = 'escape.tar'".to_owned(), "`usr/../../escaped` leaves the image's root"),
        ("from.path = 'rootfs.tar'".to_owned(), "is not an image archive"),
        ("from.engine = 'no-such:image'".to_owned(), "has no image called `no-such:image`"),
        ("from = 'Not An Image'".to_owned(), "expected an image's name"),
        ("packages = []".to_owned(), "`distro` is missing"),
    ] {
        lab.write("images/bad.toml", image).run("lock bad").exits(2).says(complaint);
    }
    let wrong = json!({"auths": {&registry.host: {"auth": "bGFiOndyb25n"}}});
    lab.write("images/bad.toml", format!("from = '{from}'"))
        .write("docker/config.json", wrong.to_string());
    lab.run("lock bad").exits(3).says("has refused the login").says("docker login");
}
