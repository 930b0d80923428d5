//! Brings a watch's feed up to a complete list.

use std::sync::Arc;

use super::{
    feed::{Listing, Position, too_many},
    route::Caller,
    task::Watch,
    watched::{self, Watched},
};
use crate::{
    budget::Tenant,
    cluster::Fault,
    model::{Kind, Lack},
};

/// How new a list of pods must be. All other lists are of the latest state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    Latest,
    /// No older than what the feed has seen. A watch from there brings the rest.
    NoOlder,
}

impl<T: Watched> Watch<T> {
    pub async fn list(&self, caller: &Caller<'_>, freshness: Freshness) -> Result<(), Fault> {
        // A list of many objects takes far more memory than one by name.
        let weight = if self.query.name().is_some() { 1 } else { Tenant::REQUESTS / 3 };
        let _permit = self.permits(caller).acquire_many(weight).await;
        let kind = self.query.kind;
        let history = &self.settings.history;
        let seen = self.feed.lock().position();
        let mut listing = Err(Fault::NotFound);
        for api in watched::apis(kind) {
            if matches!(listing, Err(Fault::NotFound)) {
                listing = self.list_from(api, caller, freshness).await;
            }
        }
        let had_a_version = seen.is_some_and(|seen| seen.version > 0);
        let mut listing = match listing {
            // An absent name is an empty list. Where it is a 404, there is no version to watch from.
            Err(Fault::NotFound) if kind != Kind::TrustBundle && self.query.name().is_some() && !had_a_version => {
                Listing { api: "", position: Position { epoch: history.epoch(), version: 0 }, items: Vec::new() }
            }
            listing => listing?,
        };
        if let Some(seen) = seen.filter(|seen| listing.position.epoch == seen.epoch && listing.position < *seen) {
            history.compare(seen.epoch, seen.version, listing.position.version);
            listing.position.epoch += 1;
        }
        history.saw(listing.position.version);
        self.feed.lock().replace(listing);
        Ok(())
    }

    async fn list_from(
        &self,
        api: &'static str,
        caller: &Caller<'_>,
        freshness: Freshness,
    ) -> Result<Listing<T>, Fault> {
        let kind = self.query.kind;
        if kind == Kind::Pod {
            match self.list_from_cache(api, caller, freshness).await {
                // The cache is behind, because no pod has changed for a while.
                Err(Fault::Expired) => {}
                outcome => return outcome,
            }
        }
        match self.pages(api, watched::list_url(api, &self.query, ""), caller).await {
            // The server checks the right before it looks for the API, so one that is off is forbidden too.
            Err(Fault::Forbidden)
                if kind == Kind::TrustBundle && !caller.api.serves(api, kind.plural(), &caller.token).await? =>
            {
                Err(Fault::NotFound)
            }
            outcome => outcome,
        }
    }

    /// To list one node's pods with no version, a server before 1.31 reads every pod of the cluster from etcd.
    ///
    /// Its cache may lag, and a pod missing from the list would lose its volumes. So the list is given a version
    /// that it must be no older than.
    async fn list_from_cache(
        &self,
        api: &'static str,
        caller: &Caller<'_>,
        freshness: Freshness,
    ) -> Result<Listing<T>, Fault> {
        let latest = self.latest_version(caller).await?;
        let seen = self.feed.lock().position().filter(|seen| seen.epoch == self.settings.history.epoch());
        let at_least = seen.filter(|_| freshness == Freshness::NoOlder).map_or(latest, |seen| seen.version);
        self.pages(api, watched::cached_list_url(api, &self.query, at_least), caller).await
    }

    /// For the pods only. It starts a new epoch if the version has gone back.
    pub async fn latest_version(&self, caller: &Caller<'_>) -> Result<u64, Fault> {
        let history = &self.settings.history;
        let epoch = history.epoch();
        let seen = history.highest();
        let url = watched::latest_version_url(watched::apis(self.query.kind)[0], &self.query);
        let latest = watched::decode_page::<T>(self.query.kind, &caller.api.list(&url, &caller.token).await?)?.version;
        history.compare(epoch, seen, latest);
        Ok(latest)
    }

    async fn pages(&self, api: &'static str, mut url: String, caller: &Caller<'_>) -> Result<Listing<T>, Fault> {
        let kind = self.query.kind;
        let max_bytes = self.settings.max_bytes;
        let epoch = self.settings.history.epoch();
        let mut items = Vec::new();
        // What the feed holds already keeps its room, wherever it comes in the list.
        let mut held = self.feed.lock().held_bytes();
        loop {
            let body = caller.api.list(&url, &caller.token).await?;
            let page = self.parse(body, move |json| watched::decode_page::<T>(kind, json)).await?;
            if let Some(sample) = page.items.first() {
                self.feed.lock().has_room_for(items.len() + page.items.len(), sample)?;
            }
            for item in page.items {
                let weight = item.weight();
                held = held.saturating_sub(self.feed.lock().weight_of(&item.key()));
                let stub =
                    if held + weight > max_bytes.0 { item.withhold(too_many(max_bytes), Lack::Limit) } else { None };
                let item = stub.map_or_else(|| self.copies.share(item), Arc::new);
                held += item.weight();
                items.push((item, weight));
            }
            if page.next_page.is_empty() {
                return Ok(Listing { api, position: Position { epoch, version: page.version }, items });
            }
            url = watched::list_url(api, &self.query, &page.next_page);
        }
    }
}
