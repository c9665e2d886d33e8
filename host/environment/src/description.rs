//! Describes the sandbox to the model, so that the model does not spend turns discovering its restrictions.

use crate::config::EnvironmentConfig;
use crate::volumes::{DirectoryLayout, VolumeSet};

/// A monorepo may have hundreds.
const MAX_LISTED_DIRECTORIES: usize = 10;

pub(crate) fn describe_sandbox(
    config: &EnvironmentConfig,
    layout: &DirectoryLayout,
    volumes: &VolumeSet,
) -> String {
    let workspace = layout.visible_workspace.display();
    let mut lines = vec![match layout.original {
        Some(_) => format!(
            "You work in a private copy of the project at {workspace}. Your changes to files that git does not \
             ignore go back to the user as a patch, whether or not you commit them. You cannot push. Ignored \
             files such as `.env` and build output were not copied."
        ),
        None => format!("You work directly in {workspace}."),
    }];

    let mut directories: Vec<_> =
        volumes.list_dependency_directories().map(|it| it.to_string_lossy()).collect();
    if directories.len() > MAX_LISTED_DIRECTORIES {
        directories.truncate(MAX_LISTED_DIRECTORIES);
        directories.push("and others".into());
    }
    if !directories.is_empty() {
        let mount_note = " They are mount points: you can empty them, but not remove or rename them.";
        lines.push(format!(
            "The project's dependencies are installed, and you may change them: {}.{}",
            directories.join(", "),
            if layout.uses_overlays { mount_note } else { "" }
        ));
    }
    if config.is_confined() {
        lines.push(
            "You can write to that directory, `$HOME` and `$TMPDIR`. The user's toolchains are on `PATH`, read-only. \
             You have no root rights and none of the user's credentials, so do not try `sudo` or a global install."
                .into(),
        );
        let origins = match config.origins.as_slice() {
            [] => "No package index or other site is granted yet".into(),
            origins => format!("These origins are granted: {}", origins.join(", ")),
        };
        lines.push(format!(
            "Tests may listen on loopback. All other connections go through the HTTP proxy in `$HTTPS_PROXY`, with \
             no DNS or SSH. {origins}. For another origin, the proxy may ask the user, and otherwise answers 403 \
             with the reason. If the reason says that the user is being asked, try again later. If not, tell the \
             user which origin you need, and do not look for a way around the proxy. Package managers may work \
             offline, from their caches."
        ));
        lines.push("A command that passes a limit on memory, processes or disk space is killed.".into());
    }
    format!("# Your sandbox\n\n- {}", lines.join("\n- "))
}
