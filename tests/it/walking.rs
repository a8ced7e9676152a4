//! Folders as people have them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use lookalike::domain::ErrorKind;
use lookalike::files::{Exclusions, Reason, Walk, path_to_id, walk, walk_excluding};
use tempfile::TempDir;

const PNG: &[u8] = b"\x89PNG\r\n\x1A\n";

/// A folder with these files in it, and its real path.
fn folder(files: &[(&str, &[u8])]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let root = folder.path().canonicalize().unwrap();
    for (name, bytes) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), bytes).unwrap();
    }
    (folder, root)
}

fn names(walk: &Walk, root: &Path) -> Vec<String> {
    walk.files.iter().map(|file| path_to_id(file.path.strip_prefix(root).unwrap())).collect()
}

#[test]
fn pictures_are_told_by_content_and_the_rest_is_counted() {
    let (_keep, root) = folder(&[
        ("My Trip/IMG 1.JPG", PNG),
        ("My Trip/._IMG 1.JPG", b"\0\x05\x16\x07"),
        ("My Trip/clip.mp4", b"\0\0\0\x18ftypmp42"),
        (".DS_Store", b"\0\0\0\x01Bud1"),
        (".thumbnails/a.png", PNG),
        ("empty.JPEG", b""),
        ("no-extension", PNG),
        ("notes.txt", b"hello"),
        ("wrong.txt", PNG),
    ]);
    let _socket = UnixListener::bind(root.join("socket.jpg")).unwrap();
    let all = walk(&[&root]).unwrap();
    let read = all.files.iter().filter(|file| file.read(100).unwrap().is_some()).count();
    let pictures = all.pictures_only();
    let expected = ["My Trip/IMG 1.JPG", "empty.JPEG", "no-extension", "wrong.txt"];
    assert_eq!(names(&pictures, &root), expected);
    assert_eq!(read, expected.len());
    assert_eq!(pictures.files[0].relative, Path::new(expected[0]));
    assert_eq!(pictures.skipped.to_string(), "3 not a picture, 3 hidden");
}

#[test]
#[cfg(target_os = "linux")]
fn a_name_that_is_not_utf8_is_found_and_read() {
    let (_keep, root) = folder(&[]);
    fs::write(root.join(OsStr::from_bytes(b"caf\xE9.png")), PNG).unwrap();
    let found = walk(&[&root]).unwrap();
    assert_eq!(names(&found, &root), ["caf\u{FFFD}E9.png"]);
    assert_eq!(found.files[0].read(100).unwrap().unwrap(), PNG);
}

#[test]
fn what_is_named_is_taken_even_if_hidden_or_not_a_picture() {
    let (_keep, root) = folder(&[(".hidden/a.png", PNG), ("notes.txt", b"hello")]);
    for paths in [["", ".hidden", "notes.txt"], ["notes.txt", ".hidden", ""]] {
        let found = walk(&paths.map(|path| root.join(path))).unwrap().pictures_only();
        assert_eq!(names(&found, &root), [".hidden/a.png", "notes.txt"]);
    }
}

#[test]
fn overlapping_arguments_and_links_give_each_file_once() {
    let (_keep, root) = folder(&[("in/z/a.png", PNG), ("in/b.png", PNG), ("out/c.png", PNG)]);
    for (target, link) in [
        ("z", "in/alias"),
        ("b.png", "in/again.png"),
        ("..", "in/z/up"),
        ("..", "in/above"),
        ("../out", "in/more"),
        ("../out", "in/more-again"),
        ("../in", "out/back"),
    ] {
        symlink(target, root.join(link)).unwrap();
    }
    for paths in [&["in"][..], &["in/z", "in/b.png", "in", "out/../in"], &["in", "in/alias/a.png"]]
    {
        let found = walk(&paths.iter().map(|path| root.join(path)).collect::<Vec<_>>()).unwrap();
        assert_eq!(names(&found, &root), ["in/b.png", "in/more/c.png", "in/z/a.png"]);
        assert_eq!(found.skipped.count(Reason::Loop), 3);
    }
}

#[test]
fn system_folders_are_skipped_in_any_case_unless_they_are_named() {
    let (_keep, root) =
        folder(&[("a.png", PNG), ("x/@eaDir/a.png", PNG), ("$Recycle.Bin/S-1/b.png", PNG)]);
    let found = walk(&[&root]).unwrap();
    assert_eq!(names(&found, &root), ["a.png"]);
    assert_eq!(found.skipped.to_string(), "2 system folder ($Recycle.Bin, @eaDir)");
    let found = walk(&[root.clone(), root.join("x/@eaDir")]).unwrap();
    assert_eq!(names(&found, &root), ["a.png", "x/@eaDir/a.png"]);
}

#[test]
fn a_pattern_matches_the_end_of_a_path_from_the_named_folder() {
    let all = ["a.gif", "b.png", "raw/c.png", "x/raw/d.png", "x/y/e.gif"];
    let (_keep, root) = folder(&[]);
    let top = root.join("above/top");
    for name in all {
        fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
        fs::write(top.join(name), PNG).unwrap();
    }
    let absolute = format!("{}/raw", top.display());
    for (pattern, left_out) in [
        ("*.gif", "ae"),
        ("*.{gif,png}", "abcde"),
        ("raw/", "cd"),
        ("x/raw", "d"),
        ("./top/raw", "c"),
        ("x/*.gif", ""),
        ("x/**/*.gif", "e"),
        ("[!a].???", "bcde"),
        ("above/**", ""),
        (&absolute, "c"),
    ] {
        let found = walk_excluding(&[&top], Exclusions::new(&[pattern.into()]).unwrap()).unwrap();
        let found = names(&found, &top);
        let missing = all.iter().filter(|&name| !found.iter().any(|found| found == name));
        let missing: String = missing.map(|name| &name[name.len() - 5..][..1]).collect();
        assert_eq!(missing, left_out, "{pattern}");
    }
    let named = [top.clone(), top.join("raw"), top.join("a.gif")];
    let exclusions = Exclusions::new(&["raw".into(), "*.gif".into()]).unwrap();
    assert_eq!(names(&walk_excluding(&named, exclusions).unwrap(), &top), all[..3]);
}

#[test]
fn hard_links_are_one_file_and_its_other_names_are_kept() {
    let (_keep, root) = folder(&[("b.png", PNG), ("copy.png", PNG)]);
    fs::hard_link(root.join("b.png"), root.join("c.png")).unwrap();
    symlink("b.png", root.join("a.png")).unwrap();
    let found = walk(&[&root]).unwrap().merge_hard_links();
    assert_eq!(names(&found, &root), ["b.png", "copy.png"]);
    assert_eq!(found.links, [root.join("a.png"), root.join("c.png")]);
    assert_eq!(found.skipped.to_string(), "1 hard link, 1 already listed");
}

#[test]
fn what_cannot_be_read_is_remembered() {
    let (_keep, root) = folder(&[("a.png", PNG), ("locked/b.png", PNG)]);
    symlink("nowhere", root.join("unmounted")).unwrap();
    symlink("itself", root.join("itself")).unwrap();
    let locked = root.join("locked");
    fs::set_permissions(&locked, Permissions::from_mode(0o000)).unwrap();
    // The superuser reads it all the same.
    let is_locked = fs::read_dir(&locked).is_err();
    let skipped = walk(&[&root]).unwrap().skipped;
    fs::set_permissions(&locked, Permissions::from_mode(0o700)).unwrap();

    assert_eq!(skipped.count(Reason::Unreadable), 2 + u64::from(is_locked));
    assert_eq!(skipped.may_hide(&locked.join("b.png")), is_locked);
    assert!(skipped.may_hide(&root.join("unmounted/c.png")));
    assert!(!skipped.may_hide(&root.join("unmounted.png")));
}

#[test]
fn a_missing_argument_is_an_error_that_names_it() {
    let (_keep, root) = folder(&[]);
    let error = walk(&[root.join("phtos")]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.message().contains("phtos"));
}

#[test]
fn only_a_picture_can_be_too_large() {
    let (_keep, root) = folder(&[("a.png", PNG), ("film.mp4", &[0; 2000])]);
    let files = walk(&[root]).unwrap().files;
    assert!(files[0].read(7).unwrap_err().message().contains("--max-image-bytes"));
    assert_eq!(files[0].read(8), Ok(Some(PNG.to_vec())));
    assert_eq!(files[1].read(7), Ok(None));
}
