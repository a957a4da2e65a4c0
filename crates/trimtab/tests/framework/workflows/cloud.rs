//! A service that assigns its own ids and happily makes duplicates, and a controller that keeps disks in it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use trimtab::{
    Cleanup, Context, Controller, Done, Error, Result,
    external::{External, Identity},
};

use crate::support::{Widget, eventually};

pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const MOMENT: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub(super) struct Disk {
    pub(super) id: u32,
    token: String,
    name: String,
    pub(super) value: String,
}

#[derive(Default)]
pub(super) struct Inside {
    pub(super) disks: BTreeMap<u32, Disk>,
    pub(super) created: u32,
    pub(super) calls: Vec<String>,
    /// Calls like these are answered with these errors, and do nothing.
    pub(super) refusals: BTreeMap<&'static str, Error>,
    /// While this is `Some`, a create times out, and its disk waits here to land.
    pub(super) late: Option<Vec<Disk>>,
    /// Whether a delete is accepted and does not end.
    pub(super) slow_deletes: bool,
    /// After how many more beginnings and ends of calls the caller is never answered again.
    pub(super) hang_in: Option<usize>,
    pub(super) hung: bool,
}

#[derive(Clone)]
pub(super) struct Cloud {
    inside: Arc<Mutex<Inside>>,
    kind: &'static str,
    settle: Duration,
    poll: Duration,
}

impl Cloud {
    pub(super) fn new(settle: Duration, poll: Duration) -> Self {
        Self { inside: Arc::default(), kind: "disk", settle, poll }
    }

    pub(super) fn with_kind(&self, kind: &'static str) -> Self {
        Self { kind, ..self.clone() }
    }

    pub(super) fn inside(&self) -> MutexGuard<'_, Inside> {
        self.inside.lock().unwrap()
    }

    /// Such as `x=one y=one`.
    pub(super) fn disks(&self) -> String {
        let mut disks: Vec<_> =
            self.inside().disks.values().map(|disk| format!("{}={}", disk.name, disk.value)).collect();
        disks.sort();
        disks.join(" ")
    }

    pub(super) async fn until_disks(&self, wanted: &str) {
        eventually(async || Some(self.disks()).filter(|disks| disks != wanted).map_or(Ok(()), Err)).await;
    }

    pub(super) fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.inside().calls)
    }

    /// Keeps a disk with the widget's value for each of its items, and their ids in its status.
    pub(super) fn controller(&self) -> Controller<Widget> {
        let (cloud, cleaned) = (self.clone(), self.clone());
        let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
            let wanted: Vec<_> =
                widget.spec.items.iter().map(|item| (item.clone(), widget.spec.value.clone())).collect();
            let ids: Vec<_> = cx.external(&cloud).apply_all(wanted).await?.into_values().map(|disk| disk.id).collect();
            cx.status(|status| status.seen = Some(format!("{ids:?}")));
            Ok(Done::new())
        };
        let cleanup = async move |_: &Widget, cx: &Context<Widget>| cx.external(&cleaned).remove_all().await;
        Controller::new("disks", reconcile).finalizer("test.rs/disks", cleanup).backoff(MOMENT, MOMENT)
    }

    async fn call<T>(&self, call: String, act: impl FnOnce(&mut Inside) -> Result<T>) -> Result<T> {
        self.maybe_hang().await;
        let refusal = self.inside().refusals.get(&*call).cloned();
        self.inside().calls.push(call);
        let answer = refusal.map_or_else(|| act(&mut self.inside()), Err);
        self.maybe_hang().await;
        answer
    }

    async fn maybe_hang(&self) {
        let hung = {
            let mut inside = self.inside();
            inside.hung |= inside.hang_in == Some(0);
            inside.hang_in = inside.hang_in.and_then(|left| left.checked_sub(1));
            inside.hung
        };
        if hung {
            std::future::pending::<()>().await;
        }
    }
}

impl External for Cloud {
    type Spec = String;
    type State = Disk;

    fn kind(&self) -> &str {
        self.kind
    }

    async fn observe(&self, identity: &Identity) -> Result<Option<Disk>> {
        let find = |inside: &mut Inside| Ok(inside.disks.values().find(|disk| disk.token == identity.token()).cloned());
        self.call(format!("observe {}", identity.name()), find).await
    }

    async fn create(&self, identity: &Identity, value: &String) -> Result<Disk> {
        self.call(format!("create {}", identity.name()), |inside| {
            inside.created += 1;
            let (token, name) = (identity.token().into(), identity.name().into());
            let disk = Disk { id: inside.created, token, name, value: value.clone() };
            if let Some(late) = &mut inside.late {
                late.push(disk);
                return Err(Error::retry("timed out"));
            }
            inside.disks.insert(disk.id, disk.clone());
            Ok(disk)
        })
        .await
    }

    fn matches(&self, disk: &Disk, value: &String) -> bool {
        disk.value == *value
    }

    async fn update(&self, _: &Identity, disk: Disk, value: &String) -> Result<Disk> {
        self.call(format!("update {}", disk.name), |inside| {
            let stored = inside.disks.get_mut(&disk.id).unwrap();
            stored.value.clone_from(value);
            Ok(stored.clone())
        })
        .await
    }

    async fn delete(&self, disk: Disk) -> Result<Cleanup> {
        self.call(format!("delete {}", disk.name), |inside| {
            if inside.slow_deletes {
                return Ok(Cleanup::PendingFor(MOMENT));
            }
            inside.disks.remove(&disk.id);
            Ok(Cleanup::Done)
        })
        .await
    }

    fn settle_time(&self) -> Duration {
        self.settle
    }

    fn poll_interval(&self) -> Duration {
        self.poll
    }
}

/// The widget `a`.
pub(super) fn widget(value: &str, items: &[&str]) -> Widget {
    let mut widget = Widget::with("a", value);
    widget.spec.items = items.iter().map(|&item| item.into()).collect();
    widget
}
