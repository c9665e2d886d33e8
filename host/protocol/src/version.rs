//! The versions of A2A.

use a2a_host_config::Settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// 1.0
    Current,
    /// 0.3
    Legacy,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::Current, Self::Legacy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "1.0",
            Self::Legacy => "0.3",
        }
    }

    pub fn is_served(self, settings: &Settings) -> bool {
        settings.server.protocol_versions.iter().any(|name| name == self.name())
    }
}
