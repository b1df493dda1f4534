//! Groups the commands in `botyard --help` by purpose. clap has headings for options, but not for
//! commands.

use std::fmt::Write;

const SECTIONS: [(&str, &[&str]); 6] = [
    ("Set up a machine", &["init", "list", "check", "gpus", "doctor"]),
    ("Make images", &["lock", "build", "push"]),
    ("Run a bot once", &["run", "shell", "script", "collect", "records", "report"]),
    ("Investigate a failure", &["reproduce", "bisect", "bundle", "diff"]),
    (
        "Keep long-lived Buildbot workers",
        &["up", "status", "logs", "drain", "undrain", "restart", "down", "upgrade", "rollback"],
    ),
    ("Other commands", &["export", "prune", "completions"]),
];

pub fn with_sections(command: clap::Command) -> clap::Command {
    let (heading, literal) =
        (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut sections = String::new();
    for (title, names) in SECTIONS {
        writeln!(sections, "{heading}{title}:{heading:#}").expect("a string takes any text");
        for name in names {
            let about = command.find_subcommand(name).and_then(clap::Command::get_about);
            let about = about.expect("each section lists documented commands");
            writeln!(sections, "  {literal}{name:<12}{literal:#} {about}")
                .expect("a string takes any text");
        }
        sections.push('\n');
    }
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{sections}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}
