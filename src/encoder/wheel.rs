//! Obtains the ONNX Runtime library from Microsoft's own wheel.
//!
//! pip does the download, so its mirrors, proxies and certificates apply. Nothing is installed, and
//! the library needs no Python.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use zip::ZipArchive;

use super::Device;
use crate::domain::{Context, Error, Progress, Result, Unit};
use crate::model::cache;

const VERSION: &str = "1.32.0";
/// There is a wheel for each version of Python. Naming one lets any pip fetch the same file.
const PYTHON: &str = "3.12";
const PIPS: [&[&str]; 3] = [&["python3", "-m", "pip"], &["pip3"], &["pip"]];

struct Wheel {
    package: &'static str,
    platform: &'static str,
    sha256: &'static str,
}

/// The path of the library for `device`, in the cache.
pub fn library(device: Device, progress: &dyn Progress) -> Result<PathBuf> {
    let remedy = |error: Error| {
        let message = format!(
            "cannot obtain ONNX Runtime: {error}. Alternatively, set ORT_DYLIB_PATH to the \
             library of ONNX Runtime {VERSION}"
        );
        Error::new(error.kind(), message)
    };
    let wheel = Wheel::choose(device).map_err(remedy)?;
    let Wheel { package, platform, .. } = wheel;
    let entry = cache::cache_folder()?.join(format!("runtime/{package}-{VERSION}-{platform}"));
    cache::ensure(&entry, progress, |folder| {
        progress.start(&format!("Downloading {package} {VERSION}"), None, Unit::Bytes);
        let scratch = tempfile::tempdir_in(folder)?;
        let file = wheel.download(scratch.path()).map_err(remedy)?;
        unpack(&file, folder, progress).context(|| format!("cannot unpack {}", file.display()))
    })?;
    Ok(entry.join(match OS {
        "macos" => format!("libonnxruntime.{VERSION}.dylib"),
        _ => format!("libonnxruntime.so.{VERSION}"),
    }))
}

impl Wheel {
    fn choose(device: Device) -> Result<Self> {
        let (package, platform, sha256) = match (device, OS, ARCH) {
            (Device::Cpu, "linux", "x86_64") => (
                "onnxruntime",
                "manylinux_2_28_x86_64",
                "99e1074c4b2197accd5073052a465361be17b89c093b8ffb6e6bd8f986c52df8",
            ),
            (Device::Cpu, "linux", "aarch64") => (
                "onnxruntime",
                "manylinux_2_28_aarch64",
                "e36c187006e7a7c8b8d6d57f1a209dd63f52430dca6c282b177718ad6b841054",
            ),
            (Device::Cpu, "macos", "aarch64") => (
                "onnxruntime",
                "macosx_14_0_arm64",
                "d52510bbbcc880c13b826f7d75cdf33ac5cf0bb864d960000fc29ce73f0cb83e",
            ),
            (Device::Cuda(_), "linux", "x86_64") => (
                "onnxruntime-gpu",
                "manylinux_2_28_x86_64",
                "09637f3e38a1addc308dec5ef825a36eeb786e9615f45ec76aa29909df5cdd36",
            ),
            _ => {
                let message = format!("no build is pinned for {device} on {OS} {ARCH}");
                return Err(Error::precondition(message));
            }
        };
        Ok(Self { package, platform, sha256 })
    }

    /// Has pip fetch the wheel into `folder` and check its hash.
    fn download(&self, folder: &Path) -> Result<PathBuf> {
        let Self { package, platform, sha256 } = self;
        let pip = |words: &[&str]| {
            let mut command = Command::new(words[0]);
            // `python3 -m` imports from the current folder, so it runs in an empty one.
            command.args(&words[1..]).current_dir(folder).stdin(Stdio::null());
            command
        };
        let works = |words: &&[&str]| {
            pip(words).arg("--version").output().is_ok_and(|output| output.status.success())
        };
        let words = PIPS.into_iter().find(works).ok_or_else(|| {
            Error::precondition(
                "pip is needed once, to download it, and was not found; install pip (on Debian \
                 and Ubuntu, python3-pip)",
            )
        })?;
        fs::write(
            folder.join("pinned.txt"),
            format!("{package}=={VERSION} --hash=sha256:{sha256}"),
        )?;
        let output = pip(words)
            .args(["download", "--quiet", "--disable-pip-version-check", "--retries", "2"])
            .args(["--no-deps", "--only-binary", ":all:", "--implementation", "cp"])
            .args(["--python-version", PYTHON, "--platform", platform])
            .args(["--require-hashes", "--requirement", "pinned.txt", "--dest", "wheel"])
            .output()?;
        let wheel = fs::read_dir(folder.join("wheel")).ok().and_then(|mut files| files.next());
        match wheel {
            Some(wheel) if output.status.success() => Ok(wheel?.path()),
            _ => Err(Error::unavailable(format!(
                "pip could not download {package} {VERSION} ({}). Check the network and pip's \
                 settings (PIP_INDEX_URL names a mirror)",
                String::from_utf8_lossy(&output.stderr)
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ")
            ))),
        }
    }
}

/// Keeps the native libraries and their licences.
fn unpack(wheel: &Path, folder: &Path, progress: &dyn Progress) -> io::Result<()> {
    let mut archive = ZipArchive::new(File::open(wheel)?)?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let name = member.name()?.rsplit('/').next().unwrap_or_default().to_owned();
        if name.starts_with("libonnxruntime")
            || ["LICENSE", "ThirdPartyNotices.txt"].contains(&&*name)
        {
            progress.advance(io::copy(&mut member, &mut File::create(folder.join(name))?)?);
        }
    }
    Ok(())
}
