"""A machine with the unit from `export systemd` goes through a shutdown and a power cut."""

from __future__ import annotations

import json
import socket
import time

from guest import AMD64, HOST_LOOPBACK, Guest, new_guest
from harness import Context, expect, say, wait_until
from trial_lab import WORKER_IMAGE, Lab, worker_states
from trial_master import RETRY, SUCCESS, Master, new_master

NAME = "vm-reboot"
UNIT = f"botyard-{NAME}.service"
BUSY, IDLE, DRAINED = "busy", "idle", "drained"
BOTYARD = "BOTYARD_HOME=/srv/home /srv/botyard -C /srv/lab"
# By default, systemd kills a unit that takes over 90 s to stop. The build outlasts that limit.
SECONDS_OF_SHUTDOWN = 100


def files(context: Context) -> dict[str, str]:
    """A build ends when it can connect to the gate, a port that the check opens on this machine.
    The gate works while sshd is down, and shows that the build still has its network."""
    script = f"""\
echo @@@BUILD_STEP wait@@@
echo build=waiting
until (: </dev/tcp/{HOST_LOOPBACK}/{context.gate_port}) 2>/dev/null; do sleep 2; done
echo build=finished
"""
    return {
        f"images/{NAME}.toml": WORKER_IMAGE,
        f"profiles/{NAME}.toml": f'image = "{NAME}"\nscript = "bot.sh"\n',
        "profiles/bot.sh": script,
    }


def check(context: Context) -> None:
    with new_guest(context, AMD64) as guest:
        lab = Lab(context, guest, NAME, files(context))
        lab.add_workers([BUSY, IDLE, DRAINED])
        lab.build_here()
        lab.copy_to_guest()
        guest.install()
        with new_master(lab) as master:
            guest.boot()
            enable_unit(guest, master)
            check_shutdown(guest, master)
            check_power_cut(guest, master)


def enable_unit(guest: Guest, master: Master) -> None:
    guest.ssh(f"{BOTYARD} export systemd >/etc/systemd/system/{UNIT}")
    guest.ssh(f"systemctl enable --now {UNIT}")
    wait_until("the unit attaches every worker", master.attached, [BUSY, DRAINED, IDLE])
    guest.ssh(f"{BOTYARD} drain {DRAINED}")
    wait_until("the drained worker leaves the master", master.attached, [BUSY, IDLE])


def check_shutdown(guest: Guest, master: Master) -> None:
    start_build(master, 1)
    say("shutting down")
    # The timer lets ssh return before sshd stops.
    guest.ssh("systemd-run --on-active=2 --timer-property=AccuracySec=1 systemctl poweroff")
    wait_until("the shutdown takes the idle worker off the master", master.attached, [BUSY])
    time.sleep(SECONDS_OF_SHUTDOWN)
    expect(f"the machine is still on after {SECONDS_OF_SHUTDOWN} s", guest.is_on(), True)
    expect("the build is still running", master.results(), [None])
    finish_build(guest, master, 1)
    guest.await_power_off()
    check_boot(guest, master)


def check_power_cut(guest: Guest, master: Master) -> None:
    start_build(master, 2)
    guest.cut_power()
    expect("the master will retry the lost build", master.await_result(2), RETRY)
    wait_until("the master has no worker", master.attached, list[str]())
    check_boot(guest, master)
    finish_build(guest, master, 3)


def check_boot(guest: Guest, master: Master) -> None:
    def show(name: str) -> str:
        return guest.ssh(f"systemctl show --value --property {name} {UNIT}")

    guest.boot()
    wait_until("the workers return, except the drained worker", master.attached, [BUSY, IDLE])
    wait_until("the unit's `up` ends", lambda: show("ActiveState"), "active")
    # The unit is active even if `up` has failed.
    expect("the unit's `up` has succeeded", show("ExecMainStatus"), "0")
    expect("`up` has left the drained worker off the master", master.attached(), [BUSY, IDLE])
    states = worker_states(json.loads(guest.ssh(f"{BOTYARD} --json status")))
    expect("`status` still shows the drain", states[DRAINED], "drained")
    expect("only two containers are running", len(guest.ssh("docker ps --quiet").split()), 2)


def start_build(master: Master, build: int) -> None:
    master.force(BUSY, f"revision-{build}")
    wait_until(f"build {build} starts", lambda: "build=waiting" in master.output(build), True)


def finish_build(guest: Guest, master: Master, build: int) -> None:
    with socket.create_server(("127.0.0.1", guest.context.gate_port)):
        expect(f"build {build} passes", master.await_result(build), SUCCESS)
    expect("the script has run to its end", "build=finished" in master.output(build), True)
