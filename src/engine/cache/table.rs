//! The cached services by name, within their bounds.
//!
//! At a bound a new name takes the place of the least recently used entry that can be spared, at a
//! limited rate: a flood of made-up names grows neither memory nor upstream traffic.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::{Options, Service};
use crate::model::{Error, ErrorCode, ServiceKey};

/// New names admitted each second while a bound is reached.
const REPLACEMENTS_PER_SECOND: u32 = 100;

type ByNamespace = HashMap<Box<str>, HashMap<Box<str>, Arc<Service>>>;

pub(super) struct Table {
    services: RwLock<ByNamespace>,
    len: AtomicUsize,
    /// Entries that have had their answer, or their outage, and hold nothing.
    pub vacant: AtomicUsize,
    replacements: Mutex<(Instant, u32)>,
    /// Removed entries whose files are still on disk.
    pub removed: Mutex<Vec<ServiceKey>>,
}

impl Table {
    pub fn new() -> Self {
        Self {
            services: RwLock::default(),
            len: AtomicUsize::new(0),
            vacant: AtomicUsize::new(0),
            replacements: Mutex::new((Instant::now(), 0)),
            removed: Mutex::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Service>> {
        self.services.read().get(namespace)?.get(name).cloned()
    }

    /// The entries that list services.
    pub fn listings(&self) -> Vec<Arc<Service>> {
        self.services.read().values().filter_map(|names| names.get("")).cloned().collect()
    }

    /// The entries that `keep` accepts. It runs under the table's read lock, so it must be brief.
    pub fn select(&self, mut keep: impl FnMut(&Service) -> bool) -> Vec<Arc<Service>> {
        let services = self.services.read();
        services
            .values()
            .flat_map(HashMap::values)
            .filter(|service| keep(service))
            .cloned()
            .collect()
    }

    /// At the bound on unknown names it asks whether this one `is_known`.
    pub fn insert(
        &self,
        key: &ServiceKey,
        options: &Options,
        is_known: impl FnOnce() -> bool,
    ) -> Result<Arc<Service>, Error> {
        if self.vacant.load(Relaxed) >= options.max_unknown && !is_known() {
            self.make_room("max_unknown", options.max_unknown, false)?;
        } else if self.len() >= options.max_services {
            self.make_room("max_services", options.max_services, true)?;
        }
        let mut services = self.services.write();
        let names = services.entry(key.namespace.as_str().into()).or_default();
        let entry = names.entry(key.name.as_str().into()).or_insert_with(|| {
            self.len.fetch_add(1, Relaxed);
            Arc::new(Service::new(key.clone()))
        });
        Ok(entry.clone())
    }

    /// Removes `service` unless somebody else still has it.
    pub fn remove(&self, service: Arc<Service>) -> bool {
        let mut services = self.services.write();
        let Some(names) = services.get_mut(service.key.namespace.as_str()) else { return false };
        // One reference is the table's, and one is ours.
        let listed =
            names.get(service.key.name.as_str()).is_some_and(|it| Arc::ptr_eq(it, &service));
        if !listed || Arc::strong_count(&service) > 2 {
            return false;
        }
        names.remove(service.key.name.as_str());
        if names.is_empty() {
            services.remove(service.key.namespace.as_str());
        }
        self.len.fetch_sub(1, Relaxed);
        let subscription = service.subscription.lock();
        self.vacant.fetch_sub(subscription.vacant.into(), Relaxed);
        if subscription.on_disk {
            self.removed.lock().push(service.key.clone());
        }
        true
    }

    /// Keeps the count of vacant entries true after an answer or a failure for `service`.
    pub fn recount(&self, service: &Service) {
        let vacant = service.is_vacant();
        match (std::mem::replace(&mut service.subscription.lock().vacant, vacant), vacant) {
            (false, true) => self.vacant.fetch_add(1, Relaxed),
            (true, false) => self.vacant.fetch_sub(1, Relaxed),
            _ => 0,
        };
    }

    fn make_room(&self, key: &str, limit: usize, spare_idle: bool) -> Result<(), Error> {
        if self.may_replace() && self.spare(spare_idle).is_some_and(|spare| self.remove(spare)) {
            return Ok(());
        }
        let detail = format!("too many service names at once: the limit `cache.{key}` is {limit}");
        Err(Error::new(ErrorCode::Overloaded, detail))
    }

    fn may_replace(&self) -> bool {
        let (now, mut window) = (Instant::now(), self.replacements.lock());
        if now >= window.0 + Duration::from_secs(1) {
            *window = (now, 0);
        }
        window.1 = window.1.saturating_add(1);
        window.1 <= REPLACEMENTS_PER_SECOND
    }

    fn spare(&self, spare_idle: bool) -> Option<Arc<Service>> {
        let services = self.services.read();
        let unshared =
            services.values().flat_map(HashMap::values).filter(|it| Arc::strong_count(it) == 1);
        let spare = unshared.filter_map(|service| {
            let subscription = service.subscription.lock();
            let spare = subscription.vacant || (spare_idle && subscription.idle);
            spare.then_some((subscription.last_used, service))
        });
        spare.min_by_key(|(last_used, _)| *last_used).map(|(_, service)| service.clone())
    }
}
