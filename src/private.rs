//! Files that only their owner may read.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::path::Path;

/// Creates a new file with mode 0600, and any missing directory above it with mode 0700.
pub fn create(path: &Path) -> io::Result<File> {
    let (mut directory, mut file) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut directory, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    }
    directory.recursive(true).create(path.parent().unwrap_or(Path::new("")))?;
    file.write(true).create_new(true).open(path)
}
