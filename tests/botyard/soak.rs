//! `run --soak`, and the error counters that `gpus`, `doctor` and a worker's agent read.

use serde_json::{Value, json};

use crate::support::{AmdHost, FaultyLab, Lab, Outcome, wait_until};

/// The GPU on render node 129 fails its second round, and the GPU on node 130 reports slow tests.
const SCRIPT: &str = r#"echo >>/work/rounds
round=$(wc -l </work/rounds) code=PASS seconds=2
[[ -e /dev/dri/renderD130 ]] && seconds=5
[[ -e /dev/dri/renderD129 && $round == 2 ]] && code=FAIL
echo @@@BUILD_STEP test@@@
echo "{\"tests\": [{\"name\": \"gpu :: saxpy\", \"code\": \"$code\", \"elapsed\": $seconds}]}" >$BOTYARD_RESULTS/test.json
"#;

#[test]
fn a_soak_names_the_flaky_gpu_the_slow_gpu_and_the_gpu_whose_counters_rose() {
    let lab = Lab::scripted(SCRIPT, "gpu.vendor = 'amd'");
    let host = AmdHost::new(&lab, 4);
    host.write_pci_file(&lab, 3, "ras/umc_err_count", "ue: 0\nce: 2\n");
    let soak = lab.start("run @ --soak 1h --host-root host --json");
    let records = format!("{}/home/records/{}", env!("CARGO_TARGET_TMPDIR"), lab.name);
    wait_until("every GPU has begun its third round", || {
        let folders = lab.sh(&format!("ls '{records}'/* 2>/dev/null || true"));
        let is_past_two = |name: &&str| !name.ends_with("-1") && !name.ends_with("-2");
        folders.lines().filter(is_past_two).count() >= 4
    });
    host.write_pci_file(&lab, 3, "ras/umc_err_count", "ue: 0\nce: 9\n");
    lab.sh(&format!("kill -INT {}", soak.id()));

    let report = Outcome::from(soak.wait_with_output().unwrap()).exits(1).json();
    let column = |key: &str| {
        Value::from_iter(report["soak"].as_array().unwrap().iter().map(|it| it[key].clone()))
    };
    let slow = json!({"symptom": "slow", "seconds": 5.0, "peers_seconds": 2.0});
    assert_eq!(
        column("symptoms"),
        json!([[], [{"symptom": "flaky"}], [slow], [{"symptom": "errors"}]])
    );
    assert_eq!(column("risen")[3], json!({"corrected": 7}));
    assert_eq!(Lab::record(&json!({"record": column("failed")[1][0]}))["tests"][0]["code"], "FAIL");

    let (sound, slow) = (host.id(0), host.id(2));
    lab.run(&format!("run @ --soak 1s --host-root host --gpu {sound}"))
        .ok()
        .says("1 worker passed the soak");
    lab.run("run @ --soak 1s --host-root host").exits(1).says(&format!("{slow} gfx90a is slow"));
    lab.run("records @").ok().says("(soak)");
    lab.run("run hip --soak 1s --host-root host").exits(2).says("add --smoke");
}

#[test]
fn gpus_doctor_and_the_agent_read_the_same_counters_from_the_kernels_files() {
    let faulty = FaultyLab::new(2);
    let FaultyLab { lab, host } = &faulty;
    for (name, text) in [
        ("ras/umc_err_count", "ue: 1\nce: 20\nde: 300\n"),
        ("ras/gfx_err_count", "ue: 1\nce: 0\n"),
        ("ras/features", "feature mask: 0x7fff\n"),
        ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n0x0001f2a4 : 0x00001000 : P\n"),
        ("aer_dev_correctable", "RxErr 2\nBadTLP 3\nTOTAL_ERR_COR 4\n"),
        ("aer_dev_nonfatal", "Undefined 0\nUnsupReq 5\nTOTAL_ERR_NONFATAL 5\n"),
        ("aer_dev_fatal", "Undefined 0\nDLP 0\nTOTAL_ERR_FATAL 0\n"),
        ("pcie_replay_count", "6\n"),
    ] {
        host.write_pci_file(lab, 0, name, text);
    }
    host.write_pci_file(lab, 1, "ras/aca_umc", "Query currently inaccessible\n");
    // A virtual function's vendor and device ids are all ones.
    host.write_pci_file(lab, 1, "config", b"\xff\xff\xff\xff\x04\x00\x10\x00");
    let counts = json!({
        "uncorrected": 2, "corrected": 20, "bad_pages": 2,
        "pcie_corrected": 4, "pcie_nonfatal": 5, "pcie_fatal": 0, "pcie_replays": 6,
    });

    let _master = faulty.up("");
    let gpus = lab.run("gpus --json --host-root host").ok().json()["gpus"].take();
    for found in [gpus, lab.status(FaultyLab::TREE).into()] {
        assert_eq!((&found[0]["errors"], &found[1]["errors"]), (&counts, &json!({})));
    }
    let listed = "uncorrected errors 2, corrected errors 20, bad memory pages 2";
    lab.run("gpus --host-root host").ok().says(listed);
    lab.run("doctor @ --host-root host")
        .says(&format!("warn  errors          the GPU has counted: {listed}"));
}
