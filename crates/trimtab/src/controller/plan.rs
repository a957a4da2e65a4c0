//! A controller as its passes know it: declarations merged and tied to the cache.

use std::{any::TypeId, sync::Arc, time::Duration};

use super::{
    Access, Blueprint, Erased, Finalizer,
    watch::{Declaration, Mapper},
};
use crate::{
    Done, Error, Result,
    cache::{Cache, Extract, IndexId, Indexer},
    context::RustType,
    format,
    interest::Lens,
    kind::{Kind, KindId},
    metrics::{ControllerMetrics, Metrics},
    object::Key,
    pass::StatusShape,
};

pub(crate) struct Plan {
    pub(crate) name: Arc<str>,
    pub(crate) child_manager: Arc<str>,
    pub(crate) patch_manager: Arc<str>,
    pub(crate) primary: Primary,
    /// Each kind once, the primary's included.
    pub(crate) kinds: Vec<Declared>,
    pub(crate) reconcile: Erased<Done>,
    pub(crate) finalizer: Option<Finalizer>,
    pub(crate) status: StatusShape,
    pub(crate) generation_only: bool,
    pub(crate) timeout: Duration,
    pub(crate) metrics: ControllerMetrics,
}

pub(crate) struct Primary {
    pub(crate) id: KindId,
    pub(crate) kind: Arc<Kind>,
}

/// All that one controller has declared about one kind.
pub(crate) struct Declared {
    pub(crate) id: KindId,
    pub(crate) kind: Arc<Kind>,
    rust_types: Vec<TypeId>,
    access: Access,
    pub(crate) prunes_data: bool,
    pub(crate) retired: bool,
    /// By the primary's UID, if the kind is owned.
    pub(crate) children: Option<IndexId>,
    /// By the primary's key, if the kind has mappers.
    pub(crate) mapper: Option<IndexId>,
    pub(crate) indexes: Vec<(&'static str, IndexId)>,
}

/// The declaration that a call needs.
pub(crate) struct Wanted<'a> {
    pub(crate) rust_type: RustType,
    /// The API version and kind, where the type does not settle them.
    pub(crate) kind: Option<(&'a str, &'a str)>,
    pub(crate) access: Access,
}

impl Plan {
    pub(crate) fn new(blueprint: Blueprint, status: StatusShape, cache: &mut Cache, metrics: &Metrics) -> Self {
        let name: Arc<str> = blueprint.name.into();
        let id = cache.add_kind(&blueprint.primary.kind);
        let primary = Primary { id, kind: cache.kind(id).clone() };

        let all = [blueprint.primary].into_iter().chain(blueprint.others);
        let mut all: Vec<_> = all.map(|declaration| (cache.add_kind(&declaration.kind), declaration)).collect();
        all.sort_by_key(|(id, _)| *id);
        let kinds = all.chunk_by(|(a, _), (b, _)| a == b).map(|same_kind| {
            let declarations: Vec<_> = same_kind.iter().map(|(_, declaration)| declaration).collect();
            Declared::merge(same_kind[0].0, &declarations, &name, primary.kind.namespaced, cache)
        });
        Self {
            kinds: kinds.collect(),
            child_manager: format::child_manager(&name).into(),
            patch_manager: format::patch_manager(&name).into(),
            metrics: metrics.controller(&name),
            name,
            primary,
            reconcile: blueprint.reconcile,
            finalizer: blueprint.finalizer,
            status,
            generation_only: matches!(blueprint.lens, Lens::Generation),
            timeout: blueprint.timeout,
        }
    }

    /// The declaration of Secrets, if the controller's code can get hold of any.
    pub(crate) fn secrets(&self) -> Option<&Declared> {
        self.kinds.iter().find(|declared| declared.kind.is_secret())
    }

    /// The declaration that allows a call, or an error that names the line to add.
    pub(crate) fn find(&self, wanted: &Wanted<'_>) -> Result<&Declared> {
        let fits = |declared: &&Declared| {
            let resource = &declared.kind.resource;
            declared.rust_types.contains(&wanted.rust_type.id)
                && wanted.kind.is_none_or(|kind| kind == (&resource.api_version, &resource.kind))
        };
        let mut found = self.kinds.iter().filter(fits);
        let advice = match (found.next(), found.next()) {
            (Some(declared), None) if declared.access >= wanted.access => return Ok(declared),
            (Some(_), Some(_)) => "declares several untyped kinds: say which is meant with `.kind(…)`".into(),
            _ => format!("needs `{}`", wanted.line()),
        };
        Err(Error::terminal(format_args!("the controller {} {advice}", self.name)).reason("Undeclared"))
    }
}

impl Wanted<'_> {
    fn line(&self) -> String {
        let (name, kind) = (self.rust_type, self.kind.map_or("…", |(_, kind)| kind));
        match (self.access, name.is_untyped()) {
            (Access::Read, false) => format!(".reads::<{name}>()"),
            (Access::Write, false) => format!(".watch(Watch::<{name}>::new().writable())"),
            (Access::Own, false) => format!(".owns::<{name}>()"),
            (Access::Read, true) => format!(".watch(Watch::untyped({kind}, …))"),
            (Access::Write, true) => format!(".watch(Watch::untyped({kind}, …).writable())"),
            (Access::Own, true) => format!(".watch(Watch::untyped({kind}, …).owned())"),
        }
    }
}

impl Declared {
    fn merge(
        id: KindId,
        all: &[&Declaration],
        controller: &Arc<str>,
        namespaced_primary: bool,
        cache: &mut Cache,
    ) -> Self {
        let access = all.iter().map(|declaration| declaration.access).max().unwrap_or(Access::Read);
        let mappers: Vec<_> = all.iter().flat_map(|declaration| declaration.mappers.iter().cloned()).collect();
        let mapper = (!mappers.is_empty()).then(|| Indexer::Custom(primary_keys(mappers, namespaced_primary)));
        let indexes = all.iter().flat_map(|declaration| &declaration.indexes);
        Self {
            id,
            kind: cache.kind(id).clone(),
            rust_types: all.iter().map(|declaration| declaration.rust_type.id).collect(),
            access,
            prunes_data: all.iter().any(|declaration| declaration.prunes_data),
            retired: all.iter().any(|declaration| declaration.retired),
            children: (access == Access::Own).then(|| cache.add_index(id, Indexer::Owner(controller.clone()))),
            mapper: mapper.map(|indexer| cache.add_index(id, indexer)),
            indexes: indexes
                .map(|(name, values)| (*name, cache.add_index(id, Indexer::Custom(values.clone()))))
                .collect(),
        }
    }
}

/// Mappers are an index whose values are the keys of primaries.
fn primary_keys(mappers: Vec<Mapper>, namespaced_primary: bool) -> Extract {
    Arc::new(move |object| {
        let mut keys = Vec::new();
        for mapper in &mappers {
            for primary in mapper(object)? {
                let namespace = primary.namespace.as_deref().or(object.key.namespace()).filter(|_| namespaced_primary);
                keys.push(Key::new(namespace, &primary.name).as_str().into());
            }
        }
        Some(keys)
    })
}
