//! A picture of the middle slices of some volumes.

use std::{
    fs,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result};
use image::{GrayImage, ImageFormat, Luma};

use super::Volumes;

const TILE: u32 = 128;
const GAP: u32 = 4;

/// Writes a PNG with a row for each of `rows` and a column for each volume. 0 is black and 1 white.
pub fn write_slices(path: &Path, rows: &[&Volumes]) -> Result<()> {
    let extent = |tiles: usize| tiles as u32 * (TILE + GAP) - GAP;
    let picture = GrayImage::from_fn(extent(rows[0].len()), extent(rows.len()), |x, y| {
        let [(column, x), (row, y)] =
            [x, y].map(|at| ((at / (TILE + GAP)) as usize, at % (TILE + GAP)));
        if x >= TILE || y >= TILE {
            return Luma([128]);
        }
        let Volumes { edge, values } = rows[row];
        let [x, y] = [x, y].map(|at| at as usize * edge / TILE as usize);
        Luma([(255.0 * values[((column * edge + edge / 2) * edge + y) * edge + x]) as u8])
    });
    let write = || -> Result<()> {
        let folder = std::path::absolute(path)?.with_file_name("");
        fs::create_dir_all(&folder)?;
        let mut file =
            tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        let mut writer = BufWriter::new(&mut file);
        picture.write_to(&mut writer, ImageFormat::Png)?;
        writer.flush()?;
        drop(writer);
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
