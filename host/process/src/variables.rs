//! The denylist of environment variables that a plugin may not set for a child.

use crate::error::ProcessError;

/// Variables that the host sets, or that make a shell, a loader or an interpreter run other code.
const DENIED_NAMES: &str = "PATH HOME TMPDIR SHELL ENV IFS CDPATH SHELLOPTS BASHOPTS PS4 PROMPT_COMMAND ZDOTDIR \
    GCONV_PATH GLIBC_TUNABLES LOCPATH NLSPATH HOSTALIASES OPENSSL_CONF OPENSSL_ENGINES OPENSSL_MODULES \
    NODE_OPTIONS NODE_PATH BUN_OPTIONS BUN_BE_BUN ELECTRON_RUN_AS_NODE \
    PYTHONPATH PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE PYTHONINSPECT PYTHONBREAKPOINT PYTHONWARNINGS \
    PERL5OPT PERL5LIB PERL5DB PERLLIB RUBYOPT RUBYLIB CLASSPATH JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS \
    DOTNET_STARTUP_HOOKS EDITOR VISUAL PAGER BROWSER LESSOPEN SSH_ASKPASS \
    GIT_EXEC_PATH GIT_EXTERNAL_DIFF GIT_ASKPASS GIT_EDITOR GIT_PAGER GIT_PROXY_COMMAND GIT_TEMPLATE_DIR";
const DENIED_PREFIXES: [&str; 6] = ["LD_", "DYLD_", "BASH_", "LUA_", "GIT_CONFIG", "GIT_SSH"];

/// Ignores case, as many programs do for the proxy variables.
pub(crate) fn check_variable(name: &str) -> Result<(), ProcessError> {
    let uppercase_name = name.to_ascii_uppercase();
    let is_denied = name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        || DENIED_NAMES.split_ascii_whitespace().any(|denied| denied == uppercase_name)
        || DENIED_PREFIXES.iter().any(|prefix| uppercase_name.starts_with(prefix))
        || uppercase_name.ends_with("_PROXY");
    if is_denied { Err(ProcessError::Variable(name.into())) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_that_inject_code_are_rejected() {
        let names = "PATH HOME LD_PRELOAD DYLD_INSERT_LIBRARIES NODE_OPTIONS BASH_ENV PYTHONPATH https_proxy \
            No_Proxy npm_config_proxy GIT_CONFIG_COUNT GIT_SSH_COMMAND PATH=/tmp:X BASH_FUNC_ls%% ";
        for name in names.split(' ') {
            assert_eq!(check_variable(name), Err(ProcessError::Variable(name.into())));
        }
    }

    #[test]
    fn program_settings_are_accepted() {
        for name in
            ["ANTHROPIC_BASE_URL", "CODEX_HOME", "PYTHONUNBUFFERED", "GIT_AUTHOR_NAME", "LANG", "OLD_X"]
        {
            assert_eq!(check_variable(name), Ok(()));
        }
    }
}
