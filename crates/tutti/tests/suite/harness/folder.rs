//! Running the command, and reading the workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tutti_bundle::{Bundle, Program};

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| {
            panic!("{command:?}: {error}; `cargo xtask test` provides the tools")
        });
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), stdout, stderr }
    }
}

/// A temporary directory in which to run the command.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write<'a>(&self, name: &'a str, contents: impl AsRef<[u8]>) -> &'a str {
        std::fs::write(self.path(name), contents).unwrap();
        name
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `tutti`, under the command in `TUTTI_WRAPPER` if there is one, such as a sanitizer.
    pub fn command(&self, arguments: &str) -> Command {
        let (wrapper, binary) = (
            env::var("TUTTI_WRAPPER").unwrap_or_default(),
            env::var("TUTTI").unwrap_or(env!("CARGO_BIN_EXE_tutti").into()),
        );
        let mut words =
            wrapper.split_whitespace().chain([binary.as_str()]).chain(arguments.split_whitespace());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.0).env("TUTTI_CACHE", self.path("cache"));
        command.env_remove("CUDA_DEVICE_MAX_CONNECTIONS");
        command
    }

    pub fn tutti(&self, arguments: &str) -> Output {
        Output::of(&mut self.command(arguments))
    }

    pub fn succeeds(&self, arguments: &str) -> Output {
        let output = self.tutti(arguments);
        assert_eq!(output.code, Some(0), "tutti {arguments}\n{}{}", output.stdout, output.stderr);
        output
    }

    /// Checks the exit code, and that standard error has `message`.
    pub fn fails(&self, code: i32, arguments: &str, message: &str) {
        let output = self.tutti(arguments);
        assert!(
            output.code == Some(code) && output.stderr.contains(message),
            "tutti {arguments}\nwanted {code} and {message:?}, got {output:#?}"
        );
    }
}

pub fn compile(kernel: &str, options: &str) -> Vec<Program> {
    let folder = Folder::new();
    let source = if kernel.contains('\n') { folder.write("kernel.tutti", kernel) } else { kernel };
    folder.succeeds(&format!("compile {source} {options} -o bundle"));
    Bundle::read(&folder.path("bundle")).unwrap().programs
}

/// The workspace, or its copy in the GPU runner.
pub fn root() -> PathBuf {
    env::var_os("TUTTI_ROOT")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), PathBuf::from)
}

/// The files in a folder of the workspace, in order.
pub fn files(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        root().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into()
}
