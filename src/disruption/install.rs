//! Tells our marks on Nodes from those of another install in the cluster.

/// An install's fingerprints. It gets a new one when its discovery rules are reloaded.
#[derive(Clone, Debug)]
pub struct Install {
    current: String,
    earlier: Vec<String>,
}

impl Install {
    pub fn new(current: String) -> Self {
        Self { current, earlier: Vec::new() }
    }

    /// What our marks are to carry.
    pub fn current(&self) -> &str {
        &self.current
    }

    pub fn has(&self, fingerprint: &str) -> bool {
        self.current == fingerprint || self.earlier.iter().any(|earlier| earlier == fingerprint)
    }

    pub fn change_to(&mut self, fingerprint: String) {
        self.earlier.push(std::mem::replace(&mut self.current, fingerprint));
        self.earlier.sort();
        self.earlier.dedup();
    }
}
