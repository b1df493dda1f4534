//! Repositories of many shapes, on which botyard must agree with the real apt.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{Lab, Outcome, Repository, Server, Signer, toy_mirror};

/// The functions from which a shape's script makes a repository in the current directory. A script
/// ends with the key in `key.asc`, the key's fingerprint in `$key`, and the suite in `$suite`.
const TOOLS: &str = r#"
suite=tools dist=dists/tools main=dists/tools/main/binary-amd64 sums=SHA256 zip=gzip
gpg() { command gpg --batch --yes --quiet --pinentry-mode loopback --passphrase '' "$@"; }
# new_key: makes a key that is three years old, and expires as $lifetime says.
new_key() {
  key=$(long_ago 3 --yes --status-fd 1 --quick-gen-key a@example.org ed25519 sign "${lifetime:-never}" |
    awk '/KEY_CREATED/ { print $4 }')
  export_key
}
long_ago() { years=$1; shift; gpg --faked-system-time "$(date -d "-$years years" +%s)" "$@"; }
export_key() { gpg --armor --export "$key" >key.asc; }
revoke() { sed 's/^:-/-/' "$GNUPGHOME/openpgp-revocs.d/$key.rev" | gpg --import; }
# deb NAME VERSION [ARCH [FIELD...]]: makes the package $file, and prints its stanza.
deb() {
  path=${file:-pool/$1_$2.deb}; mkdir -p tree/DEBIAN "$(dirname "$path")"
  printf '%s\n' "Package: $1" "Version: $2" "Architecture: ${3:-amd64}" >tree/DEBIAN/control
  shift $(($# < 3 ? $# : 3))
  printf '%s\n' "$@" 'Maintainer: A <a@example.org>' 'Description: A test' >>tree/DEBIAN/control
  dpkg-deb -Z$zip --nocheck --root-owner-group --build tree "$path" >/dev/null
  cat tree/DEBIAN/control
  printf 'Filename: %s\nSize: %s\n' "$path" "$(stat -c%s "$path")"
  for sum in $sums; do echo "$sum: $(digest $sum "$path")"; done
  echo
}
digest() { "$(echo "${1%Sum}" | tr A-Z a-z)sum" <"$2" | cut -d' ' -f1; }
tool() { deb tool 1 >$main/Packages; }
# release [FIELD...]: writes a Release file that names every list.
release() {
  lists=$(cd $dist; find . -name 'Packages*' -printf '%P\n')
  {
    printf '%s\n' 'Suite: tools' 'Date: Thu, 01 Jan 2015 00:00:00 UTC' "$@"
    for sum in $sums; do
      echo "$sum:"
      for list in $lists; do echo " $(digest $sum $dist/$list) $(stat -c%s $dist/$list) $list"; done
    done
  } >$dist/Release
}
sign() { gpg -u "$key" "$@" --clearsign -o $dist/InRelease $dist/Release; }
sign_long_ago() { sign --faked-system-time "$(($(date -d '-3 years' +%s) + 3600))" "$@"; }
publish() { release "$@"; sign; }
# only ENDING COMMAND...: serves the list in just one compression.
only() { ending=$1; shift; tool; "$@" <$main/Packages >$main/Packages.$ending; publish; rm $main/Packages; }
by_hash() {
  tool; publish 'Acquire-By-Hash: yes'; mkdir -p $main/by-hash/$1
  mv $main/Packages "$main/by-hash/$1/$(digest $1 $main/Packages)"
}
mkdir -p $main
if [ -e "$GNUPGHOME/usual" ]; then key=$(cat "$GNUPGHOME/usual"); export_key
else new_key; echo "$key" >"$GNUPGHOME/usual"; fi
"#;

/// The packages that both programs take besides apt itself, or some words of botyard's refusal.
type Verdict = Result<&'static str, &'static str>;

const TOOL: Verdict = Ok("tool=1");

/// Serves each shape beside a toy distribution, and asks apt and botyard for the package `tool`.
fn agree_on(shapes: &[(&str, Verdict)]) {
    let server = Server::start();
    let (lab, _signer) = toy_mirror(Lab::new(), &server);
    // apt reads the toy distribution as an unsigned list, which saves it a slow signature check.
    let toy = server.path("debian").display().to_string();
    lab.sh(&format!("cp '{toy}/dists/trixie/main/binary-amd64/Packages.gz' '{toy}'"));
    let keys = tempfile::tempdir().unwrap();
    let lab = lab.env("GNUPGHOME", keys.path().to_str().unwrap());
    let mut disagreements = Vec::new();
    for (number, (script, verdict)) in shapes.iter().enumerate() {
        let (name, folder) = (format!("shape-{number}"), server.path(&format!("{number}/apt")));
        let made = lab.sh(&format!(
            "mkdir -p '{0}'; cd '{0}'\n{TOOLS}\n{script}\necho \"$key $suite\"",
            folder.display()
        ));
        let (fingerprint, suite) = made.trim().split_once(' ').unwrap();
        let (url, key) = (format!("{}/{number}/apt", server.url), folder.join("key.asc"));
        let key = key.display();
        lab.write(
            &format!("images/{name}.toml"),
            format!(
                "extends = 'toy'\narch = 'amd64'\npackages = ['tool']\n[[repository]]\nurl = '{url}'\n\
                 suite = '{suite}'\nkey = {{ path = '{key}', fingerprint = '{fingerprint}' }}"
            ),
        );
        let component = if suite.ends_with('/') { "" } else { "main" };
        let sources = format!(
            "deb [trusted=yes] {}/debian ./\ndeb [signed-by={key}] {url} {suite} {component}\n",
            server.url
        );
        let (apt, botyard) =
            (apt_download(&lab, &name, &sources), lab.run(&format!("lock {name}")));
        let agree = match (verdict, apt.status, botyard.status) {
            (Ok(wanted), Some(0), Some(0)) => {
                let (names, hashes) = locked(&lab, &name);
                let downloaded = apt.stdout.lines().map(|line| format!("sha256:{}", &line[..64]));
                names == *wanted && hashes == downloaded.collect()
            }
            (Err(words), Some(100), Some(2 | 3)) => botyard.stderr.contains(words),
            _ => false,
        };
        if !agree {
            disagreements.push(format!(
                "{script}\nexpected {verdict:?}\napt, {:?}:\n{}botyard, {:?}:\n{}",
                apt.status, apt.stderr, botyard.status, botyard.stderr
            ));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// Lets apt download `apt` and `tool` into an empty root, and prints the SHA-256 of each file.
fn apt_download(lab: &Lab, root: &str, sources: &str) -> Outcome {
    lab.write(&format!("{root}/etc/apt/sources.list"), sources);
    let script = r#"cd "$0"; export APT_CONFIG=$PWD/config
        mkdir -p etc/apt/apt.conf.d etc/apt/preferences.d var/lib/apt/lists var/cache/apt/archives
        echo "Dir \"$PWD\"; Dir::State::status \"$PWD/status\"; Dir::Bin::dpkg /bin/true;
          APT::Architecture amd64; APT::Architectures amd64; APT::Sandbox::User $(id -un);
          Acquire::http::Pipeline-Depth 0; Acquire::Retries 0; Acquire::Languages none;" >config
        : >status
        apt-get -q update >&2
        apt-get -qy --download-only install apt tool >&2
        sha256sum var/cache/apt/archives/*.deb"#;
    Outcome::of(lab.surround(Command::new("sh").args(["-ec", script, root])))
}

/// Returns a lock's packages other than apt, in the form `a=1 b=2`, and the hashes of all its packages.
fn locked(lab: &Lab, image: &str) -> (String, BTreeSet<String>) {
    let lock = lab.lock(image);
    let packages = lock["package"].as_array().unwrap().iter();
    let fields =
        packages.map(|it| ["name", "version", "sha256"].map(|key| it[key].as_str().unwrap()));
    let names = fields.clone().filter(|it| it[0] != "apt").map(|it| format!("{}={}", it[0], it[1]));
    (Vec::from_iter(names).join(" "), fields.map(|it| it[2].to_owned()).collect())
}

#[test]
fn apt_and_botyard_read_the_same_compressions() {
    agree_on(&[
        ("tool; publish", TOOL),
        ("only gz gzip", TOOL),
        ("only xz xz", TOOL),
        ("only zst zstd", TOOL),
        ("only bz2 bzip2", TOOL),
        ("only lzma xz --format=lzma", TOOL),
        ("only lz4 lz4", TOOL),
        ("tool; xz -k $main/Packages; publish; rm $main/Packages.xz", TOOL),
        // This list has its own content, so that the store cannot have a copy.
        (
            "deb tool 4 >$main/Packages; publish; rm $main/Packages",
            Err("the file is not in the store, nor at"),
        ),
    ]);
}

#[test]
fn apt_and_botyard_trust_the_same_hashes() {
    // Each list that is changed has its own content, so that the store cannot have a good copy.
    agree_on(&[
        ("sums=SHA512; tool; publish", TOOL),
        ("sums='MD5Sum SHA1 SHA256 SHA512'; tool; publish", TOOL),
        ("tool; sums='MD5Sum SHA1'; publish", Err("has no SHA-256 or SHA-512 hashes")),
        ("sums=SHA1; tool; sums=SHA256; publish", Err("no package called `tool`")),
        (
            "sums=SHA512; deb tool 2 >$main/Packages; publish; sed -i s/test/TEST/ $main/Packages",
            Err("the hash does not match"),
        ),
        (
            "sums=SHA512; deb tool 3 >$main/Packages; publish; sed -i s/100644/100664/ pool/*",
            Err("the hash does not match"),
        ),
        ("by_hash SHA256", TOOL),
        ("sums=SHA512; by_hash SHA512", TOOL),
        ("tool; publish 'Acquire-By-Hash: yes'", TOOL),
    ]);
}

#[test]
fn apt_and_botyard_read_the_same_layouts() {
    const ALL: &str = "mkdir $dist/main/binary-all; deb tool 1 all >$dist/main/binary-all/Packages";
    const NONE: Verdict = Err("no package called `tool`");
    let all = |rest: &str| format!("{ALL}; {rest}");
    agree_on(&[
        (&all(": >$main/Packages; publish 'Architectures: all amd64'"), TOOL),
        (&all("publish"), TOOL),
        (&all(": >$main/Packages; publish 'Architectures: amd64'"), NONE),
        (&all(": >$main/Packages; publish 'No-Support-for-Architecture-all: Packages'"), NONE),
        ("mkdir $dist/other; deb tool 1 >$dist/other/Packages; publish; tool", NONE),
        (
            "tool; release; gpg -u $key --detach-sign --armor -o $dist/Release.gpg $dist/Release",
            TOOL,
        ),
        ("tool; release", Err("there is no signed Release file")),
        ("suite=./ dist=. main=.; tool; publish", TOOL),
        ("suite=/ dist=. main=.; { deb tool 2 arm64; deb tool 1; } >Packages; publish", TOOL),
        ("suite='$(ARCH)/' dist=amd64 main=amd64; mkdir amd64; tool; publish", TOOL),
        (
            "suite=a/b dist=dists/a/b main=dists/a/b/main/binary-amd64; mkdir -p $main; tool; publish",
            TOOL,
        ),
    ]);
}

#[test]
fn apt_and_botyard_read_the_same_text_and_file_names() {
    // With only a SHA-512, botyard too must download the package.
    let named = |file: &str| {
        format!(
            "sums=SHA512 file='{file}'; deb tool 1 amd64 \"Tag: $file\" >$main/Packages; publish"
        )
    };
    agree_on(&[
        (r"{ deb other 1; deb tool 1; } | sed 's/$/\r/' >$main/Packages; publish", TOOL),
        (r"tool; release; sed -i 's/$/\r/' $dist/Release; sign", TOOL),
        (r"tool; publish; sed -i 's/$/\r/' $dist/InRelease", TOOL),
        (
            r"tool; release; sed -i 's/$/\r/' $dist/Release; gpg -u $key -bao $dist/Release.gpg $dist/Release",
            TOOL,
        ),
        (
            r"deb tool 1 | sed 's/^Package: tool/package : Tool/; s/^Size: /Size:\n /' >$main/Packages; publish",
            TOOL,
        ),
        (r"deb tool 1 | sed 's/A test/caf\xe9/' >$main/Packages; publish", TOOL),
        (r"{ echo; deb other 1; echo; deb tool 1; } | head -c -2 >$main/Packages; publish", TOOL),
        (&named("./pool/g++ tool_1%3a1~a.deb"), TOOL),
        (&named("../beside/tool.deb"), TOOL),
    ]);
}

#[test]
fn apt_and_botyard_choose_the_same_versions() {
    let newer_sed = |fields: &str| {
        format!("{{ deb tool 1 all 'Depends: sed'; deb sed 2; }} >$main/Packages; publish {fields}")
    };
    let with_library = |fields: &str| {
        format!(
            "{{ deb tool 1 amd64 {fields}; deb lib 1 amd64 'Multi-Arch: allowed'; }} >$main/Packages; publish"
        )
    };
    agree_on(&[
        (&newer_sed(""), Ok("sed=2 tool=1")),
        (&newer_sed("'NotAutomatic: no'"), Ok("sed=2 tool=1")),
        (&newer_sed("'NotAutomatic: True'"), Ok("sed=1 tool=1")),
        (&newer_sed("'NotAutomatic: yes' 'ButAutomaticUpgrades: yes'"), Ok("sed=1 tool=1")),
        (&with_library("'Depends: lib:amd64 (>= 1)'"), Ok("lib=1 tool=1")),
        (&with_library("'Depends: lib:any'"), Ok("lib=1 tool=1")),
        (&with_library("'Depends: lib:i386 | sed'"), Ok("sed=1 tool=1")),
        (&with_library("'Depends: lib:i386'"), Err("needs `lib:i386`")),
        (&with_library("'Depends: lib' 'Conflicts: lib:i386'"), Ok("lib=1 tool=1")),
        (&with_library("'Depends: lib' 'Conflicts: lib:amd64'"), Err("conflicts with")),
    ]);
}

#[test]
fn apt_and_botyard_trust_the_same_keys() {
    const SUBKEY: &str = "tool; release; new_key; long_ago 3 --quick-add-key $key ed25519 sign";
    const EXPIRED: &str = "tool; release; lifetime=1y; new_key; sign_long_ago";
    const REVOKE_SUBKEY: &str =
        r"printf 'key 1\nrevkey\ny\n0\n\ny\nsave\n' | gpg --command-fd 0 --edit-key $key";
    agree_on(&[
        ("tool; publish; mv key.asc a; first=$key; new_key; cat a >>key.asc; key=$first", TOOL),
        (
            "tool; publish; mv key.asc a; first=$key; new_key; cat key.asc >>a; mv a key.asc; key=$first",
            TOOL,
        ),
        ("tool; publish; sed -i '1i Our key:' key.asc", TOOL),
        ("tool; publish; new_key", Err("not a good one by a pinned key")),
        ("tool; release; first=$key; new_key; sign -u $first", TOOL),
        (
            "tool; release; sign --digest-algo SHA512; sed -i s/tools/other/ $dist/InRelease",
            Err("not a good one"),
        ),
        (EXPIRED, Err("expired on")),
        (&format!("{EXPIRED}; gpg --quick-set-expire $key 1y; export_key"), TOOL),
        ("tool; release; new_key; sign; revoke; export_key", Err("has been revoked")),
        ("tool; release; sign_long_ago --default-sig-expire 1y", Err("the signature expired on")),
        (&format!("{SUBKEY} never; sign; export_key"), TOOL),
        (&format!("{SUBKEY} 1y; sign_long_ago; export_key"), Err("expired on")),
        (&format!("{SUBKEY} never; sign; {REVOKE_SUBKEY}; export_key"), Err("has been revoked")),
    ]);
}

/// Returns a lab whose only knowledge of a mirror is in its own `etc/` for apt.
fn with_host_apt(lab: Lab) -> Lab {
    lab.write("apt.conf", format!("Dir::Etc \"{}\";", lab.path("etc").display()));
    let config = lab.path("apt.conf");
    lab.env("APT_CONFIG", config.to_str().unwrap()).env("BOTYARD_MIRROR", "").env("no_proxy", "")
}

#[test]
fn a_vendors_entry_in_the_hosts_sources_is_not_taken_for_the_mirror() {
    let server = Server::start();
    let (lab, _signer) = toy_mirror(Lab::new(), &server);
    let lab = with_host_apt(lab);
    let vendor = Repository::new(&lab, &server, "vendor");
    vendor.add("driver 1", &[("usr/share/empty", "")]);
    vendor.publish(&Signer::new(&lab, &lab.path("vendor.asc")), "trixie", &["main/binary-amd64"]);
    let entry = |path: &str| format!("deb {}/{path} trixie main\n", server.url);
    lab.write("etc/sources.list.d/a.list", entry("gone") + &entry("vendor") + &entry("debian"));
    lab.write("etc/sources.list", format!("deb {}/security trixie-security main", server.url));
    lab.run("lock toy").ok();
    assert_eq!(server.times_asked("vendor/dists/trixie/main"), 0);

    // Under the distribution's own keys, only the entry in the usual file can be the mirror.
    lab.write(
        "etc/sources.list.d/debian.sources",
        format!("Types: deb\nURIs: {}/down\nSuites: sid\nComponents: main\n", server.url),
    );
    lab.write("images/official.toml", "distro = 'sid'");
    lab.run("lock official").exits(3).says("/down/dists/sid").never_says("vendor");
}

#[test]
fn the_proxy_of_the_hosts_apt_is_used_for_repositories() {
    const MIRROR: &str = "http://127.0.0.1:1/debian";
    let server = Server::start();
    let (lab, _signer) = toy_mirror(Lab::new(), &server);
    let lab = with_host_apt(lab).env("BOTYARD_MIRROR", MIRROR);
    // A proxy is asked for the whole URL, which this server takes as a path.
    server.put("http:/127.0.0.1:1/empty", "");
    server.link(MIRROR, server.path("debian").to_str().unwrap());

    lab.write(
        "etc/apt.conf.d/01proxy",
        format!("Acquire {{ http {{ Proxy \"{}\"; }} }}", server.url),
    );
    lab.run("lock toy").ok();
    lab.write("etc/apt.conf", "Acquire::http::Proxy::127.0.0.1 \"http://me:hidden@127.0.0.1:1\";");
    lab.run("lock toy --update").exits(3).says("through the proxy").never_says("hidden");
}

#[test]
fn a_release_is_locked_by_its_codename_even_if_botyard_does_not_know_it() {
    let server = Server::start();
    let (lab, signer) = toy_mirror(Lab::new(), &server);
    let mirror = Repository::new(&lab, &server, "debian");
    let lists = [
        "main/binary-amd64",
        "universe/binary-amd64",
        "main/binary-arm64",
        "universe/binary-arm64",
    ];
    for (typed, stored) in [
        ("ubuntu:26.04", "ubuntu:resolute"),
        ("debian:unstable", "debian:sid"),
        ("ubuntu:unheard", "ubuntu:unheard"),
    ] {
        let codename = stored.split_once(':').unwrap().1;
        mirror.publish(&signer, codename, &lists);
        lab.write("images/other.toml", format!("extends = 'toy'\ndistro = '{typed}'"));
        lab.run("lock other").ok().never_says("sid-updates");
        lab.run("lock other --check").ok();
        assert_eq!(lab.lock("other")["image"]["distro"], stored);
    }
    lab.write("images/other.toml", "extends = 'toy'\ndistro = 'debian:trixy'");
    lab.run("lock other").exits(3).says("did you mean `trixie`?");
}
