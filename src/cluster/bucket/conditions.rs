//! The test of a store's conditional writes, on which the log and the checkpoints rely.

use bytes::Bytes;
use futures::future::try_join_all;

use super::objects::Objects;
use crate::cluster::random_name;
use crate::domain::{Error, Result};

const RACERS: u8 = 4;

/// Fails unless, of several who create one name or replace one revision, at most one succeeds.
pub async fn check(objects: &Objects) -> Result<()> {
    let race = async |_| {
        let name = format!("probes/{}", random_name::<16>());
        let ignored = ignored_condition(objects, &name).await?;
        objects.delete([name]).await.map(|()| ignored)
    };
    match try_join_all((0..4).map(race)).await?.into_iter().flatten().next() {
        None => Ok(()),
        Some((deed, header)) => Err(Error::precondition(format!(
            "the store {} let two writers {deed} one object, so it could lose acknowledged writes; \
             use one that honours {header} atomically",
            objects.url()
        ))),
    }
}

async fn ignored_condition(
    objects: &Objects,
    name: &str,
) -> Result<Option<(&'static str, &'static str)>> {
    let create = |racer| objects.create(name, Bytes::from(vec![racer]));
    if !has_one_winner(objects, name, 0, create).await? {
        return Ok(Some(("create", "If-None-Match")));
    }
    let first = objects.revision(name).await?;
    let first = first.ok_or_else(|| objects.failure("what was just written cannot be read"))?;
    let replace = |racer| objects.replace(name, first.clone(), Bytes::from(vec![racer]));
    let is_atomic = has_one_winner(objects, name, 100, replace).await?;
    Ok((!is_atomic).then_some(("replace", "If-Match")))
}

/// Races writers that are numbered from `first`, and then tries a latecomer.
async fn has_one_winner<F: Future<Output = Result<bool>>>(
    objects: &Objects,
    name: &str,
    first: u8,
    write: impl Fn(u8) -> F,
) -> Result<bool> {
    let mut won = try_join_all((first..first + RACERS).map(&write)).await?;
    won.push(write(first + RACERS).await?);
    let kept = objects.get(name).await?;
    // There may be no winner among the racers: a store can refuse all who collide, and one whose
    // answer was lost is told, when it tries again, that it lost.
    let mut winners = (first..).zip(won).filter(|&(_, won)| won);
    Ok(winners.all(|(racer, _)| kept.as_deref() == Some(&[racer])))
}
