//! Finding the model's files in a folder, or fetching them from the model hub.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig};

/// A file's name in a model folder, and its path on the hub.
type File = (&'static str, &'static str);

const WEIGHTS: File = ("model.safetensors", "timm/resnet18.a1_in1k/resolve/main/model.safetensors");
/// The model's own repository does not name its classes. This one has ImageNet's, in the same order.
const LABELS: File = ("labels.json", "microsoft/resnet-50/resolve/main/config.json");

pub struct Model {
    pub weights: PathBuf,
    labels: PathBuf,
}

impl Model {
    pub fn in_folder(folder: PathBuf) -> Result<Self> {
        let [weights, labels] = [WEIGHTS, LABELS].map(|(name, _)| folder.join(name));
        ensure!(weights.is_file(), "there is no {}\n\n{}", weights.display(), instructions());
        Ok(Self { weights, labels })
    }

    /// Fetches whichever files the user's cache lacks.
    pub fn download() -> Result<Self> {
        let cache = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache =
            cache.with_context(|| format!("there is no home folder\n\n{}", instructions()))?;
        let folder = cache.join("cubeconv").join("resnet18.a1_in1k");
        fetch(&folder, WEIGHTS)
            .map_err(|error| anyhow!("cannot fetch the model: {error:#}\n\n{}", instructions()))?;
        if let Err(error) = fetch(&folder, LABELS) {
            eprintln!("The classes will have numbers and no names: {error:#}");
        }
        Self::in_folder(folder)
    }

    /// The classes' names, or none if the folder has no list of them.
    pub fn labels(&self) -> Result<BTreeMap<usize, String>> {
        #[derive(Deserialize)]
        struct Config {
            id2label: BTreeMap<usize, String>,
        }
        if !self.labels.exists() {
            return Ok(BTreeMap::new());
        }
        let config = serde_json::from_slice::<Config>(&crate::read(&self.labels)?);
        Ok(config.with_context(|| format!("{} has no `id2label`", self.labels.display()))?.id2label)
    }
}

fn fetch(folder: &Path, (name, source): File) -> Result<()> {
    let path = folder.join(name);
    if path.is_file() {
        return Ok(());
    }
    let offline = variable("HF_HUB_OFFLINE").map(|value| value.to_lowercase());
    ensure!(
        !matches!(offline.as_deref(), Some("1" | "true" | "yes" | "on")),
        "HF_HUB_OFFLINE is set"
    );
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    // Renamed once it is whole, so that a broken download is never taken for the file.
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(30), |text| text.parse());
    let patience = Duration::from_secs(seconds.context("HF_HUB_DOWNLOAD_TIMEOUT is no number")?);
    eprintln!("Fetching {}", address(source));
    let request = ureq::get(address(source))
        .config()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_connect(Some(patience))
        .timeout_per_read(Some(patience))
        .build();
    io::copy(&mut request.call()?.into_body().into_reader(), &mut partial)?;
    partial.persist(path)?;
    Ok(())
}

fn address(source: &str) -> String {
    let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    format!("{}/{source}", hub.trim_end_matches('/'))
}

fn instructions() -> String {
    let [weights, labels] =
        [WEIGHTS, LABELS].map(|(name, source)| format!("{name:17}  from {}", address(source)));
    format!("Put these in a folder, and name it with --model:\n  {weights}\n  {labels} (optional)")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
