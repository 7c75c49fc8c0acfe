//! Reads wrapper fields as Go does: an absent one is its type's zero.

use crate::wire::v1;

macro_rules! getters {
    ($($message:ident { $($text:ident),* $(; $($field:ident: $type:ty),*)? })*) => {$(
        impl v1::$message {
            $(pub(super) fn $text(&self) -> &str {
                self.$text.as_deref().unwrap_or_default()
            })*
            $($(pub(super) fn $field(&self) -> $type {
                self.$field.unwrap_or_default()
            })*)?
        }
    )*};
}

getters! {
    Instance { id, namespace, service, vpc_id, host, protocol, version; port: u32, weight: u32, healthy: bool }
    Service { namespace, name, revision }
    DiscoverResponse { ; code: u32 }
    ClientConfigFileInfo { namespace, group, file_name, public_key; version: u64, encrypted: bool }
    ConfigClientResponse { ; code: u32 }
    ConfigFile { namespace, group, name, content }
    ConfigFileGroup { namespace, name }
    ConfigFileGroupRequest { revision }
    ConfigFilePublishInfo { namespace, group, file_name, content, md5 }
    ConfigFileRelease { namespace, group, file_name, name }
    ConfigFileTag { key, value }
}
