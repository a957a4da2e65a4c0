//! Checks, from the replicas' request logs alone, that each write came from the one that had the right to it.

use std::{collections::BTreeMap, time::Instant};

use serde_json::Value;
use sha2::{Digest, Sha256};
use trimtab_cluster::{Match, Proxy, Request};

/// The shard of a page, as docs/stored-format.md defines it.
pub(super) fn shard_of(namespace: &str, page: &str) -> u8 {
    Sha256::digest(format!("{namespace}/{page}"))[0]
}

/// Who has each shard after a write to the Lease, unless it only renews. A replica is known by the end of its name.
fn holders_after(write: &Request) -> Option<BTreeMap<u8, String>> {
    let (body, id) = (write.json()?, |name: &Value| name.as_str().unwrap().rsplit('_').next().unwrap().to_owned());
    let Some(operations) = body.as_array() else {
        return Some((0..=255).map(|shard| (shard, id(&body["spec"]["holderIdentity"]))).collect());
    };
    let change =
        operations.iter().find(|it| it["op"] != "test" && it["path"].as_str().unwrap().ends_with("~1shards"))?;
    let seats: Vec<Value> = serde_json::from_str(change["value"].as_str().unwrap_or("[]")).unwrap();
    let mut holders = BTreeMap::new();
    for seat in seats {
        for run in seat["shards"].as_str().unwrap().split_terminator(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            holders.extend((first.parse().unwrap()..=last.parse().unwrap()).map(|shard| (shard, id(&seat["replica"]))));
        }
    }
    Some(holders)
}

/// The end of the name under which the replica behind `proxy` has claimed the Lease, if it has.
fn id_of(proxy: &Proxy) -> Option<String> {
    proxy.requests(Match::writes().resource("leases")).iter().find_map(|write| {
        let body = write.json()?;
        let heartbeat = |it: &Value| Some(it["path"].as_str()?.split_once("heartbeat.trimtab.rs~1")?.1.to_owned());
        match body.as_array() {
            Some(operations) => operations.iter().filter(|it| it["op"] == "add").find_map(heartbeat),
            None => Some(body["spec"]["holderIdentity"].as_str()?.rsplit_once('_')?.1.to_owned()),
        }
    })
}

/// A shard counts as lost from the moment that the write which takes it is sent, and a request counts even if it never
/// got through. Returns each replica's number of writes.
pub(super) fn check(proxies: &[&Proxy]) -> Vec<usize> {
    let stored = proxies.iter().flat_map(|proxy| proxy.requests(Match::writes().resource("leases")));
    let stored = stored.filter(|write| write.status.is_some_and(|status| status < 300));
    let history: BTreeMap<Instant, _> =
        stored.filter_map(|write| Some((write.started, holders_after(&write)?))).collect();
    let check_one = |proxy: &&Proxy| {
        let (id, mut writes) = (id_of(proxy), proxy.requests(Match::writes()));
        writes.retain(|write| write.namespace.is_some() && !["leases", "events"].contains(&&*write.resource));
        for write in &writes {
            // A page's children bear its name.
            let shard = shard_of(write.namespace.as_ref().unwrap(), write.name.as_ref().unwrap());
            let holder = history.range(..write.started).next_back().and_then(|(_, holders)| holders.get(&shard));
            assert!(holder.is_some() && holder == id.as_ref(), "{id:?} wrote {}, which was {holder:?}'s", write.path);
        }
        writes.len()
    };
    proxies.iter().map(check_one).collect()
}
