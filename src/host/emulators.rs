//! The emulators that are registered with the kernel's `binfmt_misc`.

use super::snapshot::{FileQuery, Snapshot};
use crate::config::Arch;

const FOLDER: &str = "proc/sys/fs/binfmt_misc/";

/// The glob also matches the write-only file `register`, whose read error is ignored.
pub const FILES: &[FileQuery] = &[FileQuery::Text("proc/sys/fs/binfmt_misc/*")];

#[derive(Clone, Debug, PartialEq)]
pub struct Emulator {
    pub name: String,
    pub arch: Arch,
    /// Whether the entry has the F flag. The kernel then keeps the emulator open, so a container needs
    /// no copy of it.
    pub works_in_containers: bool,
}

pub fn enabled(snapshot: &Snapshot) -> Vec<Emulator> {
    snapshot.each(FOLDER, "").filter_map(|(name, text)| parse(name, text.ok()?)).collect()
}

fn parse(name: &str, text: &str) -> Option<Emulator> {
    let field = |key| text.strip_prefix("enabled")?.lines().find_map(|it| it.strip_prefix(key));
    // The magic is the start of an ELF header in hexadecimal, and these digits are its `e_machine`.
    let arch = match field("magic 7f454c46")?.get(28..32)? {
        "3e00" => Arch::Amd64,
        "b700" => Arch::Arm64,
        "2800" => Arch::Armhf,
        "0300" => Arch::I386,
        _ => return None,
    };
    let works_in_containers = field("flags:")?.contains('F');
    Some(Emulator { name: name.to_owned(), arch, works_in_containers })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_known_by_its_magic_and_counts_only_while_enabled() {
        const ARM: &str = "7f454c4601010100000000000000000002002800";
        const BIG_ENDIAN_ARM: &str = "7f454c4601020100000000000000000000020028";
        for (state, flags, magic, wanted) in [
            ("enabled", "POF", ARM, Some((Arch::Armhf, true))),
            ("enabled", "", ARM, Some((Arch::Armhf, false))),
            ("disabled", "F", ARM, None),
            ("enabled", "F", BIG_ENDIAN_ARM, None),
            ("enabled", "", "a70d0d0a", None),
        ] {
            let text =
                format!("{state}\ninterpreter /x\nflags: {flags}\noffset 0\nmagic {magic}\n");
            assert_eq!(parse("x", &text).map(|it| (it.arch, it.works_in_containers)), wanted);
        }
    }
}
