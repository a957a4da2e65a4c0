//! The certificates that an operator issues to itself: when one is made, served and dropped.
//!
//! Each is self-signed and stands in the `caBundle` for itself, so there is no authority whose key must be kept. A
//! successor is trusted for a sixth of its life before it is served. All replicas therefore agree without talking,
//! even if their clocks do not.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::Result;

/// How far behind ours the API server's clock may be.
const BACKDATING: u64 = 3600;

/// Oldest first. This is a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Issued(Vec<Certificate>);

/// Times are in seconds since 1970, and the rest is PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Certificate {
    hosts: Vec<String>,
    issued: u64,
    expires: u64,
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Issued {
    /// Drops those that have expired, and adds one unless the newest for `hosts` has a third of its life left.
    pub(super) fn renew(&mut self, hosts: &[String], lifetime: Duration, now: SystemTime) -> Result<()> {
        let now = seconds(now);
        self.0.retain(|it| now < it.expires);
        let newest = self.0.iter().rfind(|it| it.hosts == hosts);
        if newest.is_none_or(|it| it.expires - now <= it.life() / 3) {
            self.0.push(Certificate::issue(hosts, now, now + lifetime.as_secs())?);
        }
        Ok(())
    }

    /// The newest that the API server has long trusted or, if there is none, the one that it has trusted for longest.
    pub(super) fn to_serve(&self, hosts: &[String], now: SystemTime) -> Option<&Certificate> {
        let now = seconds(now);
        let valid = || self.0.iter().filter(|it| it.hosts == hosts && now < it.expires);
        valid().rfind(|it| now.saturating_sub(it.issued) >= it.life() / 6).or_else(|| valid().next())
    }

    pub(super) fn bundle(&self) -> String {
        self.0.iter().map(|it| &*it.certificate).collect()
    }
}

impl Certificate {
    fn issue(hosts: &[String], issued: u64, expires: u64) -> Result<Self> {
        let time = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
        let (key, mut params) = (rcgen::KeyPair::generate()?, rcgen::CertificateParams::new(hosts)?);
        (params.not_before, params.not_after) = (time(issued.saturating_sub(BACKDATING)), time(expires));
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("trimtab webhooks {issued}"));
        params.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { hosts: hosts.into(), issued, expires, certificate, key: key.serialize_pem() })
    }

    fn life(&self) -> u64 {
        self.expires.saturating_sub(self.issued)
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn day(number: u32) -> SystemTime {
        SystemTime::UNIX_EPOCH + DAY * (20_000 + number)
    }

    #[test]
    fn what_is_served_was_in_the_bundle_days_before_and_stays_for_days_after() {
        let (hosts, mut issued) = (["a.svc".to_owned()], Issued::default());
        let mut days = Vec::new();
        for number in 0..200 {
            issued.renew(&hosts, DAY * 60, day(number)).unwrap();
            days.push((issued.to_serve(&hosts, day(number)).unwrap().certificate.clone(), issued.bundle()));
            assert!(issued.0.len() <= 2);
        }
        for near in days.windows(10) {
            assert!(near[0].1.contains(&near[9].0) && near[9].1.contains(&near[0].0));
        }
        days.dedup_by(|a, b| a.0 == b.0);
        assert_eq!(days.len(), 5);
    }

    #[test]
    fn another_host_or_a_long_absence_gets_a_certificate_at_once() {
        let ([a, b], mut issued) = (["a", "b"].map(|host| [host.to_owned()]), Issued::default());
        for (hosts, now, count) in [(&a, day(0), 1), (&b, day(1), 2), (&a, day(2), 2), (&a, day(100), 1)] {
            issued.renew(hosts, DAY * 60, now).unwrap();
            assert_eq!((&issued.to_serve(hosts, now).unwrap().hosts[..], issued.0.len()), (&hosts[..], count));
        }
    }

    #[test]
    fn the_stored_form_never_changes() {
        let text = r#"[{"hosts":["a.svc"],"issued":1,"expires":2,"certificate":"c","key":"k"}]"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Issued>(text).unwrap()).unwrap(), text);
    }
}
