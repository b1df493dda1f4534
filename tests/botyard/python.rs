//! `pip` and `requirements`, against an index on loopback.

use std::process::Command;

use crate::support::{BaseImage, Lab, Outcome, Server, docker, sh_in};

const PYTHON: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../python/bin/python");

/// Writes the wheel `$1/$2-$3-$4.whl`, whose module prints its version. Further arguments are its requirements.
const MAKE_WHEEL: &str = r#"import pathlib, sys, zipfile
index, name, version, tag, *needs = sys.argv[1:]
pathlib.Path(index, name).mkdir(exist_ok=True)
with zipfile.ZipFile(f"{index}/{name}/{name}-{version}-{tag}.whl", "w") as wheel:
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {need}\n" for need in needs)
    wheel.writestr(f"{name}.py", f"print('{name} {version}')")
    wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
    wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
    wheel.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in [*wheel.namelist(), f"{info}/RECORD"]))
"#;

#[test]
fn pip_resolves_for_the_images_python_and_the_lock_keeps_its_wheels() {
    let server = Server::start();
    let lab = Lab::on_small("");
    // The index needs pip's own wheel, which comes with every Python.
    server.put("simple/pip/.keep", "");
    lab.sh(&format!("cp \"$('{PYTHON}' -c 'import ensurepip; print(ensurepip.__path__[0])')\"/_bundled/pip-*.whl '{}'", server.path("simple/pip").display()));
    let publish = |words: &[&str]| {
        Outcome::of(
            Command::new(PYTHON).args(["-c", MAKE_WHEEL]).arg(server.path("simple")).args(words),
        )
        .ok()
    };
    publish(&[
        "app",
        "1.0",
        "py3-none-any",
        "new; python_version >= '3.13'",
        "old; python_version < '3.13'",
    ]);
    for (name, version, tag) in [
        ("new", "1.0", "cp313-cp313-manylinux_2_28_x86_64"),
        ("new", "2.0", "cp312-cp312-manylinux_2_28_x86_64"),
        ("new", "3.0", "cp313-cp313-manylinux_2_28_aarch64"),
        ("old", "1.0", "py3-none-any"),
        ("extra", "1.0", "py3-none-any"),
    ] {
        publish(&[name, version, tag]);
    }
    let lab =
        lab.env("PIP_INDEX_URL", &format!("{}/simple", server.url)).env("PIP_EXTRA_INDEX_URL", "");
    lab.extend_small("pip = ['app']")
        .run("lock @")
        .exits(2)
        .says("has no Python 3")
        .says("add \"python3\"");

    lab.write("requirements.txt", "\u{feff}# The tools\r\nApp\r\n");
    lab.extend_small("packages = ['python3']\nrequirements = ['requirements.txt']")
        .run("lock @")
        .ok();
    publish(&["app", "2.0", "py3-none-any"]);
    lab.write("requirements.txt", "app\nextra\n")
        .run("lock @ --check")
        .exits(1)
        .says("requirements.txt");
    lab.run("lock @").ok().says("+ wheel extra: 1.0").never_says("wheel app");
    assert_eq!(
        sh_in(
            &lab.build("@"),
            "python3 -c 'import app, new, extra'; ! python3 -c 'import old' 2>&-"
        ),
        "app 1.0\nnew 1.0\nextra 1.0\n"
    );
    assert!(!lab.read("images/@.lock").contains(&server.url));

    publish(&["extra", "2.0", "py3-none-any"]);
    lab.write("requirements.txt", "app\nextra==2.0\n")
        .run("lock @")
        .ok()
        .says("wheel extra")
        .never_says("wheel app");
    let base = BaseImage::derive(&lab.build("@"), "");
    let on_base = lab
        .write("images/on-base.toml", format!("from.engine = '{}'\npip = ['extra==1.0']", base.tag))
        .build("on-base");
    assert_eq!(
        sh_in(&on_base, "cd /usr/local/lib/python3*/dist-packages; echo extra*"),
        "extra-1.0.dist-info extra.py\n"
    );
    docker(&format!("rmi {on_base}")).ok();

    lab.write("requirements.txt", "--extra-index-url https://me:marker-word@127.0.0.1:1\napp");
    lab.run("lock @").exits(2).says("credential").never_says("marker-word");

    lab.write("requirements.txt", "new==3.0")
        .run("lock @")
        .exits(2)
        .says("for Python 3.13 on amd64")
        .says("new==3.0")
        .says("only wheels");
}
