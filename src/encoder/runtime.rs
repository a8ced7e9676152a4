//! Loads ONNX Runtime, once for the process, with its telemetry off.

#![allow(unsafe_code)]

use std::env;
use std::error::Error as _;
use std::path::PathBuf;

use ort::environment::Environment;
use ort::logging::LogLevel;
use parking_lot::Mutex;

use super::{Device, Installation, cuda, wheel};
use crate::domain::{Error, Progress, Result};

/// Only this variable keeps the runtime from reporting to Microsoft as it loads, and a variable can
/// be set soundly only while there is one thread. So the system's loader calls this before `main`.
#[used]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static DISABLE_TELEMETRY: extern "C" fn() = {
    extern "C" fn disable() {
        // SAFETY: before `main`, there is no other thread to read the environment.
        unsafe { env::set_var("ORT_DISABLE_TELEMETRY", "1") }
    }
    disable
};

/// The first caller's device decides which build is loaded. The CUDA build also runs on the CPU.
pub fn environment(device: Device, progress: &dyn Progress) -> Result<Environment> {
    Ok(loaded(device, progress)?.0)
}

/// Loads the runtime, and says which file it is. The cache's files are named for their version.
pub fn runtime_library(device: Device, progress: &dyn Progress) -> Result<PathBuf> {
    Ok(loaded(device, progress)?.1)
}

fn loaded(device: Device, progress: &dyn Progress) -> Result<(Environment, PathBuf)> {
    static LOADED: Mutex<Option<(Environment, PathBuf)>> = Mutex::new(None);
    let mut loaded = LOADED.lock();
    match &*loaded {
        Some(runtime) => Ok(runtime.clone()),
        None => Ok(loaded.insert(load(device, progress)?).clone()),
    }
}

fn load(device: Device, progress: &dyn Progress) -> Result<(Environment, PathBuf)> {
    let own = env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty());
    if let Device::Cuda(gpus) = device {
        // Before the large download. The user's own build may have other needs than the pinned one.
        if let (Some(faults), None) = (Installation::prepare(gpus)?.faults(), &own) {
            return Err(cuda::refusal(gpus, &faults));
        }
    }
    let (library, remedy) = match own {
        Some(path) => (PathBuf::from(path), "correct ORT_DYLIB_PATH, or unset it"),
        None => (wheel::library(device, progress)?, "delete its folder to download it again"),
    };
    // `ort` would look for a relative path beside the executable first.
    let library = library.canonicalize().unwrap_or(library);
    let builder = ort::init_from(&library).map_err(|error| {
        let detail = match &error {
            ort::LoadDynamicError::Dlopen { error, .. } => {
                error.source().map(|s| format!(" ({s})"))
            }
            _ => None,
        };
        let detail = detail.unwrap_or_default();
        Error::precondition(format!("cannot load ONNX Runtime: {error}{detail}; {remedy}"))
    })?;
    let environment = builder.with_name("lookalike").with_telemetry(false).build();
    let environment = environment
        .map_err(|error| Error::internal(format!("cannot start ONNX Runtime: {error}")))?;
    environment.set_log_level(LogLevel::Error);
    Ok((environment, library))
}

#[cfg(test)]
mod tests {
    #[test]
    fn telemetry_is_off_before_any_code_runs() {
        assert_eq!(std::env::var("ORT_DISABLE_TELEMETRY").unwrap(), "1");
    }
}
