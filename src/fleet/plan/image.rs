//! Selects a worker's image. No other code decides which image a worker gets.

use serde::Serialize;

use crate::config::{Name, WorkerName};
use crate::fleet::state::{Deployment, Rollout};
use crate::store::Digest;

/// Everything that the selection depends on.
#[derive(Clone, Copy)]
pub struct ImageFacts<'a> {
    pub worker: &'a WorkerName,
    /// The image that the worker's profile names.
    pub image: &'a Name,
    /// The digest of the lock in `images/NAME.lock`, or None if that file does not exist.
    pub lock_file: Option<Digest>,
    /// The image's TOML file, or a local file that it refers to, has changed since the lock file was written.
    pub is_lock_file_stale: bool,
    /// The image that the worker has now, or had when it last ran.
    pub current: Option<&'a Deployment>,
    /// The digest of the lock that the lab's other workers use for this image. A new worker gets this lock.
    pub lock_in_service: Option<Digest>,
    pub rollout: Option<&'a Rollout>,
    /// The group's `hold` in `lab.toml` applies to this worker, so the worker keeps its current image.
    pub is_held: bool,
    /// The command is `up --no-gate`, which deploys the lock file without testing the image first.
    pub skips_gate: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ImageSelection {
    pub deployment: Deployment,
    pub reason: ImageReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum ImageReason {
    /// An unfinished upgrade or rollback decides the image.
    Rollout,
    /// The group's `hold` in `lab.toml` applies to this worker, so the worker keeps its current image.
    Held,
    /// The user deploys the lock file without a test.
    NoGate,
    /// The worker has the image that the lab's files describe.
    UpToDate,
    /// The worker keeps its image. The lab's files describe a different image, which `upgrade` has
    /// not yet tested and deployed.
    Kept,
    /// No worker has had the image yet, so the lock file is deployed.
    First,
}

/// Returns None if the worker needs the lock file, and there is none.
pub fn select_image(facts: ImageFacts) -> Option<ImageSelection> {
    let with_lock = |lock| Deployment { image: facts.image.clone(), lock };
    let (lock_file, current) = (facts.lock_file.map(with_lock), facts.current.cloned());
    let rollout = facts.rollout.filter(|rollout| rollout.image == *facts.image);

    let (deployment, reason) = if let Some(rollout) = rollout
        && let Some(member) = rollout.member(facts.worker)
    {
        (with_lock(rollout.lock_of(member)), ImageReason::Rollout)
    } else if let Some(current) = current.clone().filter(|_| facts.is_held) {
        (current, ImageReason::Held)
    } else if let Some(rollout) = rollout {
        (current.unwrap_or(with_lock(rollout.from.lock)), ImageReason::Rollout)
    } else if facts.skips_gate {
        (lock_file?, ImageReason::NoGate)
    } else if let Some(deployed) = current.or(facts.lock_in_service.map(with_lock)) {
        let is_up_to_date = Some(&deployed) == lock_file.as_ref() && !facts.is_lock_file_stale;
        (deployed, if is_up_to_date { ImageReason::UpToDate } else { ImageReason::Kept })
    } else {
        (lock_file?, ImageReason::First)
    };
    Some(ImageSelection { deployment, reason })
}

impl From<ImageReason> for &str {
    fn from(reason: ImageReason) -> Self {
        match reason {
            ImageReason::Rollout => "rollout",
            ImageReason::Held => "held",
            ImageReason::NoGate => "no-gate",
            ImageReason::UpToDate => "current",
            ImageReason::Kept => "kept",
            ImageReason::First => "first",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::state::{Member, Progress};

    /// Returns `IMAGE:LOCK REASON` for a situation, which is a list of words such as `file=new held`. The
    /// worker's profile names the image `hip`, and a rollout goes from `old` to `new`. `file=` is the lock
    /// file, `has=` is the worker's current image, and `lab=` is the lock that the other workers use.
    /// `rollout=` is the worker's `Progress` in the rollout, or `not-a-member`.
    fn select(situation: &str) -> String {
        let digest = |lock: &str| Digest::of(lock.as_bytes());
        let has = |flag| situation.split(' ').any(|word| word == flag);
        let value = |key: &str| situation.split(' ').find_map(|word| word.strip_prefix(key));
        let worker: WorkerName = "w".parse().unwrap();
        let current = value("has=")
            .and_then(|text| text.split_once(':'))
            .map(|(image, lock)| Deployment { image: image.parse().unwrap(), lock: digest(lock) });
        let rollout = value("rollout=").map(|word| {
            let progress =
                [Progress::Old, Progress::Testing, Progress::Moving, Progress::Returning];
            let progress = progress.into_iter().find(|progress| format!("{progress:?}") == word);
            Rollout::example(Vec::from_iter(progress.map(|progress| Member {
                name: worker.clone(),
                from: digest("old"),
                is_canary: false,
                was_healthy: true,
                progress,
            })))
        });
        let selection = select_image(ImageFacts {
            worker: &worker,
            image: &"hip".parse().unwrap(),
            lock_file: value("file=").map(digest),
            is_lock_file_stale: has("stale"),
            current: current.as_ref(),
            lock_in_service: value("lab=").map(digest),
            rollout: rollout.as_ref(),
            is_held: has("held"),
            skips_gate: has("no-gate"),
        });
        selection.map_or("nothing".to_owned(), |ImageSelection { deployment, reason }| {
            let lock =
                ["older", "old", "new"].into_iter().find(|lock| digest(lock) == deployment.lock);
            format!("{}:{} {}", deployment.image, lock.unwrap(), <&str>::from(reason))
        })
    }

    #[test]
    fn only_a_rollout_or_the_no_gate_flag_changes_a_workers_image() {
        for (situation, selected) in [
            ("", "nothing"),
            ("file=new", "hip:new first"),
            ("file=new held", "hip:new first"),
            ("file=old has=hip:old lab=old", "hip:old current"),
            ("file=old has=hip:old lab=old stale", "hip:old kept"),
            ("file=new has=hip:old lab=old", "hip:old kept"),
            ("has=hip:old lab=old", "hip:old kept"),
            ("file=old has=hip:older lab=old", "hip:older kept"),
            ("file=new has=cuda:old", "cuda:old kept"),
            ("file=new lab=old", "hip:old kept"),
            ("file=old lab=old", "hip:old current"),
            ("file=new has=hip:old no-gate", "hip:new no-gate"),
            ("file=new has=cuda:old no-gate", "hip:new no-gate"),
            ("file=new has=hip:old no-gate held", "hip:old held"),
            ("file=new has=hip:old no-gate rollout=Old", "hip:old rollout"),
            ("file=old has=hip:old rollout=Testing", "hip:old rollout"),
            ("file=old has=hip:old rollout=Moving held", "hip:new rollout"),
            ("file=new has=hip:new rollout=Returning", "hip:old rollout"),
            ("file=new has=hip:older rollout=not-a-member no-gate", "hip:older rollout"),
            ("file=new lab=new rollout=not-a-member", "hip:old rollout"),
        ] {
            assert_eq!(select(situation), selected, "{situation}");
        }
    }
}
