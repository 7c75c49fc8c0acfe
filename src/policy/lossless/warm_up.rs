//! Warm-up: a new instance's weight climbs to its full value.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WarmUp {
    enable: bool,
    interval_second: u32,
    curvature: u32,
    enable_overload_protection: bool,
    overload_protection_threshold: u32,
}
