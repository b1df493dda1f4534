//! botyard as its users meet it: the real binary, with the real engine, dpkg, clang and lit.

mod additions;
mod architectures;
mod bots;
mod docs;
mod doctor;
mod downloads;
mod drains;
mod files;
mod fleet;
mod gpus;
mod images;
mod interruptions;
mod labs;
mod locks;
mod pipeline;
mod probe;
mod prune;
mod reproducible;
mod scripts;
mod sdks;
mod smoke;
mod support;
mod toolchains;
mod upstream_scripts;
mod vendors;
mod workers;
