//! Which model made the codes of a file, and whether they may enter a collection.

use crate::domain::{Error, Result, excerpt};

/// The model whose codes a collection holds.
#[derive(Clone)]
pub struct Expected {
    pub collection: String,
    pub model: String,
    pub fingerprint: String,
    /// The user has said that codes which carry no fingerprint are this model's.
    pub is_vouched_for: bool,
}

impl Expected {
    /// Checks what the user said of the codes: a model's name, or its fingerprint.
    pub fn vouch(&mut self, said: &str) -> Result<()> {
        let Self { collection, model, fingerprint, .. } = &*self;
        if said != model && said != fingerprint {
            return Err(Error::precondition(format!(
                "the codes are said to be from {}, but the collection {collection} has the model \
                 {model} (fingerprint {fingerprint}); name another collection with --collection",
                excerpt(said)
            )));
        }
        self.is_vouched_for = true;
        Ok(())
    }

    /// Checks the fingerprint that a record carries.
    pub fn admit(&self, carried: Option<&str>) -> Result<()> {
        let Self { collection, model, fingerprint, is_vouched_for } = self;
        match carried {
            Some(carried) if carried.eq_ignore_ascii_case(fingerprint) => Ok(()),
            None if *is_vouched_for => Ok(()),
            Some(carried) => Err(Error::precondition(format!(
                "it was made by the model with the fingerprint {}, but the collection {collection} \
                 has {model} ({fingerprint}); codes of different models cannot be compared, so name \
                 another collection with --collection",
                excerpt(carried)
            ))),
            None => Err(Error::precondition(format!(
                "it does not say which model made it, and the collection {collection} takes only \
                 codes of {model}; if that model did, give --fingerprint {fingerprint}, and \
                 otherwise name another collection with --collection"
            ))),
        }
    }
}
