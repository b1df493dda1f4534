//! `botyard init`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::{ConfigKind, LAB_FILE, Origin};
use crate::error::Result;
use crate::files::replace_file;
use crate::fleet::starter;

/// Never overwrites an existing file.
pub async fn run(context @ Context { directory, output, .. }: &Context) -> Result<ExitCode> {
    let (host, arch) = tokio::try_join!(context.host(), context.arch())?;
    let lab = starter::lab_file(&directory.lab_name(), &host, arch, context.address.as_ref());
    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for kind in ConfigKind::ALL {
        let origins = directory.names(kind)?;
        for (name, text) in kind.shipped() {
            let path = format!("{}/{name}.toml", kind.folder());
            if origins[&name] == Origin::Local {
                kept.push(path);
            } else {
                replace_file(&directory.root.join(&path), text.as_bytes())?;
                written.push(path);
            }
        }
    }
    if directory.has_lab() {
        kept.push(LAB_FILE.to_owned());
    } else {
        replace_file(&directory.root.join(LAB_FILE), lab.as_bytes())?;
        written.push(LAB_FILE.to_owned());
    }
    let lines = written
        .iter()
        .map(|path| format!("wrote {path}\n"))
        .chain(kept.iter().map(|path| format!("kept  {path}\n")));
    output.report(&lines.collect::<String>(), json!({"written": written, "kept": kept}))
}
