//! Files that the tests write for themselves.

use std::io::Cursor;

use image::{DynamicImage, ImageFormat, RgbImage};
use lookalike::picture::Picture;

pub fn image(picture: &Picture) -> DynamicImage {
    RgbImage::from_raw(picture.width(), picture.height(), picture.rgb().into()).unwrap().into()
}

pub fn save(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// The picture in each format and depth that the `image` crate writes, named by format first.
pub fn in_every_format(picture: &Picture) -> Vec<(&'static str, Vec<u8>)> {
    let image = image(picture);
    vec![
        ("JPEG", picture.to_jpeg(95)),
        ("PNG", picture.to_png()),
        ("PNG 16-bit", save(image.to_rgba16(), ImageFormat::Png)),
        ("WebP", save(image.to_rgb8(), ImageFormat::WebP)),
        ("GIF", save(image.to_rgba8(), ImageFormat::Gif)),
        ("BMP", save(image.to_rgb8(), ImageFormat::Bmp)),
        ("TIFF", save(image.to_rgb8(), ImageFormat::Tiff)),
        ("TIFF 16-bit", save(image.to_rgb16(), ImageFormat::Tiff)),
        ("TIFF float", save(image.to_rgba32f(), ImageFormat::Tiff)),
        ("PNM", save(image.to_rgb8(), ImageFormat::Pnm)),
    ]
}

pub fn with_segment(jpeg: &[u8], marker: u8, body: &[u8]) -> Vec<u8> {
    [&jpeg[..2], &[0xFF, marker], &(body.len() as u16 + 2).to_be_bytes(), body, &jpeg[2..]].concat()
}

/// An uncompressed TIFF with a strip for each plane, and these further tags of 16-bit values.
pub fn tiff((width, height): (u16, u16), tags: &[(u16, &[u16])], planes: &[&[u8]]) -> Vec<u8> {
    let mut file = b"II*\0\0\0\0\0".to_vec();
    let (mut offsets, mut lengths) = (Vec::new(), Vec::new());
    for plane in planes {
        offsets.push(file.len() as u16);
        lengths.push(plane.len() as u16);
        file.extend(*plane);
    }
    let sizes: [(u16, &[u16]); 4] =
        [(256, &[width]), (257, &[height]), (273, &offsets), (279, &lengths)];
    let mut tags = [&sizes, tags].concat();
    tags.sort();
    let mut directory = (tags.len() as u16).to_le_bytes().to_vec();
    for (tag, values) in tags {
        // A colour profile is the one tag of bytes.
        let (kind, width) = if tag == 34_675 { (7, 1) } else { (3, 2) };
        let bytes = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width));
        let mut bytes: Vec<u8> = bytes.collect();
        if bytes.len() > 4 {
            let offset = file.len() as u32;
            file.append(&mut bytes);
            bytes.extend(offset.to_le_bytes());
        }
        bytes.resize(4, 0);
        directory.extend([tag, kind, values.len() as u16, 0].map(u16::to_le_bytes).as_flattened());
        directory.extend(bytes);
    }
    let start = file.len() as u32;
    file[4..8].copy_from_slice(&start.to_le_bytes());
    [file, directory, vec![0; 4]].concat()
}
