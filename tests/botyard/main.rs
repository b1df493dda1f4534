//! botyard as its users meet it: the real binary, with the real engine, dpkg, clang and lit.

mod additions;
mod architectures;
mod docs;
mod doctor;
mod downloads;
mod files;
mod gpus;
mod images;
mod locks;
mod pipeline;
mod prune;
mod reproducible;
mod scripts;
mod sdks;
mod support;
mod vendors;
mod workers;
