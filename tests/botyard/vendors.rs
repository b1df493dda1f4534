//! Downloads from AMD, TheRock and NVIDIA, using test servers with the same layouts as the real ones.

use serde_json::json;

use crate::support::{
    AmdHost, CUDA, Lab, Master, ROCM, Repository, Server, Signer, sh_in, write_root,
};

/// Publishes a ROCm release with its versioned packages, and one unversioned package that botyard must
/// not install.
fn amd_release(lab: &Lab, server: &Server, signer: &Signer, directory: &str, version: &str) {
    let release = Repository::new(lab, server, &format!("rocm/apt/{directory}"));
    let add = |name: &str, depends: &str, files: &[&str]| {
        let files: Vec<_> =
            files.iter().map(|it| (format!("opt/rocm-{version}/{it}"), version)).collect();
        release
            .add(&format!("{name}{version} {version}.60000-74~24.04\nDepends: {depends}"), &files);
    };
    let runtime = format!("hip-runtime-amd{version}");
    add("hip-runtime-amd", "libc6, libnuma1, kmod", &ROCM[2..]);
    add("rocm-hip-runtime", &runtime, &[]);
    add("rocm-device-libs", "libc6", &["lib/llvm/lib/clang/19/lib/amdgcn/bitcode/ocml.bc"]);
    // As in ROCm 7.1.0, the meta-package does not depend on hip-dev.
    add("rocm-hip-runtime-dev", &runtime, &[]);
    add("hip-dev", &runtime, &ROCM[..1]);
    add("rocblas", &runtime, &["lib/librocblas.so"]);
    for name in ["rocm-core", "rocminfo", "hsa-rocr-dev", "hipify-clang"] {
        add(name, "libc6", &[&format!("bin/{name}")]);
    }
    release.add("rocminfo 1", &[("opt/rocm/unversioned", "")]);
    release.publish(signer, "noble", &["main/binary-amd64"]);
}

#[test]
fn amds_repository_gives_each_release_its_own_root() {
    let (lab, server) = (Lab::on_small(""), Server::start());
    let signer = Signer::new(&lab, &server.path("rocm/rocm.gpg.key"));
    amd_release(&lab, &server, &signer, "6.3", "6.3.0");
    amd_release(&lab, &server, &signer, "6.4.3", "6.4.3");
    let site = format!("url = '{}/rocm'", server.url);
    let key =
        format!("url = '{}/rocm/rocm.gpg.key', fingerprint = '{}'", server.url, signer.fingerprint);
    let rocm =
        |version: &str| format!("[[rocm]]\nversion = '{version}'\n{site}\nkey = {{ {key} }}\n");

    lab.extend_small(&format!("{}{}packages = ['rocblas']", rocm("6.3"), rocm("6.4.3")));
    let script =
        "cd /Externals/hip; cat */amdgcn/bitcode/ocml.bc; echo; echo */lib/lib[nr]*.so* */bin/kmod
                  test ! -e /opt/rocm/unversioned -a ! -e /usr/lib/*/libnuma.so.1";
    let said = sh_in(&lab.build("@"), script);
    assert!(said.starts_with("6.3.06.4.3\nrocm-6.3.0/lib/libnuma.so.1 "), "{said}");
    assert!(said.ends_with(" rocm-6.4.3/lib/librocblas.so */bin/kmod\n"), "{said}");

    lab.extend_small(&rocm("6.4.9")).run("lock @").exits(2).says("it has 6.3 and 6.4.3");
    // If the image gives no key, botyard accepts only AMD's own key.
    lab.extend_small(&format!("[[rocm]]\nversion = '6.4.3'\n{site}"));
    lab.run("lock @").exits(3).says("not CA8BB4727A47B4D09B4EE8969386B48A1A693C5C");
}

#[test]
fn a_therock_tarball_is_pinned_at_its_first_download() {
    let (lab, server) = (Lab::on_small(""), Server::start());
    write_root(
        &lab,
        "rock",
        &[ROCM[0], "lib/llvm/amdgcn/bitcode/ocml.bc", ROCM[2], ROCM[3]],
        &lab.name,
    );
    let name = "tarball/therock-dist-linux-gfx94X-dcgpu-7.10.0rc2.tar.gz";
    lab.sh("tar -czf rock.tgz -C rock .");
    server.put(name, std::fs::read(lab.path("rock.tgz")).unwrap());
    let rock = |version: &str| {
        format!(
            "[[rocm]]\nversion = '{version}'\ntherock = 'gfx94x-dcgpu'\nurl = '{}/tarball'\n",
            server.url
        )
    };
    lab.extend_small(&rock("7.10.0a20251101")).run("lock @").exits(2).says("it has 7.10.0rc2");
    lab.extend_small(&format!("{}sha256 = '{}'", rock("7.10.0rc2"), "0".repeat(64)));
    lab.run("lock @").exits(3).says("the hash does not match");

    lab.extend_small(&rock("7.10.0RC2")).run("lock @").ok();
    server.put(name, "replaced since");
    let said = sh_in(&lab.build("@"), "cat /Externals/hip/rocm-7.10.0/amdgcn/bitcode/ocml.bc");
    assert_eq!(said, lab.name);
}

#[test]
fn a_release_after_the_repositorys_last_is_a_tarball_for_the_hosts_gpu_family() {
    let (lab, server) =
        (Lab::with_workers(1, "gpu = { vendor = 'amd', probe = false }"), Server::start());
    AmdHost::new(&lab, 1);
    write_root(&lab, "rock", &ROCM, "");
    lab.sh("tar -czf rock.tgz -C rock .");
    let tarball = std::fs::read(lab.path("rock.tgz")).unwrap();
    server.put("tarball/therock-dist-linux-gfx90a-10.1.0.tar.gz", tarball);
    let site = format!("{}/tarball", server.url);

    let typed = format!("extends = 'agent'\n[[rocm]] # ours\nversion = '10.1.0'\nurl = '{site}'\n");
    lab.write("images/@.lock", lab.read("images/agent.lock")).write("images/@.toml", &typed);
    lab.run("lock @ --host-root host").ok().says("Wrote `therock = \"gfx90a\"`");
    assert_eq!(lab.read("images/@.toml"), format!("{typed}therock = \"gfx90a\"\n"));
    lab.write("images/@.toml", typed).run("lock @ --check").ok();

    lab.write("images/@.toml", "extends = 'agent'\n[[rocm]]\nversion = '7.2.4'\npath = 'rock'\n");
    lab.edit("profiles/@.toml", "agent", &lab.name).write("gate.sh", "echo @@@BUILD_STEP gate@@@");
    let _master = Master::start(&lab);
    lab.run("up --host-root host").ok();
    let upgrade = "upgrade @ --host-root host --gate gate.sh --healthy-for 1s";
    lab.run(&format!("{upgrade} --rocm 10.1.0 --from {site}")).ok();
    assert!(lab.read("images/@.toml").ends_with("therock = \"gfx90a\"\n"));
}

/// Publishes a CUDA release. Each component holds its listed files, a licence, and `has/COMPONENT`.
fn nvidia_release(lab: &Lab, server: &Server, version: &str, components: &[(&str, &[&str])]) {
    let mut manifest = json!({"release_date": "2026-01-01", "release_label": version});
    for (name, files) in components {
        let top = format!("{name}-linux-x86_64-{version}-archive");
        write_root(lab, &top, &[files, &["LICENSE", &format!("has/{name}")][..]].concat(), version);
        let said = lab.sh(&format!("tar -cJf part {top}; sha256sum part"));
        let (path, bytes) =
            (format!("{name}/linux-x86_64/{top}.tar.xz"), std::fs::read(lab.path("part")).unwrap());
        let archive =
            json!({"relative_path": path, "sha256": said[..64], "size": bytes.len().to_string()});
        manifest[name] = json!({"name": name, "version": "1", "linux-x86_64": archive});
        server.put(&format!("redist/{path}"), bytes);
    }
    server.put(&format!("redist/redistrib_{version}.json"), manifest.to_string());
}

#[test]
fn nvidias_manifests_give_the_components_of_each_major_version() {
    let (lab, server) = (Lab::on_small(""), Server::start());
    let shared: [(&str, &[&str]); 4] = [
        ("cuda_cudart", &[CUDA[2], CUDA[4], "lib/stubs/libcuda.so"]),
        ("libcurand", &[CUDA[3]]),
        ("libcublas", &[]),
        ("nvidia_driver", &["lib/libcuda.so.1"]),
    ];
    let whole: [(&str, &[&str]); 2] =
        [("cuda_nvcc", &[CUDA[0], CUDA[1], CUDA[5]]), ("cuda_cccl", &[])];
    let split: [(&str, &[&str]); 4] =
        [("cuda_nvcc", &CUDA[..2]), ("libnvvm", &CUDA[5..]), ("cuda_crt", &[]), ("cccl", &[])];
    for (version, own) in [("11.8.0", &whole[..]), ("12.8.1", &whole), ("13.3.0", &split)] {
        nvidia_release(&lab, &server, version, &[&shared, own].concat());
    }
    let cuda =
        |version: &str| format!("[[cuda]]\nversion = '{version}'\nurl = '{}/redist'\n", server.url);

    lab.extend_small(&cuda("12.9")).run("lock @").exits(2).says("it has 11.8.0, 12.8.1 and 13.3.0");
    lab.extend_small(
        &[cuda("11.8"), cuda("13.3"), cuda("12.8.1"), "packages = ['libcublas']".into()].concat(),
    );
    lab.run("lock @").ok().says("no tests without g++");
    assert_eq!(server.times_asked(".tar.xz"), 0);
    let script = "for root in /Externals/cuda/*; do echo $(cat $root/lib64/libcudart.so) $(ls $root/has); done";
    let wanted = "11.8.0 cuda_cccl cuda_cudart cuda_nvcc libcurand\n\
                  12.8.1 cuda_cccl cuda_cudart cuda_nvcc libcublas libcurand\n\
                  13.3.0 cccl cuda_crt cuda_cudart cuda_nvcc libcurand libnvvm\n";
    assert_eq!(sh_in(&lab.build("@"), script), wanted);
}
