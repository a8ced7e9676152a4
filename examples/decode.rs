//! Decodes a picture as the default model sees it: `decode FILE OUT.png [TIMES]`.

use std::{env, error::Error, fs};

use lookalike::picture::{Decoder, Limits, Resize};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let (Some(path), Some(out)) = (arguments.next(), arguments.next()) else {
        return Err("usage: decode FILE OUT.png [TIMES]".into());
    };
    let times: u32 = arguments.next().map_or(Ok(1), |times| times.parse())?;

    let (file, decoder) = (fs::read(path)?, Decoder::new(Limits::default()));
    let decode = || decoder.decode(&file, &Resize::Squeeze { width: 224, height: 224 });
    for _ in 1..times {
        decode()?;
    }
    Ok(fs::write(out, decode()?.to_png())?)
}
