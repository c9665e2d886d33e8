use std::path::Path;

/// Returns the directories in which a coding agent looks for project settings: `workspace`, and its
/// ancestors up to the root of its git repository.
pub fn list_project_directories(workspace: &Path) -> Vec<&Path> {
    let root_index = workspace.ancestors().position(|directory| directory.join(".git").exists()).unwrap_or(0);
    workspace.ancestors().take(root_index + 1).collect()
}
