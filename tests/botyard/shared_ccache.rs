//! Workers of one host that share a ccache, with the real ccache and gcc.

use crate::support::{AmdHost, Lab, Master, docker};

/// Compiles a commit of six files, and compares each object with one that is made without ccache. A
/// commit changes a header's content and keeps its size and date. The compiler is slow, so that
/// concurrent builds overlap, and it counts its own runs.
const BUILD: &str = r##"set -e
export CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
mkdir -p /work/tree; cd /work/tree
printf '#!/bin/sh\ncase "$*" in *" -c "*) echo compiled >&3; sleep 1;; esac\nexec gcc "$@"\n' >cc
chmod +x cc
echo "#define COMMIT \"${BUILDBOT_REVISION:-none}\"" >commit.h; : >same.h
touch -d @978307200 *.h
for n in 1 2 3 4 5 6; do
  if ((n < 3)); then header=commit; else header=same; fi
  printf '#include "%s.h"\n#ifdef COMMIT\nchar c[] = COMMIT;\n#endif\nint f%s(void) { return 0; }\n' $header $n >$n.c
  ccache ./cc -g -c $n.c -o $n.o 3>&1
  gcc -g -c $n.c -o plain.o
  cmp $n.o plain.o
done
mkdir -p links; ln -sf "$(command -v ccache)" links/gcc; PATH=$PWD/links:$PATH gcc -c 1.c"##;

fn lab_with_gcc(workers: usize, profile: &str) -> Lab {
    let lab = Lab::with_workers(workers, profile);
    lab.and_llvm().edit("profiles/@.toml", "agent", "llvm").write("profiles/bot.sh", BUILD);
    lab
}

#[test]
fn workers_compile_a_file_once_and_get_the_objects_of_their_own_commit() {
    let lab = lab_with_gcc(3, "");
    let master = Master::start(&lab);
    lab.run("up").ok();
    let compilations = |commits: [&str; 3]| -> usize {
        let requests = [0, 1, 2].map(|index| master.request(&lab.worker(index), commits[index]));
        requests
            .map(|it| master.passes(it).lines().filter(|line| *line == "compiled").count())
            .iter()
            .sum()
    };
    assert_eq!(compilations(["aaaa"; 3]), 6);
    assert_eq!(compilations(["bbbb", "cccc", "aaaa"]), 4);
}

#[test]
fn a_run_of_a_script_on_several_gpus_compiles_a_file_once() {
    let lab = lab_with_gcc(0, "gpu = { vendor = 'amd', probe = 'true' }");
    std::fs::remove_file(lab.path("lab.toml")).unwrap();
    AmdHost::new(&lab, 3);
    let report = lab.run("run @ --host-root host --json").ok().json();
    let logs = report["workers"].as_array().unwrap().iter().map(Lab::log);
    assert_eq!(String::from_iter(logs).matches("compiled").count(), 6);
}

#[test]
fn a_group_that_opts_out_or_has_another_user_has_its_own_cache() {
    let lab = Lab::with_workers(4, "");
    let file = lab.read("lab.toml");
    let group = |(index, keys)| {
        let (profile, name) = (&lab.name, lab.worker(index));
        format!(
            "[[workers]]\nprofile = '{profile}'\nnames = ['{name}']\npassword-file = 'secrets/{{name}}'\n{keys}\n"
        )
    };
    let groups = ["", "ccache = '30GiB'", "share-ccache = false", "uid = 4321"]
        .into_iter()
        .enumerate()
        .map(group);
    lab.write(
        "lab.toml",
        file[..file.find("[[workers]]").unwrap()].to_owned() + &String::from_iter(groups),
    );
    let _master = Master::start(&lab);
    lab.run("up").ok();
    let sh = |index, script| {
        docker(&format!("exec {} sh -c '{script}'", lab.container(index))).ok().stdout
    };
    let marks = || [0, 1, 2, 3].map(|index| sh(index, "cat /ccache/mark; echo $CCACHE_MAXSIZE"));
    for index in 0..4 {
        sh(index, "printf x >>/ccache/mark");
    }
    let before = ["xx31457280Ki\n", "xx31457280Ki\n", "x20971520Ki\n", "x20971520Ki\n"];
    assert_eq!(marks(), before);

    let containers = lab.containers();
    lab.run("restart @-0 --clean ccache").exits(2).says(&lab.worker(1)).says("--yes");
    assert_eq!((marks(), lab.containers()), (before.map(String::from), containers));
    lab.run("restart @-2 --clean ccache").ok();
    lab.run("restart @-0 --clean ccache --yes").ok();
    assert_eq!(marks(), ["31457280Ki\n", "31457280Ki\n", "20971520Ki\n", before[3]]);

    lab.run("down --volumes").ok();
    assert_eq!(
        docker(&format!("volume ls --quiet --filter label=botyard.lab={}", lab.name)).ok().stdout,
        ""
    );
}
