//! Tables of the directory layouts and variables of specific development tools.

use std::path::PathBuf;

use a2a_host_config::PackageCache::{self, Cargo, Go, Gradle, Maven, Npm, Pip, Uv};

/// Variables that children inherit from the host. They select a toolchain or a locale, and contain no secret.
pub const INHERITED_VARIABLES: [&str; 13] = [
    "CONDA_PREFIX",
    "GOROOT",
    "GOTOOLCHAIN",
    "GRADLE_HOME",
    "JAVA_HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "MAVEN_HOME",
    "PYENV_VERSION",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
];

/// Inherited variables that name an installation prefix, which need not be on `PATH`.
pub const PREFIX_VARIABLES: [&str; 4] = ["GOROOT", "GRADLE_HOME", "JAVA_HOME", "MAVEN_HOME"];

/// Files that may contain credentials, relative to an installation prefix or a dependency directory.
pub const CREDENTIAL_FILES: [&str; 7] =
    [".condarc", ".env", ".netrc", ".npmrc", "conf/settings.xml", "etc/npmrc", "pip.conf"];

/// A prefix that contains the first path is dedicated to one toolchain, which also reads the other paths.
pub const PREFIX_LAYOUTS: [(&str, &[&str]); 6] = [
    // A JDK, and version 8 of it.
    ("lib/modules", &["conf", "jmods", "release"]),
    ("jre/lib", &["jre", "release"]),
    // Go.
    ("pkg/tool", &["VERSION", "api", "go.env", "pkg", "src"]),
    // Maven.
    ("bin/m2.conf", &["boot", "conf/logging"]),
    // A conda environment.
    ("conda-meta", &["aarch64-conda-linux-gnu", "go", "share", "ssl", "x86_64-conda-linux-gnu"]),
    // Homebrew.
    ("Cellar", &["Cellar", "opt", "share"]),
];

/// Distributions link files of `/usr` into the directories of `/etc` whose names start with the first
/// string. The other strings are the entries to allow.
pub const SYSTEM_CONFIGURATION: [(&str, &[&str]); 4] = [
    (
        "java",
        &[
            "accessibility.properties",
            "jfr",
            "jvm-aarch64.cfg",
            "jvm-amd64.cfg",
            "logging.properties",
            "net.properties",
            "psfont.properties.ja",
            "psfontj2d.properties",
            "security",
            "sound.properties",
            "swing.properties",
        ],
    ),
    ("maven", &["logging", "m2.conf"]),
    ("pki", &["java"]),
    ("python3", &["sitecustomize.py"]),
];

/// A tool's data directory on the host.
pub struct ToolDirectory {
    /// The tool's own variable, which overrides the default.
    pub variable: Option<&'static str>,
    /// A variable that names the parent directory, and that directory's default within the user's home.
    base: (&'static str, &'static str),
    name: &'static str,
}

const HOME: (&str, &str) = ("HOME", "");
const USER_CACHE: (&str, &str) = ("XDG_CACHE_HOME", ".cache");

impl ToolDirectory {
    const fn new(variable: &'static str, base: (&'static str, &'static str), name: &'static str) -> Self {
        Self { variable: Some(variable), base, name }
    }

    /// The canonical path, if the directory exists.
    pub fn resolve(&self) -> Option<PathBuf> {
        let read_path = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let find_default = || {
            let base = read_path(self.base.0).or_else(|| Some(std::env::home_dir()?.join(self.base.1)))?;
            Some(base.join(self.name))
        };
        self.variable.and_then(read_path).or_else(find_default)?.canonicalize().ok()
    }
}

/// A tool that installs toolchains in a directory of its own, which it finds through `root.variable`.
pub struct VersionManager {
    pub root: ToolDirectory,
    /// The subdirectory that contains one prefix for each version.
    pub versions: &'static str,
    pub other_readable: &'static [&'static str],
}

pub const VERSION_MANAGERS: [VersionManager; 3] = [
    VersionManager {
        root: ToolDirectory::new("RUSTUP_HOME", HOME, ".rustup"),
        versions: "toolchains",
        other_readable: &["settings.toml", "update-hashes"],
    },
    VersionManager {
        root: ToolDirectory::new("PYENV_ROOT", HOME, ".pyenv"),
        versions: "versions",
        other_readable: &["bin", "libexec", "plugins", "pyenv.d", "shims", "version"],
    },
    VersionManager {
        root: ToolDirectory::new("UV_PYTHON_INSTALL_DIR", ("XDG_DATA_HOME", ".local/share"), "uv/python"),
        versions: "",
        other_readable: &[],
    },
];

/// A package manager's download cache. A conversation has a private one, which `location.variable` names.
pub struct CacheLayout {
    pub cache: PackageCache,
    /// The private cache's name in a conversation's `caches` directory.
    pub directory: &'static str,
    pub location: ToolDirectory,
    /// The subdirectories that are shared through an overlay. None contains credentials.
    pub shared: &'static [&'static str],
    /// The subdirectories that are shared without an overlay. The tool never rewrites a large file in them.
    pub linked: &'static [&'static str],
}

pub const CACHE_LAYOUTS: [CacheLayout; 8] = [
    CacheLayout {
        cache: Cargo,
        directory: "cargo",
        location: ToolDirectory::new("CARGO_HOME", HOME, ".cargo"),
        shared: &["git", "registry"],
        linked: &["git/db", "registry/cache", "registry/index"],
    },
    CacheLayout {
        cache: Go,
        directory: "go",
        location: ToolDirectory::new("GOMODCACHE", ("GOPATH", "go"), "pkg/mod"),
        shared: &[""],
        linked: &["cache/download"],
    },
    CacheLayout {
        cache: Go,
        directory: "go-build",
        location: ToolDirectory::new("GOCACHE", USER_CACHE, "go-build"),
        shared: &[""],
        linked: &[],
    },
    CacheLayout {
        cache: Gradle,
        directory: "gradle",
        location: ToolDirectory::new("GRADLE_USER_HOME", HOME, ".gradle"),
        shared: &["caches/modules-2", "wrapper/dists"],
        linked: &["caches/modules-2/files-2.1", "wrapper/dists"],
    },
    CacheLayout {
        cache: Maven,
        directory: "maven",
        // The JVM property `maven.repo.local` names the private one.
        location: ToolDirectory { variable: None, base: HOME, name: ".m2/repository" },
        shared: &[""],
        linked: &[""],
    },
    CacheLayout {
        cache: Npm,
        directory: "npm",
        location: ToolDirectory::new("npm_config_cache", HOME, ".npm"),
        shared: &["_cacache"],
        linked: &["_cacache"],
    },
    CacheLayout {
        cache: Pip,
        directory: "pip",
        location: ToolDirectory::new("PIP_CACHE_DIR", USER_CACHE, "pip"),
        shared: &["http-v2", "wheels"],
        linked: &["http-v2", "wheels"],
    },
    CacheLayout {
        cache: Uv,
        directory: "uv",
        location: ToolDirectory::new("UV_CACHE_DIR", USER_CACHE, "uv"),
        shared: &[""],
        // uv installs a package by linking the cache's files, which must therefore be regular files.
        linked: &[],
    },
];

/// A manifest or lock file, the programs that a project with it needs, and their caches.
pub type ProjectFile = (&'static str, &'static [&'static str], &'static [PackageCache]);

/// `*` matches any text.
pub const PROJECT_FILES: [ProjectFile; 29] = [
    ("CMakeLists.txt", &["cmake", "cc"], &[]),
    ("Cargo.lock", &["cargo"], &[Cargo]),
    ("Cargo.toml", &["cargo", "cc"], &[Cargo]),
    ("Gemfile", &["ruby", "bundle"], &[]),
    ("Gemfile.lock", &[], &[]),
    ("Makefile", &["make"], &[]),
    ("Pipfile.lock", &["pipenv"], &[Pip]),
    ("build.gradle*", &["java", "gradle"], &[Gradle]),
    ("bun.lock", &["bun"], &[]),
    ("composer.json", &["php", "composer"], &[]),
    ("composer.lock", &[], &[]),
    ("go.mod", &["go"], &[Go]),
    ("go.sum", &[], &[]),
    ("gradle-wrapper.properties", &[], &[Gradle]),
    ("libs.versions.toml", &[], &[]),
    ("npm-shrinkwrap.json", &["npm"], &[Npm]),
    ("package-lock.json", &["npm"], &[Npm]),
    ("package.json", &["node"], &[Npm]),
    ("pnpm-lock.yaml", &["pnpm"], &[]),
    ("poetry.lock", &["poetry"], &[]),
    ("pom.xml", &["java", "mvn"], &[Maven]),
    ("pyproject.toml", &["python3"], &[Pip]),
    ("requirements*.txt", &["python3"], &[Pip]),
    ("rust-toolchain*", &[], &[]),
    ("settings.gradle*", &[], &[]),
    ("setup.cfg", &["python3"], &[Pip]),
    ("setup.py", &["python3"], &[Pip]),
    ("uv.lock", &["uv"], &[Uv]),
    ("yarn.lock", &["yarn"], &[]),
];

/// A repository that has the script does not need the program.
pub const WRAPPER_SCRIPTS: [(&str, &str); 2] = [("gradle", "gradlew"), ("mvn", "mvnw")];

pub fn find_project_file(file_name: &str) -> Option<&'static ProjectFile> {
    PROJECT_FILES.iter().find(|(pattern, ..)| match pattern.split_once('*') {
        Some((prefix, suffix)) => file_name.starts_with(prefix) && file_name.ends_with(suffix),
        None => file_name == *pattern,
    })
}

/// The argument with which a program prints its version.
pub fn get_version_argument(program: &str) -> &'static str {
    match program {
        "go" => "version",
        "java" => "-version",
        _ => "--version",
    }
}
