"""An arm64 host with a real Arm kernel, reached by SSH, runs an armhf worker."""

from __future__ import annotations

from pathlib import Path

from guest import ARM64, SSH_NAME, Guest, new_guest
from harness import Context, expect, say, wait_until
from trial_lab import WORKER_IMAGE, Lab, values, worker_states
from trial_master import SUCCESS, new_master

NAME = "vm-armhf"
WORKER = "arm-0"
HOST = f"ssh://{SSH_NAME}"
# Only a worker with a GPU runs a probe command, so the guest has a simulated GPU.
HOST_ROOT = ("--host-root", "/srv/gpu")
# An arm64 kernel says armv8l under the linux32 personality, and aarch64 without the personality.
# qemu-user says armv7l.
MACHINE = "armv8l"

FILES = {
    f"images/{NAME}.toml": f'{WORKER_IMAGE}arch = "armhf"\n',
    f"profiles/{NAME}.toml": f"""\
image = "{NAME}"
script = "bot.sh"

[gpu]
vendor = "amd"
probe = "echo probe=$(uname -m) >>/tmp/probes"
""",
    "profiles/bot.sh": """\
echo @@@BUILD_STEP machine@@@
echo "script=$(uname -m)"
cat /tmp/probes
""",
}


def check(context: Context) -> None:
    with new_guest(context, ARM64) as guest:
        lab = Lab(context, guest, NAME, FILES)
        lab.add_workers([WORKER], f'host = "{HOST}"\n')
        emulated = lab.build_here()
        # With an empty store, the Arm host must build every layer itself.
        lab.home = context.scratch / "home"
        guest.install()
        guest.boot()
        add_gpu(guest)
        expect("the host is aarch64", guest.ssh("uname -m"), "aarch64")
        expect("the host has no qemu-user", guest.ssh("find /usr -name 'qemu-arm*'"), "")
        check_digest(lab, emulated["config_digest"], emulated["diff_ids"])
        check_run(lab)
        check_worker(lab)


def add_gpu(guest: Guest) -> None:
    nodes = "sys/class/kfd/kfd/topology/nodes"
    guest.ssh(f"""set -e
        mkdir -p /srv/gpu && cd /srv/gpu && mkdir -p dev/dri {nodes}/0 {nodes}/1
        mknod -m 666 dev/kfd c 1 5
        mknod -m 666 dev/dri/renderD128 c 1 5
        printf '%s\\n' 'cpu_cores_count 1' 'simd_count 0' >{nodes}/0/properties
        printf '%s\\n' 'simd_count 416' 'gfx_target_version 90010' 'domain 0' \\
            'location_id 8960' 'drm_render_minor 128' >{nodes}/1/properties""")


def check_digest(lab: Lab, config_digest: str, diff_ids: list[str]) -> None:
    say("building the image on the Arm host")
    native = lab.json("build", NAME, "--locked", "--host", HOST)
    expect("both hosts build the same layers", native["diff_ids"], diff_ids)
    expect(f"both hosts build the image {config_digest}", native["config_digest"], config_digest)


def check_run(lab: Lab) -> None:
    options = (NAME, "--locked", "--host", HOST, *HOST_ROOT)
    [worker] = lab.json("run", *options)["workers"]
    log = Path(worker["log"]).read_text()
    expect(f"`run`: the script sees {MACHINE}", values(log, "script"), [MACHINE])
    expect(f"`run`: the probe sees {MACHINE}", values(log, "probe"), [MACHINE])
    machine = lab.botyard("shell", *options, "--", "uname", "-m")
    expect(f"`shell PROFILE` sees {MACHINE}", machine, MACHINE)


def check_worker(lab: Lab) -> None:
    def shell(*command: str) -> str:
        return lab.botyard("shell", WORKER, *HOST_ROOT, "--", *command)

    def probes() -> list[str]:
        return values(shell("cat", "/tmp/probes"), "probe")

    with new_master(lab, *HOST_ROOT) as master:
        status = lab.json("up", "--locked", *HOST_ROOT)
        expect("`up` reports an attached worker", worker_states(status), {WORKER: "attached"})
        wait_until("the master has the worker", master.attached, [WORKER])
        expect(f"`shell WORKER` sees {MACHINE}", shell("uname", "-m"), MACHINE)

        master.force(WORKER, "any")
        expect("the master's build passes", master.await_result(1), SUCCESS)
        machines = values(master.output(1), "script")
        expect(f"the master's step sees {MACHINE}", machines, [MACHINE])

        before = len(probes())
        wait_until("the idle worker checks its health", lambda: len(probes()) > before, True)
        expect(f"the first probe and each health check see {MACHINE}", set(probes()), {MACHINE})

        lab.botyard("down", *HOST_ROOT)
        wait_until("`down` takes the worker off the master", master.attached, list[str]())
