//! The volumes that `restart` empties, and the user's consent to empty a shared volume.

use super::desired::{DesiredHost, WorkerSpec};
use super::host::WorkerSelection;
use super::request::Cleanable;
use crate::error::{Error, Result};
use crate::ui;

pub struct Cleaning {
    pub volumes: Vec<Cleanable>,
    /// The user has already agreed to empty a ccache that other workers use too.
    pub is_confirmed: bool,
}

impl Cleaning {
    /// Asks the user for confirmation if the command would empty a ccache that is shared with a worker
    /// outside the selection.
    pub(super) async fn confirm(
        &self,
        hosts: &[DesiredHost<'_>],
        selection: &WorkerSelection<'_>,
    ) -> Result<()> {
        if self.is_confirmed || !self.volumes.contains(&Cleanable::Ccache) {
            return Ok(());
        }
        let mut affected = Vec::new();
        for host in hosts {
            let Some(names) = selection.names_on(&host.connection) else { continue };
            let specs = host.assign(&mut host.connection.journal().await?)?.specs;
            let (chosen, others): (Vec<&WorkerSpec>, Vec<_>) =
                specs.values().partition(|spec| names.contains(spec.name));
            let emptied = Vec::from_iter(chosen.iter().map(|spec| spec.worker.ccache_volume()));
            let sharers =
                others.iter().filter(|spec| emptied.contains(&spec.worker.ccache_volume()));
            affected.extend(sharers.map(|spec| spec.name.clone()));
        }
        let fact = format!("the ccache is shared with {}", ui::list(&affected));
        if affected.is_empty() || ui::confirm(format_args!("warning: {fact}\nEmpty it for all?"))? {
            return Ok(());
        }
        Err(Error::input(fact).hint("to empty it for all of these workers, add --yes"))
    }
}
