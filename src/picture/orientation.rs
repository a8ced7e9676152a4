//! Turns a picture upright. That is done last, when it is small.

use image::metadata::Orientation;

use super::Picture;
use super::resample::View;

/// The orientation in an Exif block. Like viewers, it takes a missing or broken one for upright.
pub fn from_exif(exif: Option<&[u8]>) -> Orientation {
    exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))
        .and_then(Orientation::from_exif_chunk)
        .unwrap_or(Orientation::NoTransforms)
}

/// An orientation as steps: reverse the stored rows, reverse their order, then swap the axes.
#[derive(Clone, Copy)]
pub struct Turn {
    mirror: bool,
    flip: bool,
    transpose: bool,
}

impl From<Orientation> for Turn {
    fn from(orientation: Orientation) -> Self {
        let exif = orientation.to_exif();
        Self {
            mirror: matches!(exif, 2 | 3 | 7 | 8),
            flip: matches!(exif, 3 | 4 | 6 | 7),
            transpose: exif >= 5,
        }
    }
}

impl Turn {
    /// Takes a pair from stored axes to upright ones, or back.
    pub fn size<T>(self, (across, down): (T, T)) -> (T, T) {
        if self.transpose { (down, across) } else { (across, down) }
    }

    pub fn stored_view(self, upright: View) -> View {
        let (width, height) = self.size((upright.width, upright.height));
        let (across, down) = self.size((upright.across, upright.down));
        let reverse =
            |[start, end]: [f64; 2], yes| if yes { [1.0 - end, 1.0 - start] } else { [start, end] };
        View { across: reverse(across, self.mirror), down: reverse(down, self.flip), width, height }
    }

    pub fn upright(self, stored: Picture) -> Picture {
        if !(self.mirror || self.flip || self.transpose) {
            return stored;
        }
        let (width, height) = self.size((stored.width(), stored.height()));
        Picture::from_fn(width, height, |x, y| {
            let (x, y) = self.size((x, y));
            let x = if self.mirror { stored.width() - 1 - x } else { x };
            let y = if self.flip { stored.height() - 1 - y } else { y };
            stored.pixel(x, y)
        })
    }
}
