//! The shipped images, profiles and smoke suite are compiled in, so a change to them is a change to the binary.

fn main() {
    println!("cargo::rerun-if-changed=images");
    println!("cargo::rerun-if-changed=profiles");
    println!("cargo::rerun-if-changed=smoke");
}
