//! A map that only grows, so that reading it takes no lock and writes nothing.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::OnceLock,
};

use foldhash::fast::RandomState;
use smallvec::SmallVec;

/// A key as the very bytes that `Hash` feeds a hasher, so that borrowed parts need no owned twin.
#[derive(Default)]
pub(super) struct Key(SmallVec<[u8; 128]>);

impl Key {
    #[inline]
    pub(super) fn set(&mut self, parts: impl Hash) {
        parts.hash(self);
    }
}

impl Hasher for Key {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        static HASHER: OnceLock<RandomState> = OnceLock::new();
        HASHER.get_or_init(RandomState::default).hash_one(&*self.0)
    }
}

/// A binary tree in which the bits of a key's hash lead the way.
pub(super) struct Memo<V>(OnceLock<Box<Node<V>>>);

struct Node<V> {
    key: Box<[u8]>,
    value: V,
    below: [Memo<V>; 2],
}

impl<V> Memo<V> {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(super) fn entry_bytes(key: &Key) -> usize {
        size_of::<Node<V>>() + key.0.len()
    }

    #[inline]
    pub(super) fn get(&self, key: &Key) -> Option<&V> {
        let (mut node, mut way) = (self.0.get()?, key.finish());
        while *node.key != *key.0 {
            node = node.below[(way & 1) as usize].0.get()?;
            way = way.rotate_right(1);
        }
        Some(&node.value)
    }

    /// Keeps the value of whoever came first.
    pub(super) fn insert(&self, key: &Key, value: V) -> &V {
        let below = [Self::new(), Self::new()];
        let mut new = Box::new(Node { key: key.0[..].into(), value, below });
        let (mut memo, mut way) = (self, key.finish());
        loop {
            let refused = memo.0.set(new).err();
            let node = memo.0.wait();
            match refused {
                Some(refused) if *node.key != *key.0 => new = refused,
                _ => return &node.value,
            }
            memo = &node.below[(way & 1) as usize];
            way = way.rotate_right(1);
        }
    }
}
