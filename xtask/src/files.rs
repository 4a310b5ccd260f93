//! Reading and writing files, with errors that name them.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result, ensure};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file whole or not at all, making its folder if need be.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let folder = folder_of(path)?;
        // Opened as any new file is, because a temporary file's own permissions shut others out.
        let mut file =
            tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        file.write_all(bytes)?;
        // Or a power cut could leave the new name on an empty file.
        file.as_file().sync_all()?;
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The folder that `path` is in, made if need be.
pub fn folder_of(path: &Path) -> std::io::Result<&Path> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map(|()| folder)
}

/// Refuses to let a command write its result over what it reads.
pub fn expect_different(input: &Path, output: &Path) -> Result<()> {
    let same = matches!((input.canonicalize(), output.canonicalize()), (Ok(input), Ok(output)) if input == output);
    ensure!(!same, "the result would overwrite {}", input.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_replaces_a_file_whole_and_a_failed_one_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (inner, path) = (folder.path().join("new"), folder.path().join("new/result"));
        write(&path, b"a long first result").unwrap();
        write(&path, b"second").unwrap();
        assert_eq!(read(&path).unwrap(), b"second");

        let message = write(&inner, b"over a folder").unwrap_err().to_string();
        assert_eq!(message, format!("cannot write {}", inner.display()));
        assert_eq!(
            [folder.path(), &inner].map(|folder| fs::read_dir(folder).unwrap().count()),
            [1, 1]
        );
        assert!(expect_different(&path, &inner.join("../new/result")).is_err());
    }
}
