//! apt repositories on a test's own server, made with the real dpkg-deb and gpg.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Lab, Server};

pub struct Repository<'a> {
    lab: &'a Lab,
    root: PathBuf,
    pub url: String,
}

/// A signing key. Its gpg-agent exits when the key's temporary directory is removed.
pub struct Signer {
    home: tempfile::TempDir,
    pub fingerprint: String,
}

impl Signer {
    /// Generates a key, and writes the public key to `file`.
    pub fn new(lab: &Lab, file: &Path) -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let fingerprint = lab.sh(&format!(
            "export GNUPGHOME='{}'
             gpg --batch --passphrase '' --quick-generate-key test@example.org ed25519 sign
             gpg --armor --export >'{}'
             gpg --with-colons --list-keys | grep ^fpr | cut -d: -f10",
            home.path().display(),
            file.display()
        ));
        Self { home, fingerprint: fingerprint.trim().to_owned() }
    }
}

impl<'a> Repository<'a> {
    pub fn new(lab: &'a Lab, server: &Server, path: &str) -> Self {
        fs::create_dir_all(server.path(path).join("pool")).unwrap();
        Self { lab, root: server.path(path), url: format!("{}/{path}", server.url) }
    }

    /// Adds a package to the pool. `head` is `NAME VERSION`, followed by any control fields, one on each
    /// line. Scripts in `DEBIAN/` and files in `bin/` are made executable.
    pub fn add(&self, head: &str, files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> &Self {
        let (first, fields) = head.split_once('\n').unwrap_or((head, "Section: misc"));
        let (name, version) = first.split_once(' ').unwrap();
        let control = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\n{fields}\n\
             Maintainer: Test <test@example.org>\nDescription: A test\n"
        );
        self.lab.write("deb/DEBIAN/control", control);
        for (path, content) in files {
            self.lab.write(&format!("deb/{}", path.as_ref()), content);
        }
        self.lab.sh(&format!(
            "chmod -R a+rX deb; find deb -path '*/DEBIAN/p*' -o -path '*/bin/*' | xargs -r chmod 755
             dpkg-deb -Zzstd --root-owner-group --build deb '{}/pool'; rm -r deb",
            self.root.display()
        ));
        self
    }

    /// Indexes the pool as `suite`, with one package list for each `COMPONENT/binary-ARCH` in `lists`.
    pub fn publish(&self, signer: &Signer, suite: &str, lists: &[&str]) {
        let sign = "gpg --clearsign --output InRelease Release";
        self.index(signer, &format!("dists/{suite}"), suite, &lists.join(" "), sign);
    }

    /// Indexes the pool as a flat repository, with no `dists/` and with the older, detached signature.
    pub fn publish_flat(&self, signer: &Signer) {
        self.index(
            signer,
            ".",
            "flat",
            "''",
            "gpg --detach-sign --armor --output Release.gpg Release",
        );
    }

    fn index(&self, signer: &Signer, directory: &str, suite: &str, lists: &str, sign: &str) {
        self.lab.sh(&format!(
            r#"cd '{root}'; export GNUPGHOME='{home}'
            for deb in pool/*.deb; do
              dpkg-deb --field "$deb"
              printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' "$deb" $(stat -c%s "$deb") "$(sha256sum "$deb")"
            done | gzip >"$GNUPGHOME/list"
            mkdir -p {directory}; cd {directory}; rm -f InRelease Release.gpg
            printf 'Codename: {suite}\nDate: Tue, 01 Dec 2026 10:00:00 UTC\nSHA256:\n' >Release
            for list in {lists}; do
              file=${{list:+$list/}}Packages.gz
              install -D "$GNUPGHOME/list" $file
              printf ' %.64s %s %s\n' "$(sha256sum $file)" $(stat -c%s $file) $file >>Release
            done
            {sign}"#,
            root = self.root.display(),
            home = signer.home.path().display(),
        ));
    }
}

/// Serves a distribution as `debian:trixie`, and writes the image file `toy` that uses it. The
/// distribution is small enough to lock in a moment, but no image can be built from it.
pub fn toy_mirror(lab: Lab, server: &Server) -> (Lab, Signer) {
    let lab = lab.with_empty_store().env("BOTYARD_MIRROR", &format!("{}/debian", server.url));
    let signer = Signer::new(&lab, &lab.path("images/mirror.asc"));
    let mirror = Repository::new(&lab, server, "debian");
    for name in
        ["apt", "busybox-static", "coreutils", "dpkg", "findutils", "grep", "openssl", "sed", "tar"]
    {
        mirror.add(&format!("{name} 1"), &[("usr/share/empty", "")]);
    }
    mirror.publish(&signer, "trixie", &TOY_LISTS);
    let key = format!("{{ path = 'mirror.asc', fingerprint = '{}' }}", signer.fingerprint);
    lab.write("images/toy.toml", format!("distro = 'trixie'\nmirror-key = {key}\n"));
    (lab, signer)
}

pub const TOY_LISTS: [&str; 3] = ["main/binary-amd64", "main/binary-arm64", "main/binary-armhf"];
