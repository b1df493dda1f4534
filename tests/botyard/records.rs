//! Comparing and reporting records. Each test starts from a record in the released format.

use serde_json::{Value, json};

use crate::support::Lab;

fn record(tests: Value) -> Value {
    let mut record: Value = serde_json::from_str(include_str!("../formats/record-1.json")).unwrap();
    record["tests"] = tests;
    record
}

fn test(code: &str, name: &str) -> Value {
    json!({"step": "check", "name": name, "code": code})
}

#[test]
fn diff_says_what_changed_and_what_that_did_to_the_tests() {
    let old =
        record(json!([test("PASS", "a"), test("FAIL", "b"), test("PASS", "c"), test("PASS", "d")]));
    let mut new =
        record(json!([test("FAIL", "a"), test("PASS", "b"), test("PASS", "c"), test("PASS", "e")]));
    new["host"]["kernel"] = json!("9.9");
    new["lock"]["package"][0]["version"] = json!("99");
    new["profile"]["build"]["cmake"] = json!({"LLVM_USE_LINKER": "mold"});
    let lab = Lab::new();
    lab.write("old.json", old.to_string()).write("new.json", new.to_string());
    lab.run("diff old.json old.json").ok().says("no difference");
    lab.run("diff old.json new.json")
        .ok()
        .says("-> 9.9\n")
        .says("-> 99\n")
        .says("~ profile.build.cmake.LLVM_USE_LINKER: lld -> mold")
        .says("broke     a (check: PASS -> FAIL)\nfixed     b (check: FAIL -> PASS)\nappeared  e (check: PASS)\nvanished  d");
}

#[test]
fn names_and_output_stay_text_in_the_page_and_the_xml() {
    let text = "<script>&\"']]>\u{1b}[31m\u{0}\u{ffff}é";
    let mut failed = test("FAIL", &format!("z{text}"));
    failed["output"] = json!(text);
    let lab = Lab::new();
    lab.write(
        "runs/0/record.json",
        record(json!([test("PASS", "first"), failed, test("UNSUPPORTED", "u")])).to_string(),
    );
    lab.run("report runs").ok();

    let read = "import xml.etree.ElementTree as tree
root = tree.parse('junit.xml').getroot()
assert list(root.attrib) == ['name'], 'the schema allows few others'
case = root.find('.//testcase[@classname=\"check\"][failure]')
print(case.get('name'), case[0].text)";
    assert_eq!(
        lab.write("read.py", read).sh("python3 read.py"),
        "z<script>&\"']]>é <script>&\"']]>é\n"
    );
    let page = lab.read("report.html");
    assert!(!page.contains("<script") && page.contains("botyard reproduce /"));
    assert!(page.find("z&lt;script&gt;").unwrap() < page.find("first").unwrap());
    lab.run("report runs --html runs/0/record.json").exits(2).says("which is being read");
    lab.run("report read.py").exits(2).says("it is not in botyard's JSON format");
    lab.run("diff runs runs/0").ok().says("no difference");
    lab.sh("mkdir empty");
    lab.run("report empty").exits(2).says("there is no record.json in empty");
}
