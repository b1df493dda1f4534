//! ROCm and CUDA roots from Debian's real packages, and from this machine.

use serde_json::Value;

use crate::reproducible::{build_twice, with_dice};
use crate::support::{CUDA, Lab, ROCM, Server, docker, sh_in, write_root};

const KERNEL: &str = "__global__ void add(float *x) { x[threadIdx.x] += 1; }
                      int main(int n, char **) { if (n > 1) add<<<1, 1>>>(nullptr); }";

#[test]
fn slow_hip_debian_is_reproducible() {
    build_twice(&Lab::new(), "extends = 'hip-debian'");
}

#[test]
fn each_program_in_hip_debian_loads_its_own_runtime() {
    let tag = Lab::hip_debian().build("hip-debian");
    for version in ["5.7.1", "6.4.3"] {
        let root = format!("/Externals/hip/rocm-{version}");
        let loaded = sh_in(
            &tag,
            &format!(
                "printf '#include <hip/hip_runtime.h>\\n%s' '{KERNEL}' >add.hip
                 clang++ --rocm-path={root} --offload-arch=gfx90a -mcode-object-version=5 \
                     -D__AMDGCN_WAVEFRONT_SIZE=64 -c add.hip
                 clang++ --rocm-path={root} --hip-link -rtlib=compiler-rt -unwindlib=libgcc \
                     -frtlib-add-rpath add.o -o add
                 ./add; test -z \"$LD_LIBRARY_PATH\"; ldd add {root}/lib/libamd_comgr.so"
            ),
        );
        assert!(!loaded.contains("not found"), "{loaded}");
        // comgr is not checked here, because ROCm 6 loads comgr only after finding a GPU.
        for library in ["libamdhip64", "libhsa-runtime64"] {
            assert!(loaded.contains(&format!("=> {root}/lib/{library}.so")), "{loaded}");
        }
    }
}

#[test]
fn cuda_debian_compiles_and_links_and_has_no_driver() {
    let (lab, root) = (Lab::cuda_debian(), "/Externals/cuda/cuda-12.4");
    let script = format!(
        "echo '{KERNEL}' >add.cu
         clang++ --cuda-path={root} --offload-arch=sm_90 add.cu -L{root}/lib64 -lcudart \
             -Wl,-rpath,{root}/lib64 -o add
         ./add; ls /Externals/cuda; test -x /Externals/cuda/gcc-14/bin/gcc -a ! -e /usr/local/cuda
         find /Externals /usr -name 'libcuda.so*' ! -path '*/stubs/*'"
    );
    assert_eq!(sh_in(&lab.build("cuda-debian"), &script), "cuda-12.4\ngcc-14\n");
}

#[test]
fn a_version_that_debian_lacks_gives_the_one_that_it_has() {
    let lab = Lab::on_small("[[rocm]]\nversion = '6.4.9'\ndebian = 'trixie'");
    lab.run("lock @").exits(2).says("no ROCm 6.4.9").says(".toml:3:").says("it has 5.7.1");
}

#[test]
fn roots_stand_side_by_side_under_names_that_give_their_version() {
    let lab = Lab::on_small(
        "default-rocm = '7.14.0'
         rocm = [{ version = '6.4', path = 'old' }, { version = '7.14.0a20260610', path = 'new.tgz' }]
         cuda = [{ version = '12.8.1', path = 'cuda', link = '/opt/cuda' }]",
    );
    write_root(&lab, "old", &ROCM, "old ");
    write_root(&lab, "opt/rocm-7.14", &ROCM, "new ");
    write_root(&lab, "cuda", &[&CUDA[..], &["compat/libcuda.so.1"]].concat(), "cuda\n");
    lab.sh("tar -czf new.tgz opt");
    let script =
        "cat /opt/rocm/share/hip/version /buildbot/Externals/hip/rocm-6.4.0/share/hip/version
                  cat /opt/cuda/lib64/libcudart.so; echo /Externals/*/*; touch /buildbot/build
                  test ! -e /usr/local/cuda -a ! -e /opt/cuda/compat/libcuda.so.1";
    let roots = "/Externals/cuda/cuda-12.8 /Externals/hip/managed /Externals/hip/rocm-6.4.0 \
                 /Externals/hip/rocm-7.14.0";
    assert_eq!(sh_in(&lab.build("@"), script), format!("new old cuda\n{roots}\n"));
}

#[test]
fn a_root_that_clang_could_not_use_fails_and_names_the_file() {
    let lab = Lab::on_small("");
    for (kind, files) in [("rocm", &ROCM[..]), ("cuda", &CUDA)] {
        lab.extend_small(&format!("{kind} = [{{ version = '1.0', path = '{kind}' }}]"));
        for file in files {
            write_root(&lab, kind, files, "");
            lab.sh(&format!("rm {kind}/{file}"));
            lab.run("build @").exits(2).says(file.rsplit('/').next().unwrap());
        }
    }
}

#[test]
fn adding_a_version_keeps_the_layers_below_and_does_not_run_dpkg_again() {
    let (lab, server) = (Lab::new(), Server::start());
    let mut image = with_dice(&lab, &server);
    let mut layers_with = |version: &str| {
        write_root(&lab, version, &ROCM, version);
        image += &format!("[[rocm]]\nversion = '{version}'\npath = '{version}'\n");
        let built = lab.write("images/@.toml", &image).run("build @ --json").ok().json();
        serde_json::from_value::<Vec<Value>>(built["diff_ids"].clone()).unwrap()
    };
    let one = layers_with("6.4.3");
    drop(server);
    let two = layers_with("7.1.1");
    assert_eq!((&two[..2], two.len()), (&one[..2], one.len() + 1));
}

#[test]
fn the_store_stands_in_for_a_local_root_that_has_gone() {
    let lab = Lab::on_small("rocm = [{ version = '6.4.3', path = 'rocm' }]");
    write_root(&lab, "rocm", &ROCM, &lab.name);
    let tag = lab.build("@");
    docker(&format!("rmi {tag}")).ok();
    lab.sh("rm -r rocm");
    lab.run("build @ --locked").ok().says("taking the lock's copy from the store").says(&tag);
}

#[test]
fn a_file_of_the_same_size_replaces_one_in_a_root_whose_layer_keeps_its_bytes() {
    let lab = Lab::on_small(
        "rocm = [{ version = '6.4.3', path = 'rocm' }]
         file = [{ path = 'patch', to = '/opt/rocm/share/hip/version' }]",
    );
    write_root(lab.write("patch", "new"), "rocm", &ROCM, "old");
    let built = lab.run("build @ --json").ok().json();
    assert_eq!(sh_in(built["tag"].as_str().unwrap(), "cat /opt/rocm/share/hip/version"), "new");
    // Locks of version 1 promise these bytes.
    assert_eq!(
        built["diff_ids"][1],
        "sha256:7e582827a24f84dde21a2363802fc7159126f6c9c1a572c485819147038e69c9"
    );
}
