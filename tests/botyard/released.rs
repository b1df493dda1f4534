//! Locks that an earlier release wrote.

use serde_json::json;

use crate::support::{CUDA, Lab, ROCM, sh_in, write_root};

const IMAGE: &str = "
rocm = [{ version = '6.4.3', path = 'rocm' }]
cuda = [{ version = '12.8', path = 'cuda', link = '/opt/cuda' }]
file = [{ path = 'cuda', to = '/data' }]";

/// Returns a lab with a locked image. Its ROCm root has libdrm's table of GPU names, as a root made from
/// packages does.
fn with_sdks() -> Lab {
    let lab = Lab::on_small(IMAGE);
    write_root(&lab, "rocm", &[&ROCM[..], &["share/libdrm/amdgpu.ids"]].concat(), "rocm");
    write_root(&lab, "cuda", &CUDA, "cuda");
    lab.run("lock @").ok();
    lab
}

/// The expected digests come from the released botyard. The other layers are not compared, because they
/// change whenever the mirror is updated.
#[test]
fn a_lock_of_version_1_builds_the_released_layers() {
    let lab = with_sdks();
    let lock = lab.lock_as_version_1("@");
    let built = lab.write("images/@.lock", &lock).run("build @ --json").ok().json();
    let released = [
        "sha256:c5f1c2597ff0c8a09bddc8138ec8dece1614d79524ddfb65c3a7942d3266dd0e",
        "sha256:5fe88ec64b1e6ac0949819581a9b25d2bf1cf6ec155e3f5d31716075722becc3",
        "sha256:9559d61ace94018317ef1c30cb6ec2a03de7ea047d29ce7a8bc5e82351203282",
    ];
    assert_eq!(json!(built["diff_ids"].as_array().unwrap()[1..4]), json!(released));
    assert_eq!(lab.read("images/@.lock"), lock);
}

#[test]
fn a_new_lock_gives_libdrm_its_table_and_the_suite_a_directory_to_write_to() {
    let script = "cat /usr/share/libdrm/amdgpu.ids /opt/amdgpu/share/libdrm/amdgpu.ids
                  touch /Externals/hip/managed/download";
    assert_eq!(sh_in(&with_sdks().build("@"), script), "rocmrocm");
}

#[test]
fn a_lock_of_a_shipped_image_stays_good_after_the_image_has_changed() {
    let lab = Lab::new();
    lab.write("images/llvm.toml", include_str!("../../images/released/0.1.0/llvm.toml"));
    lab.write("images/@.toml", "extends = 'llvm'\nenv.MINE = 1").run("lock @").ok();
    let lock = lab.read("images/@.lock");
    lab.sh("rm images/llvm.toml");

    lab.run("run quick --image @ --locked --dry-run").ok();
    lab.run("lock @ --check").ok().says("an earlier botyard shipped");
    lab.edit("images/@.toml", "= 1", "= 2").run("build @ --locked").exits(2).says("is stale");
    assert_eq!(lab.read("images/@.lock"), lock);
}

#[test]
fn an_input_that_a_layer_would_garble_is_refused() {
    let lab = Lab::on_small("file = [{ path = 'in.tar', to = '/data', unpack = true }]");
    lab.sh("truncate -s 1M hole; echo end >>hole; tar --sparse --format=pax -cf in.tar hole");
    lab.run("build @").exits(2).says("sparse file");
    let hole = lab.sh("tar --sparse --format=gnu -cf in.tar hole; sha256sum <hole");
    assert_eq!(sh_in(&lab.build("@"), "sha256sum </data/hole"), hole);
    lab.sh("touch .wh.hole; tar -cf in.tar .wh.hole");
    lab.run("build @").exits(2).says("`.wh.hole` cannot be in an image");
}
