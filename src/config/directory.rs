//! Loads the working directory's files. A local image or profile overrides the shipped file of the same
//! name.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use serde::de::DeserializeOwned;

use super::document::{Document, File, ListMerge};
use super::text_file::{MAX_CONFIG_SIZE, normalize_text, read_text};
use super::values::keyword_enum;
use super::{
    Arch, Image, LAB_FILE, Lab, Limits, Loaded, Name, Profile, ScriptFile, Vendor, credential_error,
};
use crate::error::{Doing, Error, Place, Result};
use crate::store::Digest;
use crate::{files, redact, ui};

static IMAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/images");
static PROFILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/profiles");

const SHIPPED_SUFFIX: &str = " (shipped)";
const MAX_EXTENDS_DEPTH: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConfigKind {
    Image,
    Profile,
}

impl ConfigKind {
    pub const ALL: [Self; 2] = [Self::Image, Self::Profile];

    pub fn folder(self) -> String {
        format!("{self}s")
    }

    /// Returns the name and text of each file that is compiled into the binary.
    pub fn shipped(self) -> impl Iterator<Item = (Name, &'static str)> {
        files_in(match self {
            Self::Image => &IMAGES,
            Self::Profile => &PROFILES,
        })
    }
}

/// A folder that is compiled into the binary.
type ShippedFolder = &'static Dir<'static>;

fn files_in(folder: ShippedFolder) -> impl Iterator<Item = (Name, &'static str)> {
    folder.files().filter_map(|file| Some((name_of(file.path())?.ok()?, file.contents_utf8()?)))
}

impl Display for ConfigKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Image => "image",
            Self::Profile => "profile",
        })
    }
}

keyword_enum! {
    Origin, "origin" {
        Shipped = "shipped",
        Local = "local",
    }
}

pub struct Directory {
    pub root: PathBuf,
}

impl Directory {
    pub fn open(root: &Path) -> Result<Self> {
        let wrong = |cause: &dyn Display| {
            Error::input(format!("cannot work in {}: {cause}", root.display()))
        };
        match root.canonicalize() {
            Ok(root) if root.is_dir() => Ok(Self { root }),
            Ok(_) => Err(wrong(&"it is not a directory")),
            Err(error) => Err(wrong(&error)),
        }
    }

    pub fn image(&self, name: &Name) -> Result<Loaded<Image>> {
        self.image_with_text(name, None)
    }

    /// Loads the image. If `text` is given, it replaces the content of the image's file.
    pub fn image_with_text(&self, name: &Name, text: Option<&str>) -> Result<Loaded<Image>> {
        let image: Loaded<Image> = self.load(ConfigKind::Image, &IMAGES, name, text)?;
        image.validate(&image.document)?;
        Ok(image)
    }

    /// Loads the image once for each earlier release of botyard, using that release's shipped files.
    pub fn released_images(&self, name: &Name) -> impl Iterator<Item = Image> {
        let releases = IMAGES.get_dir("released").into_iter().flat_map(Dir::dirs);
        releases.filter_map(|release| {
            Some(self.load(ConfigKind::Image, release, name, None).ok()?.value)
        })
    }

    /// Returns the name of the image whose file contains `place`, and whether the file is shipped.
    pub fn image_at(place: &Place) -> Option<(Name, bool)> {
        let shipped = place.file.strip_suffix(SHIPPED_SUFFIX);
        Some((name_of(Path::new(shipped.unwrap_or(&place.file)))?.ok()?, shipped.is_some()))
    }

    /// Returns the path of the image's local file, and the file's text if the file exists.
    pub fn image_file(&self, name: &Name) -> Result<(PathBuf, Option<String>)> {
        let Some(path) = self.local_files(ConfigKind::Image)?.remove(name) else {
            return Ok((self.lock_path(name).with_extension("toml"), None));
        };
        let text = files::read_to_string(&path, MAX_CONFIG_SIZE)
            .map_err(Error::input)
            .doing(format_args!("read {}", self.shown(&path)))?;
        Ok((path, Some(text)))
    }

    pub fn profile(&self, name: &Name) -> Result<Loaded<Profile>> {
        let profile: Loaded<Profile> = self.load(ConfigKind::Profile, &PROFILES, name, None)?;
        profile.require_shareable()?;
        profile.validate()?;
        profile.require_known_archs()?;
        Ok(profile)
    }

    pub fn has_lab(&self) -> bool {
        self.root.join(LAB_FILE).exists()
    }

    pub fn lab(&self) -> Result<Loaded<Lab>> {
        if !self.has_lab() {
            return Err(Error::input(format!("there is no {LAB_FILE} in {}", self.root.display()))
                .hint(
                    "run `botyard init` to create the file, or choose another directory with -C",
                ));
        }
        let mut document = Document::new(ListMerge::Replace);
        let file = File { name: LAB_FILE.to_owned(), text: read_text(&self.root.join(LAB_FILE))? };
        if let Some((_, place)) = document.add_file(file)? {
            return Err(Error::input("a lab file cannot use `extends`").at(place));
        }
        let value: Lab = document.parse()?;
        let lab = Loaded { name: value.name.clone().unwrap_or(self.lab_name()), value, document };
        lab.validate().map(|()| lab)
    }

    /// Returns the default lab name, which is derived from the directory's path and so is unique on this
    /// machine.
    pub fn lab_name(&self) -> Name {
        let path = Digest::of(self.root.as_os_str().as_encoded_bytes());
        format!("lab-{}", path.short()).parse().expect("hexadecimal digits make a name")
    }

    /// Loads the profile of the lab's group at `index`, and applies the group's overrides.
    pub fn profile_of(&self, lab: &Loaded<Lab>, index: usize) -> Result<Loaded<Profile>> {
        let group = &lab.workers[index];
        let profile = self.profile_with_overrides(lab, index, "profile", &group.profile)?;
        let (key, problem) = match (group.gpu_only_key(), &group.arch, profile.devices()) {
            (Some(key), _, None) => (key, format!("uses no GPU, so the group cannot set `{key}`")),
            (_, Some(arch), Some(gpu)) if Vendor::of(arch) != gpu.vendor => (
                "arch",
                format!("takes {} GPUs, and {arch} is not one of their architectures", gpu.vendor),
            ),
            _ => return Ok(profile),
        };
        Err(lab.error_at_group(
            index,
            key,
            Error::input(format!("the profile `{}` {problem}", profile.name)),
        ))
    }

    /// Loads the profiles that the group's `also` key lists. These profiles run in the containers of
    /// `main`, the group's own profile, so only `main` determines the containers' settings.
    pub fn extra_profiles_of(
        &self,
        lab: &Loaded<Lab>,
        index: usize,
        main: &Loaded<Profile>,
    ) -> Result<Vec<Loaded<Profile>>> {
        let group = &lab.workers[index];
        let load = |name| {
            let mut extra = self.profile_with_overrides(lab, index, "also", name)?;
            let Some(key) = main.lacks_for(&extra, group.arch.as_ref()) else {
                let Limits { test_timeout, silence_timeout, .. } = extra.limits;
                extra.value.limits =
                    Limits { test_timeout, silence_timeout, ..main.limits.clone() };
                return Ok(extra);
            };
            let main = &main.name;
            let error = Error::input(format!(
                "`{name}` runs in the container of `{main}`, which does not provide its `{key}`"
            ));
            let hint =
                format!("copy that setting to `{main}`, or give `{name}` a group of its own");
            Err(lab.error_at_group(index, "also", error.hint(hint)))
        };
        group.also.iter().map(load).collect()
    }

    /// Loads the profile `name`, and applies the overrides of the group at `index`. `key` is the key of
    /// the group that names the profile, `profile` or `also`, and is used to locate errors.
    fn profile_with_overrides(
        &self,
        lab: &Loaded<Lab>,
        index: usize,
        key: &str,
        name: &Name,
    ) -> Result<Loaded<Profile>> {
        let mut profile = self.profile(name).map_err(|it| lab.error_at_group(index, key, it))?;
        lab.require_shareable_group(index)?;
        lab.workers[index].apply_overrides(&mut profile.value);
        // A worker is replaced when its profile's digest changes. Editing a description must not cause
        // that.
        profile.value.description.clear();
        profile.validate().map_err(|error| lab.error_at_group(index, key, error))?;
        Ok(profile)
    }

    pub fn image_of(&self, profile: &Loaded<Profile>) -> Result<Loaded<Image>> {
        self.image(&profile.image).map_err(|error| error.at(profile.place_of(&["image"])))
    }

    /// Reads the profile's custom script. Returns `None` if the profile has no custom script. In that
    /// case, the profile runs either a generated pipeline or a script from llvm-project or llvm-zorg.
    pub fn script_of(&self, profile: &Loaded<Profile>) -> Result<Option<String>> {
        let Some(ScriptFile::Own(script)) = &profile.script else { return Ok(None) };
        let read = || match read_text(&self.locate(ConfigKind::Profile, script)?)? {
            text if text.trim().is_empty() => Err(Error::input(format!("{script} is empty"))),
            text if text.contains('\0') => {
                Err(Error::input(format!("{script} has a NUL byte, at which a shell would stop"))
                    .hint("save the script as UTF-8, and put any binary data in the image"))
            }
            text => match redact::find(&text) {
                Some(offset) => Err(credential_error(&format!(
                    "line {} of {script}",
                    text[..offset].matches('\n').count() + 1
                ))),
                None => Ok(Some(text)),
            },
        };
        read().map_err(|error| error.at(profile.place_of(&["script"])))
    }

    /// Loads a profile and its image. `image`, if given, overrides the image that the profile names.
    pub fn profile_and_image(
        &self,
        name: &Name,
        image: Option<&Name>,
    ) -> Result<(Loaded<Profile>, Loaded<Image>)> {
        let mut profile = self.profile(name)?;
        let image = image.map_or_else(|| self.image_of(&profile), |name| self.image(name))?;
        profile.value.image = image.name.clone();
        Ok((profile, image))
    }

    pub fn lock_path(&self, image: &Name) -> PathBuf {
        self.root.join(ConfigKind::Image.folder()).join(format!("{image}.lock"))
    }

    /// Returns the path of the additional lock that an image gets when its first lock is for hosts of
    /// another architecture. The path cannot collide with another image's lock, because an image's name
    /// cannot contain `+`.
    pub fn second_lock_path(&self, image: &Name, host: Arch) -> PathBuf {
        self.root.join(ConfigKind::Image.folder()).join(format!("{image}+{host}.lock"))
    }

    /// Lists each lock file with its image, even if the image's TOML file has been deleted.
    pub fn lock_files(&self) -> Result<Vec<(Name, PathBuf)>> {
        let named = |path: PathBuf| {
            let stem = path.file_name()?.to_str()?.strip_suffix(".lock")?;
            Some((stem.split('+').next()?.parse().ok()?, path))
        };
        Ok(self.list_folder(ConfigKind::Image)?.into_iter().filter_map(named).collect())
    }

    /// Resolves a path from an image or profile, relative to that file's folder or to the working
    /// directory.
    pub fn locate(&self, kind: ConfigKind, path: &str) -> Result<PathBuf> {
        self.try_locate(kind, path)?
    }

    /// Like `locate`, but separates the failures: the outer error means that the path is ambiguous, and
    /// the inner error means that the path does not exist.
    pub fn try_locate(&self, kind: ConfigKind, path: &str) -> Result<Result<PathBuf>> {
        let in_folder = self.root.join(kind.folder()).join(path).canonicalize();
        match (in_folder, self.root.join(path).canonicalize()) {
            (Ok(in_folder), Ok(in_root)) if in_folder != in_root => Err(Error::input(format!(
                "`{path}` could be {} or {}",
                in_folder.display(),
                in_root.display()
            ))
            .hint("rename one of them, or give an absolute path")),
            (Ok(found), _) | (_, Ok(found)) => Ok(Ok(found)),
            (Err(error), _) => Ok(Err(Error::input(format!("cannot find `{path}`: {error}"))
                .hint(format!(
                    "a relative path is looked up in {}/ and in the working directory",
                    kind.folder()
                )))),
        }
    }

    pub fn names(&self, kind: ConfigKind) -> Result<BTreeMap<Name, Origin>> {
        let shipped = kind.shipped().map(|(name, _)| (name, Origin::Shipped));
        let local = self.local_files(kind)?.into_keys().map(|name| (name, Origin::Local));
        Ok(shipped.chain(local).collect())
    }

    fn local_files(&self, kind: ConfigKind) -> Result<BTreeMap<Name, PathBuf>> {
        let mut files = BTreeMap::new();
        for path in self.list_folder(kind)? {
            if let Some(Ok(name)) = name_of(&path)
                && files.insert(name.clone(), path).is_some()
            {
                let folder = kind.folder();
                return Err(Error::input(format!("two files in {folder}/ are called `{name}`"))
                    .hint("names are case-insensitive; rename one of the files"));
            }
        }
        Ok(files)
    }

    /// Returns an error for each TOML file whose file name is not a valid `Name`.
    pub fn misnamed(&self, kind: ConfigKind) -> Result<Vec<Error>> {
        let name_error = |path: &PathBuf| {
            let problem = name_of(path)?.err()?;
            Some(Error::input(format!("{}: {}", self.shown(path), problem.replace('\n', "; "))))
        };
        Ok(self.list_folder(kind)?.iter().filter_map(name_error).collect())
    }

    fn list_folder(&self, kind: ConfigKind) -> Result<Vec<PathBuf>> {
        match fs::read_dir(self.root.join(kind.folder())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
                .doing(format_args!("read {}/", kind.folder())),
        }
    }

    /// Formats a path for messages, relative to the working directory where possible.
    pub fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).display().to_string()
    }

    fn load<T: DeserializeOwned>(
        &self,
        kind: ConfigKind,
        shipped: ShippedFolder,
        name: &Name,
        mut replacement_text: Option<&str>,
    ) -> Result<Loaded<T>> {
        let mut document = Document::new(if kind == ConfigKind::Image {
            ListMerge::Add
        } else {
            ListMerge::Replace
        });
        let mut chain: Vec<String> = Vec::new();
        let mut next = Some((name.to_string(), None));
        while let Some((wanted, place)) = next {
            let mut file =
                self.file(kind, shipped, &wanted, &chain).map_err(|error| error.at(place))?;
            file.text = replacement_text.take().map_or(file.text, normalize_text);
            tracing::debug!("loading the {kind} `{name}` from {}", file.name);
            chain.push(file.name.clone());
            next = document.add_file(file)?;
        }
        Ok(Loaded { name: name.clone(), value: document.parse()?, document })
    }

    /// Finds the first file called `name` that is not yet in `chain`, trying the local file before the
    /// shipped file. A local file can therefore extend the shipped file that it overrides.
    fn file(
        &self,
        kind: ConfigKind,
        shipped: ShippedFolder,
        name: &str,
        chain: &[String],
    ) -> Result<File> {
        let name: Name = name.parse().map_err(Error::input)?;
        if chain.len() == MAX_EXTENDS_DEPTH {
            return Err(Error::input(format!(
                "`extends` goes more than {MAX_EXTENDS_DEPTH} files deep"
            )));
        }
        let mut candidates = Vec::new();
        if let Some(path) = self.local_files(kind)?.get(&name) {
            candidates.push(File { name: self.shown(path), text: read_text(path)? });
        }
        if let Some((_, text)) = files_in(shipped).find(|(known, _)| *known == name) {
            let name = format!("{}/{name}.toml{SHIPPED_SUFFIX}", kind.folder());
            candidates.push(File { name, text: text.to_owned() });
        }
        if candidates.is_empty() {
            let hint = self.unknown_name_hint(kind, &name)?;
            return Err(Error::input(format!("there is no {kind} called `{name}`")).hint(hint));
        }
        candidates.into_iter().find(|file| !chain.contains(&file.name)).ok_or_else(|| {
            Error::input(format!("`extends` goes in a circle: {} -> {name}", chain.join(" -> ")))
        })
    }

    /// Builds the hint for an image or profile name that does not exist.
    fn unknown_name_hint(&self, kind: ConfigKind, name: &Name) -> Result<String> {
        Ok(match kind {
            ConfigKind::Profile if self.names(ConfigKind::Image)?.contains_key(name) => {
                format!("that is an image; to use it, set `image = \"{name}\"` in a profile")
            }
            ConfigKind::Image if self.names(ConfigKind::Profile)?.contains_key(name) => {
                "that is a profile; `botyard list` shows the images too".to_owned()
            }
            _ => ui::choices(name, &Vec::from_iter(self.names(kind)?.keys().map(Name::to_string))),
        })
    }
}

impl Loaded<Image> {
    /// Iterates over the images that this image extends, nearest first.
    pub fn parents(&self) -> impl Iterator<Item = Name> {
        let paths =
            self.document.file_names().skip(1).map(|it| it.trim_end_matches(SHIPPED_SUFFIX));
        paths.filter_map(|path| name_of(Path::new(path))?.ok())
    }
}

/// Parses a TOML file's stem as a name. Returns `None` for other file types, and for hidden files, which
/// editors create.
fn name_of(path: &Path) -> Option<Result<Name, String>> {
    let stem = path.file_stem()?.to_string_lossy();
    (path.extension()?.eq_ignore_ascii_case("toml") && !stem.starts_with('.')).then(|| stem.parse())
}
