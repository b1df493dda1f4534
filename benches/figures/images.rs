//! The time and memory that an image takes to build.

use crate::support::{Lab, docker};
use crate::{judge, peak_memory, timed};

const PACKAGES: [&str; 11] = [
    "apt",
    "ca-certificates",
    "ccache",
    "cmake",
    "g++",
    "git",
    "libelf-dev",
    "lld",
    "ninja-build",
    "python3",
    "zlib1g-dev",
];

/// Times botyard and mmdebstrap, each from an empty cache until a container of its image has run. Both
/// use the mirrors of this machine's apt, which must be Debian's. mmdebstrap needs root.
pub fn beside_mmdebstrap(arch: &str, most: f64) {
    let lab = Lab::new().with_empty_store();
    let image = format!("distro = 'bookworm'\narch = '{arch}'\npackages = {PACKAGES:?}");
    let run = |tag: &str| docker(&format!("run --rm --network none {tag} /bin/true")).ok();
    let (ours, _) = timed("botyard", || run(&lab.build_image(&image)));

    let mirror = |label: &str| {
        let list = format!("apt-get indextargets --format '$(REPO_URI)' 'Label: {label}'");
        lab.sh(&list).lines().next().expect("apt has Debian's mirrors").to_owned()
    };
    let (main, security) = (mirror("Debian"), mirror("Debian-Security"));
    let sources = [(&main, ""), (&main, "-updates"), (&security, "-security")]
        .map(|(mirror, pocket)| format!("deb {mirror} bookworm{pocket} main\n"));
    let (tag, packages) = (format!("botyard/{}:peer", lab.name), PACKAGES.join(","));
    lab.write("sources.list", sources.concat()).write(
        "peer.sh",
        format!(
            "set -eo pipefail; mkdir memory; mount -t tmpfs tmpfs memory
             TMPDIR=$PWD/memory mmdebstrap --quiet --variant=apt --architectures={arch} \
                 --include={packages} --dpkgopt=force-unsafe-io --format=tar \
                 --aptopt='Acquire::Check-Valid-Until false' bookworm - sources.list |
             docker import - {tag}"
        ),
    );
    let (theirs, _) = timed("mmdebstrap", || {
        lab.sh("unshare --mount bash peer.sh");
        run(&tag)
    });
    judge("ratio", ours / theirs, most);

    let more = image.replace("[", "['jq', ");
    let (added, _) = timed("botyard, with jq added", || run(&lab.build_image(&more)));
    judge("ratio to the cold build", added / ours, 0.25);

    let lab = lab.env("BOTYARD_MIRROR", "http://127.0.0.1:1");
    let (again, _) = timed("again, with no mirror", || lab.run("build @").ok());
    judge("seconds with nothing changed", again, 0.3);
}

/// Returns a lab whose image has a large ROCm root, and whose base layer is in the store. Each gigabyte is
/// one file of 800 MB and 2,000 files of 100 kB.
fn with_sdk(gigabytes: u32) -> Lab {
    let lab = Lab::on_small("rocm = [{ version = '6.4.3', path = 'rocm' }]").with_empty_store();
    lab.run("build small --output small.tar").ok();
    lab.sh(&format!(
        "mkdir rocm; cd rocm; mkdir -p share/hip amdgcn/bitcode include/hip lib
         touch share/hip/version amdgcn/bitcode/ocml.bc include/hip/hip_runtime.h lib/libamdhip64.so
         for n in $(seq {gigabytes}); do
           yes $n | head -c 800MB >lib/large$n
           yes $n | head -c 200MB | split --bytes 100kB --suffix-length 4 - include/small$n
         done; sync"
    ));
    lab
}

pub fn sdk_beside_import() {
    let lab = with_sdk(2);
    let stored = || lab.sh("du -sb $BOTYARD_HOME | cut -f1").trim().parse::<f64>().unwrap();
    let before = stored();
    let (ours, _) = timed("botyard", || lab.build("@"));
    lab.sh("sync");
    let import = format!("tar -cC rocm . | docker import - botyard/{}:peer", lab.name);
    judge("ratio", ours / timed("docker import", || lab.sh(&import)).0, 1.2);
    judge("copies in the store", (stored() - before) / 2e9, 1.05);
}

pub fn large_sdk() {
    let seconds_each = [2, 10].map(|gigabytes| {
        let lab = with_sdk(gigabytes);
        let build = || peak_memory(&lab, &format!("build {}", lab.name));
        let (seconds, megabytes) = timed(&format!("a root of {gigabytes} GB"), build);
        judge("megabytes of memory", megabytes, 500.0);
        seconds / f64::from(gigabytes)
    });
    judge(
        "time for each GB, the large root's to the small one's",
        seconds_each[1] / seconds_each[0],
        1.25,
    );
}
