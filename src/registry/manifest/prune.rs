//! Deleting what a manifest does not list.
//!
//! Only what an export would show is pruned, and only within the caller's grants. A service or
//! namespace that still holds something stays, as if it had been created on first use.

use foldhash::HashSet;

use crate::{
    model::Error,
    registry::{
        config,
        key::Key,
        naming::{Namespace, Service},
        record::Record,
        txn::Txn,
    },
};

pub(super) fn prune(txn: &mut Txn, listed: &HashSet<Key>) -> Result<(), Error> {
    let mut unlisted: Vec<Record> = (txn.rows().rev())
        .filter(|(key, record)| record.is_declared() && !listed.contains(key))
        .filter(|(_, record)| txn.who.check_record(record).is_ok())
        .map(|(_, record)| record.clone())
        .collect();
    // Whether a service stays depends on its aliases, so they go first.
    unlisted
        .sort_by_key(|record| !matches!(record, Record::Service(one) if one.alias_for.is_some()));
    for record in unlisted {
        let key = record.key();
        let in_use = txn.any_member(&key).is_some();
        match record {
            Record::File(file) => config::delete(txn, &file),
            Record::Service(service) if in_use => {
                let (namespace, name) = (service.namespace.clone(), service.name.clone());
                txn.put(Service { namespace, name, ..Service::default() })
            }
            Record::Namespace(namespace) if in_use => {
                txn.put(Namespace { name: namespace.name.clone(), ..Namespace::default() })
            }
            _ => txn.delete(&key),
        }?;
    }
    Ok(())
}
