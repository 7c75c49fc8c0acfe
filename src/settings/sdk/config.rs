//! The config keys of a `polaris.yaml`.

use super::Import;
use crate::model::Error;

pub(super) fn import(_: &mut Import) -> Result<(), Error> {
    Ok(())
}
