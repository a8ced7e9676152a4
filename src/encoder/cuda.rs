//! Finds NVIDIA's driver, GPUs and libraries, and says what keeps ONNX Runtime from using them.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_uint};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use itertools::Itertools;
use libloading::Library;
use ort::util::preload_dylib;
use serde::Serialize;

use super::{Device, Gpus};
use crate::domain::Error;

/// What the pinned runtime needs. Driver 580 is the first to offer it.
const CUDA_MAJOR: i32 = 13;
/// In the order of loading: each library, its folder in pip's `nvidia` package, and its pip package.
/// The runtime looks for cuDNN only at the first run, and cuDNN for NVRTC.
const LIBRARIES: [(&str, &str, &str); 6] = [
    ("libcudart.so.13", "cu13", "nvidia-cuda-runtime~=13.0"),
    ("libcublasLt.so.13", "cu13", "nvidia-cublas~=13.0"),
    ("libcublas.so.13", "cu13", "nvidia-cublas~=13.0"),
    ("libcurand.so.10", "cu13", "nvidia-curand~=10.4"),
    ("libnvrtc.so.13", "cu13", "nvidia-cuda-nvrtc~=13.0"),
    ("libcudnn.so.9", "cudnn", "nvidia-cudnn-cu13~=9.0"),
];

// From cuda.h.
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
const BLOCKING_SYNC: c_uint = 4;

/// What this machine has for the GPUs that were asked for.
#[derive(Debug, Serialize)]
pub struct Installation {
    /// The newest CUDA that the driver supports, as major and minor version.
    pub cuda: [i32; 2],
    pub gpus: Vec<Gpu>,
    pub libraries: Vec<Loaded>,
}

#[derive(Debug, Serialize)]
pub struct Gpu {
    pub number: u16,
    pub name: String,
    pub compute_capability: [i32; 2],
}

#[derive(Debug, Serialize)]
pub struct Loaded {
    pub name: &'static str,
    /// Its path, or its name if the system's loader found it. `None` if it is missing.
    pub from: Option<PathBuf>,
    #[serde(skip)]
    package: &'static str,
}

impl Installation {
    /// Also loads the libraries, because the runtime does not look where pip installs them.
    pub fn prepare(gpus: Gpus) -> Result<Self, Error> {
        let prepare = || {
            let driver = Driver::open()?;
            let cuda = driver.cuda()?;
            let gpus = gpus.numbers().map(|number| driver.prepare(number)).try_collect()?;
            Ok(Self { cuda, gpus, libraries: load_libraries() })
        };
        prepare().map_err(|cause: String| refusal(gpus, &cause))
    }

    /// What keeps the pinned runtime from running here, with the remedies.
    pub(super) fn faults(&self) -> Option<String> {
        let mut faults = Vec::new();
        if let [major @ ..CUDA_MAJOR, minor] = self.cuda {
            faults.push(format!(
                "the NVIDIA driver supports CUDA {major}.{minor}, and CUDA {CUDA_MAJOR} is needed; \
                 install driver 580 or later"
            ));
        }
        for Gpu { name, compute_capability: [major, minor], .. } in &self.gpus {
            // The build has machine code for these, and no PTX from which a driver could make more.
            if !matches!((major, minor), (7, 5) | (8, _) | (9, 0) | (12, 0)) {
                faults.push(format!(
                    "the {name} has compute capability {major}.{minor}, and Microsoft's build of \
                     ONNX Runtime runs on 7.5 to 9.0 and 12.0 only; set ORT_DYLIB_PATH to a build \
                     for this GPU"
                ));
            }
        }
        let missing = self.libraries.iter().filter(|library| library.from.is_none()).collect_vec();
        if !missing.is_empty() {
            faults.push(format!(
                "{} cannot be found; run `python3 -m pip install {}`, or add the folder to \
                 LD_LIBRARY_PATH",
                missing.iter().map(|library| library.name).join(", "),
                missing.iter().map(|library| library.package).dedup().join(" "),
            ));
        }
        (!faults.is_empty()).then(|| faults.join(". Also, "))
    }
}

pub(super) fn refusal(gpus: Gpus, cause: &str) -> Error {
    let device = Device::Cuda(gpus);
    Error::precondition(format!("cannot start CUDA on {device}: {cause}. Or use --device cpu"))
}

/// Adds the likely cause to a failure of the runtime, which may be the user's own build.
pub(super) fn explain(gpus: Gpus, failure: &str) -> Error {
    match Installation::prepare(gpus).map(|installation| installation.faults()) {
        Ok(Some(faults)) => refusal(gpus, &format!("{faults} ({})", failure.trim())),
        Ok(None) => refusal(gpus, failure.trim()),
        Err(error) => error,
    }
}

fn load_libraries() -> Vec<Loaded> {
    let from_pip = std::cell::LazyCell::new(pip_folders);
    let load = |(name, folder, package): (&'static str, &str, &'static str)| {
        let loads = |path: &PathBuf| preload_dylib(path).is_ok();
        let in_pip = |root: &PathBuf| root.join(folder).join("lib").join(name);
        let from = Some(name.into()).filter(loads);
        Loaded { name, from: from.or_else(|| from_pip.iter().map(in_pip).find(loads)), package }
    };
    LIBRARIES.map(load).into()
}

/// The folders of the `nvidia` package, as the current `python3` sees it.
fn pip_folders() -> Vec<PathBuf> {
    // Python would otherwise import from the current folder, which may hold anybody's files.
    const SCRIPT: &str = "import sys; sys.path = [path for path in sys.path if path]; \
                          import nvidia; print(*nvidia.__path__, sep='\\n')";
    let output = Command::new("python3").args(["-c", SCRIPT]).stdin(Stdio::null()).output();
    let listed = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listed).lines().map(PathBuf::from).collect()
}

/// CUDA's driver API. It stays loaded, since it keeps threads and state.
struct Driver(ManuallyDrop<Library>);

/// Calls a function of the driver, whose parameters have the types given.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr => $kind:ty),*)) => {{
        let name = stringify!($name);
        // SAFETY: each use has the signature in cuda.h, and its pointers outlive the call.
        let status = unsafe {
            let function = $driver.0.get::<unsafe extern "C" fn($($kind),*) -> c_int>(name);
            function.map(|function| function($($argument),*))
        };
        match status {
            Ok(0) => Ok(()),
            Ok(status) => Err(format!(
                "the NVIDIA driver's {name} failed with error {status}; check that nvidia-smi \
                 lists the GPU, and that CUDA_VISIBLE_DEVICES does not hide it"
            )),
            Err(_) => Err(format!("the NVIDIA driver has no {name}; install driver 580 or later")),
        }
    }};
}

impl Driver {
    fn open() -> Result<Self, String> {
        // SAFETY: the driver's initialisers are meant to run in any process.
        let library = unsafe { Library::new("libcuda.so.1") }.map_err(|_| {
            "there is no NVIDIA driver (libcuda.so.1); install one, or give the container a GPU"
        })?;
        let driver = Self(ManuallyDrop::new(library));
        call!(driver, cuInit(0 => c_uint))?;
        Ok(driver)
    }

    fn cuda(&self) -> Result<[i32; 2], String> {
        let mut version = 0;
        call!(self, cuDriverGetVersion(&raw mut version => *mut c_int))?;
        Ok([version / 1000, version % 1000 / 10])
    }

    /// Describes a GPU, and has the threads that wait for it sleep, so that decoders get the cores.
    fn prepare(&self, number: u16) -> Result<Gpu, String> {
        let (mut count, mut device, mut name) = (0, 0, [0_u8; 256]);
        call!(self, cuDeviceGetCount(&raw mut count => *mut c_int))?;
        if c_int::from(number) >= count {
            return Err(format!(
                "there is no GPU {number}; this process sees {count}, numbered from 0"
            ));
        }
        call!(self, cuDeviceGet(&raw mut device => *mut c_int, number.into() => c_int))?;
        call!(self, cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int))?;
        let attribute = |which| {
            let mut value = 0;
            call!(self, cuDeviceGetAttribute(&raw mut value => *mut c_int, which => c_int, device => c_int))
                .map(|()| value)
        };
        call!(self, cuDevicePrimaryCtxSetFlags_v2(device => c_int, BLOCKING_SYNC => c_uint))?;
        Ok(Gpu {
            number,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            compute_capability: [
                attribute(COMPUTE_CAPABILITY_MAJOR)?,
                attribute(COMPUTE_CAPABILITY_MINOR)?,
            ],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(cuda: [i32; 2], compute_capability: [i32; 2], missing: &str) -> Option<String> {
        let library = |(name, _, package): (&'static str, &str, &'static str)| Loaded {
            name,
            from: (!name.starts_with(missing)).then(|| name.into()),
            package,
        };
        let gpus = vec![Gpu { number: 0, name: "card".into(), compute_capability }];
        Installation { cuda, gpus, libraries: LIBRARIES.map(library).into() }.faults()
    }

    #[test]
    fn only_the_gpus_that_the_runtime_has_kernels_for_are_accepted() {
        for capability in [[7, 5], [8, 0], [8, 9], [9, 0], [12, 0]] {
            assert_eq!(faults([13, 0], capability, "none"), None);
        }
        for capability in [[6, 1], [7, 0], [10, 0], [12, 1]] {
            assert!(faults([13, 1], capability, "none").unwrap().contains("ORT_DYLIB_PATH"));
        }
    }

    #[test]
    fn every_fault_is_named_with_its_remedy() {
        let all = faults([12, 8], [7, 0], "libcublas").unwrap();
        for part in ["CUDA 12.8", "driver 580", "capability 7.0", "install nvidia-cublas~=13.0`"] {
            assert!(all.contains(part), "{all}");
        }
        let cudnn = faults([13, 0], [9, 0], "libcudnn").unwrap();
        assert!(cudnn.starts_with("libcudnn.so.9 cannot be found"), "{cudnn}");
    }
}
