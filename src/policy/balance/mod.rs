//! Balancers.

mod maglev;

pub(crate) use maglev::Maglev;

/// The first word of MurmurHash3 x64 128, which is polaris-go's one hash function.
fn hash64(bytes: &[u8], seed: u32) -> u64 {
    murmur3::murmur3_x64_128_of_slice(bytes, seed) as u64
}
