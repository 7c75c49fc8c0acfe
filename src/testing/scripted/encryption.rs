//! Encrypted config files: AES-128-CBC whose IV is the key, and that key under the client's RSA key.

use aes::cipher::{BlockModeEncrypt, KeyIvInit, block_padding::Pkcs7};
use base64::{Engine, prelude::BASE64_STANDARD};
use rsa::{BoxedUint, pkcs1::DecodeRsaPublicKey, traits::PublicKeyParts};

use crate::wire::v1;

const DATA_KEY: [u8; 16] = *b"scripted-datakey";

pub(super) fn encrypt(content: &str) -> String {
    let cipher = cbc::Encryptor::<aes::Aes128>::new(&DATA_KEY.into(), &DATA_KEY.into());
    BASE64_STANDARD.encode(cipher.encrypt_padded_vec::<Pkcs7>(content.as_bytes()))
}

/// The tags of an encrypted file. With no public key the data key goes bare; a bad one gives `None`.
pub(super) fn tags(public_key: &str) -> Option<Vec<v1::ConfigFileTag>> {
    let key = if public_key.is_empty() { DATA_KEY.to_vec() } else { wrap(public_key)? };
    let tag = |key: &str, value| v1::ConfigFileTag { key: Some(key.into()), value: Some(value) };
    Some(vec![
        tag("internal-encryptalgo", "AES".into()),
        tag("internal-datakey", BASE64_STANDARD.encode(key)),
    ])
}

/// RSA with PKCS#1 v1.5 padding. The filler is fixed, so that tests repeat.
fn wrap(public_key: &str) -> Option<Vec<u8>> {
    let key = rsa::PublicKey::from_pkcs1_der(&BASE64_STANDARD.decode(public_key).ok()?).ok()?;
    let filler = vec![0xff; key.size() - DATA_KEY.len() - 3];
    let padded = [&[0, 2][..], &filler, &[0], &DATA_KEY].concat();
    let padded = BoxedUint::from_be_slice(&padded, key.n_bits_precision()).ok()?;
    let wrapped = padded.pow_mod(key.e(), key.n_params().modulus()).to_be_bytes();
    Some(wrapped[wrapped.len() - key.size()..].to_vec())
}
