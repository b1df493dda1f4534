//! Comparing and reporting a large record.

use serde_json::{Value, json};

use crate::support::Lab;
use crate::{judge, timed};

/// Times `diff` and `report` on records of 100,000 tests. One test in 100 fails with 4 kB of output.
pub fn large() {
    let lab = Lab::new();
    for (file, shift) in [("old.json", 0), ("new.json", 1)] {
        let test = |index: usize| {
            let output =
                (index % 100 == shift).then(|| "error: expected <this>, found that\n".repeat(120));
            let code = if output.is_some() { "FAIL" } else { "PASS" };
            let name = format!("LLVM :: CodeGen/AMDGPU/GlobalISel/test-{index}.ll");
            json!({"step": "check-all", "name": name, "code": code, "seconds": 0.1, "output": output})
        };
        let mut record: Value =
            serde_json::from_str(include_str!("../../tests/formats/record-1.json")).unwrap();
        record["tests"] = (0..100_000).map(test).collect();
        lab.write(file, format!("{record:#}"));
    }
    let (diff, _) = timed("botyard diff", || lab.run("diff old.json new.json").ok().says("broke"));
    let (report, _) = timed("botyard report", || lab.run("report new.json").ok());
    judge("seconds", diff + report, 5.0);
}
