//! The shipped images and profiles are compiled in, so a change to them is a change to the binary.

fn main() {
    println!("cargo::rerun-if-changed=images");
    println!("cargo::rerun-if-changed=profiles");
}
