//! A lab whose simulated GPUs can break, hang and count errors.

use serde_json::Value;

use super::{AmdHost, Lab, Master, docker, unique_name, wait_until};

/// A GPU is broken while the test keeps a file for it in `host/sys`, or while the container has the
/// file `/tmp/upset`. A process called `hog` holds the GPU's memory.
const KERNEL: &str = "state=/host/sys/faults/$BOTYARD_GPU
[[ ! -e $state.hung ]] || exec sleep infinity
[[ ! -e $state.broken && ! -e /tmp/upset ]] && ! grep -qx hog /proc/[0-9]*/comm ||
  { echo 'no ROCm-capable device' >&2; exit 1; }";

/// The revision says what a build does. As on LLVM's master, only a marker reports a failure.
const SCRIPT: &str = r#"case $BUILDBOT_REVISION in
  held*) if mkdir "/botyard/shared/builds/$BUILDBOT_REVISION"; then
      touch /tmp/held
      until rm /tmp/released 2>/dev/null; do sleep 0.1; done
    fi ;;
  miscompiled) echo 'Memory access fault by GPU node-1'; echo 'No space left on device'; exit 134 ;;
  leaky) cp /bin/sleep /tmp/hog; setsid /tmp/hog infinity </dev/kfd &>/dev/null & sleep 0.5
    echo @@@STEP_FAILURE@@@; sleep 2; exit ;;
  daemon) cp /bin/sleep /tmp/daemon; setsid /tmp/daemon infinity &>/dev/null & exit ;;
  poison) touch /tmp/upset ;;
  huge) cat /dev/zero >/work/huge; rm /work/huge; exit 1 ;;
esac
state=/host/sys/faults/$BOTYARD_GPU
[[ ! -e $state.broken && ! -e $state.killed && ! -e /tmp/upset ]] &&
  head -c 1M /dev/zero >/work/output || echo @@@STEP_FAILURE@@@
"#;

pub struct FaultyLab {
    pub lab: Lab,
    pub host: AmdHost,
}

impl FaultyLab {
    pub const TREE: &str = "--host-root host";

    pub fn new(gpus: u32) -> Self {
        let lab = Lab::with_workers(
            gpus as usize,
            &format!("[gpu]\nvendor = 'amd'\nprobe = '''{KERNEL}'''"),
        );
        lab.write("profiles/bot.sh", SCRIPT).write("host/sys/faults/none", "");
        let faulty = Self { host: AmdHost::new(&lab, gpus), lab };
        (0..gpus).for_each(|index| faulty.count_errors(index, 0));
        faulty
    }

    /// Starts a master with `more` appended to its `master.cfg`, and then the workers.
    pub fn up(&self, more: &str) -> Master {
        let master = Master::start_with(&self.lab, more);
        self.lab.run("up --host-root host").ok();
        master
    }

    /// Puts a worker's work volume on a file system of 32 MiB. Call this before `up`.
    pub fn give_small_disk(&self, index: usize) {
        let (lab, worker) = (&self.lab.name, self.lab.worker(index));
        docker(&format!(
            "volume create --label botyard.kind=work --label botyard.lab={lab} --opt type=tmpfs \
             --opt device=tmpfs --opt o=size=32m,uid=1000,mode=755 botyard-work-worker-{lab}.{worker}"
        ))
        .ok();
    }

    /// `how` is `broken`, `hung`, or `killed` for a GPU that fails a build and passes the probe.
    pub fn harm(&self, index: u32, how: &str) {
        self.lab.write(&format!("host/sys/faults/{}.{how}", self.host.id(index)), "");
    }

    pub fn count_errors(&self, index: u32, uncorrected: u32) {
        self.host.write_pci_file(
            &self.lab,
            index,
            "ras/umc_err_count",
            format!("ue: {uncorrected}\nce: 3\n"),
        );
    }

    /// Repairs every GPU, and waits until all workers are attached.
    pub fn repair(&self) {
        self.lab.sh("rm -f host/sys/faults/*.*");
        wait_until("all workers have returned", || {
            self.lab.states(Self::TREE).iter().all(|it| it == "attached")
        });
    }

    /// Waits until the worker is quarantined, and returns the worker's status.
    pub fn quarantined(&self, index: usize) -> Value {
        let mut status = Value::Null;
        wait_until("the worker is quarantined", || {
            status = self.lab.status(Self::TREE).remove(index);
            status["state"] == "quarantined"
        });
        status
    }

    /// Starts a build on any worker, and returns the request's number and the worker's index. Only the
    /// first attempt waits for `Lab::release`.
    pub fn hold(&self, master: &Master) -> (u64, usize) {
        let request = master.request("", &format!("held-{}", unique_name()));
        let (count, mut holder) = (self.lab.containers().len(), None);
        wait_until("the build has begun", || {
            let has_begun = |index: &usize| {
                docker(&format!("exec {} rm /tmp/held", self.lab.container(*index))).status
                    == Some(0)
            };
            holder = (0..count).find(has_begun);
            holder.is_some()
        });
        (request, holder.unwrap())
    }
}
