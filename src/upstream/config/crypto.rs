//! Encrypted files: base64 of AES-128-CBC whose IV is the key.
//!
//! The key comes with the file: under the RSA key that the get brought, or bare if it brought none.
//! Making an RSA key takes a good part of a second, so it is made only once an encrypted file has
//! been seen, and no read waits for it.

use std::sync::{Arc, Once, OnceLock};

use aes::cipher::{BlockModeDecrypt, KeyIvInit, block_padding::Pkcs7};
use base64::{Engine, prelude::BASE64_STANDARD};
use rsa::pkcs1::EncodeRsaPublicKey;
use tokio::task::spawn_blocking;

use crate::{
    model::{Error, ErrorCode},
    wire::v1::ClientConfigFileInfo,
};

pub(super) const ALGORITHM: &str = "AES";
pub(super) const ALGORITHM_TAG: &str = "internal-encryptalgo";
pub(super) const KEY_TAG: &str = "internal-datakey";
pub(super) const MARK_TAG: &str = "internal-encrypted";
const RSA_BITS: usize = 2048;

pub(super) struct Keys {
    making: Once,
    pair: OnceLock<Pair>,
}

struct Pair {
    private: rsa::PrivateKey,
    /// Base64 of PKCS#1 DER.
    public: String,
}

pub(super) fn is_encrypted(file: &ClientConfigFileInfo) -> bool {
    file.encrypted == Some(true) || tag(file, KEY_TAG).is_some()
}

fn tag<'a>(file: &'a ClientConfigFileInfo, key: &str) -> Option<&'a str> {
    let tag = file.tags.iter().find(|tag| tag.key.as_deref() == Some(key))?;
    tag.value.as_deref().filter(|value| !value.is_empty())
}

impl Keys {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { making: Once::new(), pair: OnceLock::new() })
    }

    pub(super) fn public(&self) -> Option<String> {
        self.pair.get().map(|pair| pair.public.clone())
    }

    /// The plain content of an encrypted file.
    pub(super) async fn decrypt(
        self: &Arc<Self>,
        file: ClientConfigFileInfo,
    ) -> Result<String, Error> {
        self.making.call_once(|| {
            let keys = self.clone();
            spawn_blocking(move || Pair::generate().map(|pair| keys.pair.set(pair).is_ok()));
        });
        let keys = self.clone();
        let opened = spawn_blocking(move || keys.open(&file)).await;
        opened.unwrap_or(Err("the agent is stopping")).map_err(|cause| {
            Error::new(ErrorCode::UpstreamUnavailable, format!("cannot decrypt the file: {cause}"))
        })
    }

    fn open(&self, file: &ClientConfigFileInfo) -> Result<String, &'static str> {
        if tag(file, ALGORITHM_TAG) != Some(ALGORITHM) {
            return Err("its algorithm is not AES");
        }
        let key = self.data_key(file).ok_or("it came with no usable key")?;
        let cipher_text = BASE64_STANDARD.decode(file.content.as_deref().unwrap_or_default());
        let cipher_text = cipher_text.or(Err("its content is not base64"))?;
        // Polaris leaves empty content as it is.
        if cipher_text.is_empty() {
            return Ok(String::new());
        }
        let cipher = cbc::Decryptor::<aes::Aes128>::new(&key.into(), &key.into());
        let plain = cipher.decrypt_padded_vec::<Pkcs7>(&cipher_text).ok();
        plain.and_then(|plain| String::from_utf8(plain).ok()).ok_or("its key does not fit")
    }

    fn data_key(&self, file: &ClientConfigFileInfo) -> Option<[u8; 16]> {
        let sent = BASE64_STANDARD.decode(tag(file, KEY_TAG)?).ok()?;
        let unwrapped = || self.pair.get()?.private.pkcs1v15_decrypt(&sent).ok()?.try_into().ok();
        sent[..].try_into().ok().or_else(unwrapped)
    }
}

impl Pair {
    fn generate() -> Option<Self> {
        let private = rsa::PrivateKey::new(&mut rand::rng(), RSA_BITS).ok()?;
        let public =
            BASE64_STANDARD.encode(private.as_public_key().to_pkcs1_der().ok()?.as_bytes());
        Some(Self { private, public })
    }
}
