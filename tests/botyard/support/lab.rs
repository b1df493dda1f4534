//! A working directory in which to run the real binary.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use serde_json::Value;
use tempfile::TempDir;

use super::{CUDA, Outcome, ROCM, Saboteur, engine, unique_name, write_root};

pub const BOTYARD: &str = env!("CARGO_BIN_EXE_botyard");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

pub struct Lab {
    directory: TempDir,
    /// The name of this lab's own image and profile. In arguments and paths, `@` stands for this name.
    pub name: String,
    env: BTreeMap<String, String>,
}

impl Lab {
    /// Creates an empty lab. All labs share one store unless they call `with_empty_store`. By default, a
    /// lab cannot reach a snapshot service.
    pub fn new() -> Self {
        fs::create_dir_all(SCRATCH).unwrap();
        let directory = tempfile::tempdir_in(SCRATCH).unwrap();
        Self { directory, name: unique_name(), env: BTreeMap::new() }
            .env("BOTYARD_HOME", &format!("{SCRATCH}/home"))
            .env("BOTYARD_SNAPSHOT", "http://127.0.0.1:1")
            // Otherwise the line breaks in `status` would depend on the length of the lab's name.
            .env("COLUMNS", "300")
    }

    pub fn with_empty_store(self) -> Self {
        let home = self.path(&unique_name());
        self.env("BOTYARD_HOME", home.to_str().unwrap())
    }

    /// Puts the lab's `bin/` first on the `PATH`.
    pub fn with_own_programs(self) -> Self {
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        self.env("PATH", &path)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Returns a lab with the image `small` locked and built. That image is plain Debian 13.
    pub fn small() -> Self {
        let lab = Self::new();
        lab.and_small();
        lab
    }

    pub(super) fn and_small(&self) -> &Self {
        static LOCK: OnceLock<String> = OnceLock::new();
        self.and_built("small", "distro = 'debian:trixie'", &LOCK);
        self
    }

    /// Returns a lab with the shipped image `llvm` locked and built.
    pub fn llvm() -> Self {
        let lab = Self::new();
        lab.and_llvm();
        lab
    }

    pub fn and_llvm(&self) -> &Self {
        static LOCK: OnceLock<String> = OnceLock::new();
        self.and_built("llvm", "extends = 'llvm'", &LOCK);
        self
    }

    /// Returns a lab with the images `llvm` and `sdks`. `sdks` is `llvm` plus two ROCm roots and a CUDA
    /// root, all made of empty files.
    pub fn with_empty_sdks() -> Self {
        let lab = Self::new();
        lab.and_empty_sdks();
        lab
    }

    pub fn and_empty_sdks(&self) {
        static LOCK: OnceLock<String> = OnceLock::new();
        write_root(self.and_llvm(), "rocm", &ROCM, "");
        write_root(self, "cuda", &CUDA, "");
        let image = "extends = 'llvm'
            rocm = [{ version = '6.4.3', path = 'rocm' }, { version = '7.1.1', path = 'rocm' }]
            cuda = [{ version = '12.8', path = 'cuda' }]";
        self.and_built("sdks", image, &LOCK);
    }

    /// Returns a lab with the shipped image `hip-debian` locked and built.
    pub fn hip_debian() -> Self {
        static LOCK: OnceLock<String> = OnceLock::new();
        Self::with_built("hip-debian", "extends = 'hip-debian'", &LOCK)
    }

    /// Returns a lab with the shipped image `cuda-debian` locked and built.
    pub fn cuda_debian() -> Self {
        static LOCK: OnceLock<String> = OnceLock::new();
        Self::with_built("cuda-debian", "extends = 'cuda-debian'", &LOCK)
    }

    /// Returns a lab whose own image is `small` plus the keys in `more`. The image's lock starts as a
    /// copy of the lock of `small`.
    pub fn on_small(more: &str) -> Self {
        let lab = Self::small();
        lab.write("images/@.lock", lab.read("images/small.lock")).extend_small(more);
        lab
    }

    pub fn extend_small(&self, more: &str) -> &Self {
        self.write("images/@.toml", format!("extends = 'small'\n{more}"))
    }

    fn with_built(name: &str, image: &str, lock: &OnceLock<String>) -> Self {
        let lab = Self::new();
        lab.and_built(name, image, lock);
        lab
    }

    pub(super) fn and_built(&self, name: &str, image: &str, lock: &OnceLock<String>) {
        let path = format!("images/{name}.lock");
        self.write(&format!("images/{name}.toml"), image);
        let lock = lock.get_or_init(|| {
            self.run(&format!("build {name}")).ok();
            self.read(&path)
        });
        self.write(&path, lock);
    }

    /// Returns a lab whose profile runs `script` in the image `small`. `more` is added to the profile.
    pub fn scripted(script: &str, more: &str) -> Self {
        let lab = Self::small();
        lab.write("profiles/bot.sh", format!("#!/bin/bash\n{script}\n"));
        lab.write("profiles/@.toml", format!("image = 'small'\nscript = 'bot.sh'\n{more}"));
        lab
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative.replace('@', &self.name))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Runs a script on this machine, and returns the script's standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Outcome::of(self.surround(Command::new("sh").args(["-ec", script]))).ok().stdout
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BOTYARD);
        let words = shlex::split(arguments).unwrap();
        command.args(words.iter().map(|word| word.replace('@', &self.name)));
        self.surround(&mut command);
        command
    }

    /// Sets a command's working directory and environment variables to the lab's.
    pub fn surround<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(&self.directory).envs(&self.env)
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    pub fn run_through(&self, saboteur: &Saboteur, arguments: &str) -> Outcome {
        Outcome::of(self.command(arguments).env("DOCKER_HOST", saboteur.address()))
    }

    pub fn start(&self, arguments: &str) -> Child {
        let mut command = self.command(arguments);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Builds an image, and returns its tag.
    #[track_caller]
    pub fn build(&self, image: &str) -> String {
        self.run(&format!("build {image} --json")).ok().json()["tag"].as_str().unwrap().to_owned()
    }

    /// Writes the lab's own image, and builds it.
    #[track_caller]
    pub fn build_image(&self, text: &str) -> String {
        self.write("images/@.toml", text).build("@")
    }

    pub fn lock(&self, image: &str) -> Value {
        toml::from_str(&self.read(&format!("images/{image}.lock"))).unwrap()
    }

    /// Returns an image's lock as text in format version 1, which has no checksum and no list of suites.
    pub fn lock_as_version_1(&self, image: &str) -> String {
        let text =
            self.read(&format!("images/{image}.lock")).replacen("version = 2", "version = 1", 1);
        let is_new = |line: &&str| line.starts_with("checksum = ") || line.starts_with("suites = ");
        text.lines().filter(|line| !is_new(line)).flat_map(|line| [line, "\n"]).collect()
    }

    /// Returns each package in the image's lock that an amd64 host needs, with the package's bytes.
    pub fn stored_packages(&self, image: &str) -> Vec<(Value, Vec<u8>)> {
        // A plain `build` downloads nothing if the engine already has the image, so ask for an archive.
        self.run(&format!("build {image} --output {image}.tar")).ok();
        let lock = self.lock(image);
        let lists = [&lock["package"], &lock["installer"]["amd64"]];
        let stored = |package: &Value| {
            let hash = package["sha256"].as_str()?.strip_prefix("sha256:")?;
            let path = format!("{}/store/sha256/{hash}", self.env["BOTYARD_HOME"]);
            Some((package.clone(), fs::read(path).ok()?))
        };
        lists.iter().flat_map(|list| list.as_array().unwrap()).filter_map(stored).collect()
    }

    /// Returns a worker's log. `worker` is an element of `workers` in the output of `run --json`.
    pub fn log(worker: &Value) -> String {
        String::from_utf8_lossy(&fs::read(worker["log"].as_str().unwrap()).unwrap()).into_owned()
    }

    /// Runs the lab's own profile, which must fail, and copies its first record to `record.json`.
    #[track_caller]
    pub fn fail(&self, options: &str) -> Value {
        let worker = &self.run(&format!("run @ --json {options}")).exits(1).json()["workers"][0];
        fs::copy(worker["record"].as_str().unwrap(), self.path("record.json")).unwrap();
        Self::record(worker)
    }

    /// Returns a lab that stands for another user. It has an empty `BOTYARD_HOME`, and a copy of this
    /// lab's `file`.
    pub fn stranger(&self, file: &str) -> Self {
        let stranger = Self::new().with_empty_store();
        fs::copy(self.path(file), stranger.path(file)).unwrap();
        stranger
    }

    pub fn record(worker: &Value) -> Value {
        let path = Path::new(worker["record"].as_str().unwrap());
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.path("images").exists() {
            engine::clean_up(&self.name);
        }
    }
}
