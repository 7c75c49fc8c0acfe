//! One kind of rule of one service: the registry's document and its compiled form, swapped as one.

use std::{ops::Deref, sync::Arc};

use arc_swap::{ArcSwapOption, Guard};
use serde_json::{Value, value::RawValue};

use crate::{
    model::{Revision, ServiceKey, Skipped},
    policy::Compile,
};

/// Rules as the registry serves them.
pub(crate) struct Served {
    pub document: Box<RawValue>,
    pub revision: Revision,
    pub skipped: Vec<Skipped>,
}

pub(crate) struct Rules<T> {
    pub served: Arc<Served>,
    compiled: T,
}

impl<T> Deref for Rules<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.compiled
    }
}

#[derive(Default)]
pub(crate) struct Slot<T>(ArcSwapOption<Rules<T>>);

impl<T> Slot<T> {
    /// `None` while there are no rules. The guard is cheap, and not meant to be held over an await.
    pub(crate) fn load(&self) -> Guard<Option<Arc<Rules<T>>>> {
        self.0.load()
    }
}

/// A slot, whatever it compiles to.
pub(crate) trait AnySlot {
    fn served(&self) -> Option<Arc<Served>>;

    /// Compiles and swaps in `document`, if it differs from the one held.
    fn replace(&self, service: &ServiceKey, document: &Value) -> bool;
}

impl<T: Compile> AnySlot for Slot<T> {
    fn served(&self) -> Option<Arc<Served>> {
        self.0.load().as_ref().map(|rules| rules.served.clone())
    }

    fn replace(&self, service: &ServiceKey, document: &Value) -> bool {
        let text = serde_json::value::to_raw_value(document).ok().filter(|_| !document.is_null());
        let Some(text) = text else { return self.0.swap(None).is_some() };
        let revision = Revision::of(text.get());
        if self.served().is_some_and(|served| served.revision == revision) {
            return false;
        }
        let mut skipped = Vec::new();
        let compiled = T::compile(document, &mut skipped);
        for Skipped { kind, rule, reason } in &skipped {
            tracing::debug!(%service, ?kind, rule, reason, "a rule is not in force");
        }
        let served = Arc::new(Served { document: text, revision, skipped });
        self.0.store(Some(Arc::new(Rules { served, compiled })));
        true
    }
}
