//! The few calls of libheif that decoding needs, looked up at run time so that building needs
//! nothing and only HEIC and AVIF fail where it is absent.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::planes::{Coding, Plane};

#[cfg(not(target_os = "macos"))]
const NAMES: &[&str] = &["libheif.so.1"];
#[cfg(target_os = "macos")]
const NAMES: &[&str] = &["/opt/homebrew/lib/libheif.1.dylib", "libheif.1.dylib"];

/// As a colour space or a chroma layout: whatever the codec gives.
const AS_CODED: c_int = 99;

#[derive(Clone, Copy)]
pub enum Channel {
    Luma = 0,
    BlueChroma = 1,
    RedChroma = 2,
    Red = 3,
    Green = 4,
    Blue = 5,
    Opacity = 6,
}

/// A context, an image handle or an image: libheif's own.
type Object = *mut c_void;

#[repr(C)]
struct Status {
    code: c_int,
    subcode: c_int,
    message: *const c_char,
}

/// The leading fields of `heif_color_profile_nclx`.
#[repr(C)]
struct Nclx {
    version: u8,
    primaries: c_int,
    transfer: c_int,
    matrix: c_int,
    full_range: u8,
}

pub enum Failure {
    NoCodec,
    Unsupported(String),
    Invalid(String),
}

impl Status {
    fn check(self) -> Result<(), Failure> {
        // SAFETY: libheif promises a message with every status, valid until the next call.
        let message =
            || unsafe { CStr::from_ptr(self.message) }.to_string_lossy().trim().to_owned();
        match (self.code, self.subcode) {
            (0, _) => Ok(()),
            (4, 3000) | (11, _) => Err(Failure::NoCodec),
            (3 | 4 | 6, _) => Err(Failure::Unsupported(message())),
            _ => Err(Failure::Invalid(message())),
        }
    }
}

macro_rules! library {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            loaded: libloading::Library,
        }

        impl Library {
            fn load(name: &str) -> Result<Self, libloading::Error> {
                // SAFETY: each signature is that of `heif.h`, whose ABI is fixed for the major
                // version in `name`, and the library stays loaded beside the pointers.
                unsafe {
                    let loaded = libloading::Library::new(name)?;
                    Ok(Self { $($name: *loaded.get(concat!("heif_", stringify!($name)))?,)* loaded })
                }
            }
        }
    };
}

library! {
    context_alloc() -> Object;
    context_free(Object);
    context_read_from_memory_without_copy(Object, *const u8, usize, *const c_void) -> Status;
    context_get_primary_image_handle(Object, *mut Object) -> Status;
    image_handle_release(Object);
    image_handle_get_width(Object) -> c_int;
    image_handle_get_height(Object) -> c_int;
    image_handle_get_luma_bits_per_pixel(Object) -> c_int;
    image_handle_has_alpha_channel(Object) -> c_int;
    image_handle_is_premultiplied_alpha(Object) -> c_int;
    image_handle_get_raw_color_profile_size(Object) -> usize;
    image_handle_get_raw_color_profile(Object, *mut u8) -> Status;
    nclx_color_profile_free(*mut Nclx);
    decode_image(Object, *mut Object, c_int, c_int, *const c_void) -> Status;
    image_release(Object);
    image_has_channel(Object, c_int) -> c_int;
    image_get_width(Object, c_int) -> c_int;
    image_get_height(Object, c_int) -> c_int;
    image_get_bits_per_pixel_range(Object, c_int) -> c_int;
    image_get_nclx_color_profile(Object, *mut *mut Nclx) -> Status;
    image_get_plane_readonly(Object, c_int, *mut c_int) -> *const u8;
}

impl Library {
    pub fn get() -> Option<&'static Self> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        let load = || {
            let library = NAMES.iter().find_map(|name| Self::load(name).ok())?;
            // SAFETY: `heif_init` has this signature and takes null. It loads the codec plugins;
            // versions that lack it have none, and a plugin that fails shows as a missing codec.
            unsafe {
                type Init = unsafe extern "C" fn(*const c_void) -> Status;
                library.loaded.get::<Init>("heif_init").map(|init| init(null())).ok();
            }
            Some(library)
        };
        LIBRARY.get_or_init(load).as_ref()
    }
}

/// A parsed file and its primary picture. Both pointers are valid until it is dropped.
pub struct Container<'file> {
    library: &'static Library,
    context: Object,
    handle: Object,
    file: PhantomData<&'file [u8]>,
}

impl<'file> Container<'file> {
    pub fn open(library: &'static Library, file: &'file [u8]) -> Result<Self, Failure> {
        // SAFETY: the context reads `file`, which outlives it, and `Drop` frees whatever was made.
        unsafe {
            let context = (library.context_alloc)();
            let mut this = Self { library, context, handle: null_mut(), file: PhantomData };
            let read = library.context_read_from_memory_without_copy;
            read(context, file.as_ptr(), file.len(), null()).check()?;
            (library.context_get_primary_image_handle)(context, &mut this.handle).check()?;
            Ok(this)
        }
    }

    fn ask(&self, getter: unsafe extern "C" fn(Object) -> c_int) -> u32 {
        // SAFETY: every caller passes a getter of image handles, and the handle is valid.
        unsafe { getter(self.handle) }.try_into().unwrap_or(0)
    }

    pub fn size(&self) -> (u32, u32) {
        let library = self.library;
        (self.ask(library.image_handle_get_width), self.ask(library.image_handle_get_height))
    }

    /// Whether a sample has more than 8 bits.
    pub fn is_deep(&self) -> bool {
        self.ask(self.library.image_handle_get_luma_bits_per_pixel) > 8
    }

    pub fn has_alpha(&self) -> bool {
        self.ask(self.library.image_handle_has_alpha_channel) != 0
    }

    pub fn is_premultiplied(&self) -> bool {
        self.ask(self.library.image_handle_is_premultiplied_alpha) != 0
    }

    pub fn icc(&self) -> Option<Vec<u8>> {
        let Self { library, handle, .. } = *self;
        // SAFETY: the handle is valid, and `icc` has the size that libheif asked for.
        unsafe {
            let size = (library.image_handle_get_raw_color_profile_size)(handle);
            let mut icc = (size > 0).then(|| vec![0; size])?;
            (library.image_handle_get_raw_color_profile)(handle, icc.as_mut_ptr()).check().ok()?;
            Some(icc)
        }
    }

    /// The picture's planes, upright.
    pub fn decode(&self) -> Result<Image, Failure> {
        let mut image = Image { library: self.library, object: null_mut() };
        let decode = self.library.decode_image;
        // SAFETY: the handle is valid, and null selects the default options.
        unsafe { decode(self.handle, &mut image.object, AS_CODED, AS_CODED, null()) }.check()?;
        Ok(image)
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        // SAFETY: each is freed once, and libheif accepts a null handle.
        unsafe {
            (self.library.image_handle_release)(self.handle);
            (self.library.context_free)(self.context);
        }
    }
}

pub struct Image {
    library: &'static Library,
    object: Object,
}

impl Image {
    pub fn plane(&self, channel: Channel) -> Option<Plane<'_>> {
        let (library, object, channel) = (self.library, self.object, channel as c_int);
        let positive = |number: c_int| u32::try_from(number).ok().filter(|&number| number > 0);
        // SAFETY: the image is valid and has the channel. A plane is `stride` bytes for each of its
        // rows, and lives as long as its image.
        unsafe {
            positive((library.image_has_channel)(object, channel))?;
            let width = positive((library.image_get_width)(object, channel))?;
            let height = positive((library.image_get_height)(object, channel))?;
            let bits = positive((library.image_get_bits_per_pixel_range)(object, channel))?;
            let mut stride = 0;
            let start = (library.image_get_plane_readonly)(object, channel, &mut stride);
            let length = positive(stride)? as usize * height as usize;
            let samples = (!start.is_null()).then(|| std::slice::from_raw_parts(start, length))?;
            Some(Plane { size: (width, height), bits, samples })
        }
    }

    pub fn coding(&self) -> Option<Coding> {
        let mut nclx = null_mut();
        // SAFETY: the image is valid, and `nclx` is read between a successful call and its release.
        unsafe {
            (self.library.image_get_nclx_color_profile)(self.object, &mut nclx).check().ok()?;
            let &Nclx { primaries, transfer, matrix, full_range, .. } = nclx.as_ref()?;
            (self.library.nclx_color_profile_free)(nclx);
            let [primaries, transfer, matrix] = [primaries, transfer, matrix].map(|n| n as u8);
            Some(Coding { primaries, transfer, matrix, full_range: full_range != 0 })
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: it is released once, and libheif accepts null.
        unsafe { (self.library.image_release)(self.object) }
    }
}
