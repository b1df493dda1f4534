"""ThreadSanitizer works in a worker on a host with `vm.mmap_rnd_bits = 32`.

With that much randomness, the kernel maps a program outside the ranges that ThreadSanitizer
supports. ThreadSanitizer then turns ASLR off with `personality`, and executes the program again.
Docker's default seccomp filter refuses that call.
"""

from __future__ import annotations

from pathlib import Path

from guest import AMD64, SSH_NAME, Guest, new_guest
from harness import Context, expect, require, run, wait_until
from trial_lab import WORKER_IMAGE, Lab, values
from trial_master import SUCCESS, new_master

NAME = "vm-sanitizer"
WORKER = "tsan-0"
HOST = f"ssh://{SSH_NAME}"
COMPILER = "clang-19"
# The addresses are random, so an occasional start works with ASLR on.
STARTS = 10

PROGRAM = r"""
#include <pthread.h>
#include <stdio.h>
#include <sys/personality.h>

int shared;

static void *race(void *unused) {
  shared++;
  return unused;
}

int main(void) {
  pthread_t threads[2];
  printf("aslr=%s\n", personality(0xffffffff) & ADDR_NO_RANDOMIZE ? "off" : "on");
  fflush(stdout);
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, race, NULL);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
"""

FILES = {
    "race.c": PROGRAM,
    f"images/{NAME}.toml": f'{WORKER_IMAGE}[[file]]\npath = "race"\nto = "/usr/local/bin/race"\n',
    f"profiles/{NAME}.toml": f'image = "{NAME}"\nscript = "bot.sh"\n',
    "profiles/bot.sh": f"""\
echo @@@BUILD_STEP race@@@
for _ in {{1..{STARTS}}}; do
  TSAN_OPTIONS=symbolize=0 race 2>/tmp/report
  status=$?
  if [[ $status == 66 ]] && grep -q 'ThreadSanitizer: data race' /tmp/report; then
    echo race=reported
  else
    echo "race=status $status: $(head -n 1 /tmp/report)"
  fi
done
""",
}


def check(context: Context) -> None:
    require({COMPILER: "clang-19 libclang-rt-19-dev"})
    with new_guest(context, AMD64) as guest:
        lab = new_lab(context, guest)
        guest.install()
        guest.boot()
        guest.ssh("sysctl vm.mmap_rnd_bits=32")
        expect("vm.mmap_rnd_bits is 32", guest.ssh("sysctl -n vm.mmap_rnd_bits"), "32")
        check_run(lab)
        check_worker(lab)


def new_lab(context: Context, guest: Guest) -> Lab:
    lab = Lab(context, guest, NAME, FILES)
    lab.add_workers([WORKER], f'host = "{HOST}"\n')
    program = lab.directory / "race"
    run([COMPILER, "-fsanitize=thread", "-o", program, program.with_suffix(".c")])
    lab.build_here()
    return lab


def check_run(lab: Lab) -> None:
    [worker] = lab.json("run", NAME, "--locked", "--host", HOST)["workers"]
    check_output("`run`", Path(worker["log"]).read_text())


def check_worker(lab: Lab) -> None:
    with new_master(lab) as master:
        lab.botyard("up", "--locked")
        wait_until("the master has the worker", master.attached, [WORKER])
        master.force(WORKER, "any")
        expect("the master's build passes", master.await_result(1), SUCCESS)
        check_output("the master's step", master.output(1))


def check_output(way_in: str, output: str) -> None:
    claim = f"{way_in}: ThreadSanitizer reports the race in each of {STARTS} starts"
    expect(claim, values(output, "race"), ["reported"] * STARTS)
    expect(f"{way_in}: ThreadSanitizer has turned ASLR off", "off" in values(output, "aslr"), True)
