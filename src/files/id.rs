//! Paths as ids, which must be UTF-8, and back.
//!
//! A byte that is not UTF-8 is written as U+FFFD and two hexadecimal digits. So is each byte of a
//! U+FFFD that was in the name already, which keeps two paths from sharing an id. Every other
//! character stands for itself.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const MARK: &str = "\u{FFFD}";

pub fn path_to_id(path: &Path) -> String {
    let escape = |bytes: &[u8]| -> String {
        bytes.iter().map(|&byte| MARK.to_owned() + &hex::encode_upper([byte])).collect()
    };
    let chunks = path.as_os_str().as_bytes().utf8_chunks();
    let escaped_mark = escape(MARK.as_bytes());
    chunks.map(|c| c.valid().replace(MARK, &escaped_mark) + &escape(c.invalid())).collect()
}

/// The inverse of [`path_to_id`].
pub fn id_to_path(id: &str) -> PathBuf {
    let mut parts = id.split(MARK);
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).and_then(|digits| hex::decode(digits).ok()) {
            Some(byte) => bytes.extend(byte.into_iter().chain(part[2..].bytes())),
            None => bytes.extend(MARK.bytes().chain(part.bytes())),
        }
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn ordinary_names_are_their_own_ids() {
        for name in ["/a/50% off.jpg", "caf%C3%A9.png", r"back\xE9slash", "照片 é.JPG"] {
            assert_eq!(path_to_id(Path::new(name)), name);
            assert_eq!(id_to_path(name), Path::new(name));
        }
    }

    #[test]
    fn every_mix_of_awkward_bytes_comes_back() {
        let alphabet = [0xEF, 0xBF, 0xBD, 0xE9, b'E', b'9'];
        for number in 0..6usize.pow(6) {
            let name = [0, 1, 2, 3, 4, 5].map(|place| alphabet[number / 6usize.pow(place) % 6]);
            let path = Path::new(OsStr::from_bytes(&name));
            assert_eq!(id_to_path(&path_to_id(path)).as_os_str(), path.as_os_str());
        }
        assert_eq!(path_to_id(Path::new(OsStr::from_bytes(b"caf\xE9.jpg"))), "caf\u{FFFD}E9.jpg");
    }
}
