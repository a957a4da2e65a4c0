//! A controller as its passes know it: declarations merged and tied to the cache.

use std::{any::TypeId, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::Selector;

use super::{
    Access, Blueprint, Controls, Erased, Finalizer,
    check::note_indexes,
    watch::{Declaration, Mapper},
};
use crate::{
    Done, Error, Result,
    cache::{Cache, Extract, IndexId, Indexer},
    context::KindRef,
    format,
    interest::{Differs, Lens},
    kind::{Kind, KindId},
    metrics::{ControllerMetrics, Metrics},
    object::Key,
    pass::StatusShape,
    scope::{BodyLimit, Coverage, Share},
    source::Outside,
};

pub(crate) struct Plan {
    pub(crate) name: Arc<str>,
    pub(crate) child_manager: Arc<str>,
    pub(crate) patch_manager: Arc<str>,
    pub(crate) primary: Primary,
    /// Each kind once, the primary's included.
    pub(crate) kinds: Vec<Declared>,
    /// The kinds that passes have declared since.
    later: boxcar::Vec<Declared>,
    /// The primaries that it serves, of those that their watch shows.
    pub(crate) share: Share,
    /// Where the namespaces are, if the share depends on them.
    pub(crate) namespaces: Option<KindId>,
    pub(crate) outside: Outside,
    pub(crate) reconcile: Erased<Done>,
    pub(crate) finalizer: Option<Finalizer>,
    pub(crate) status: StatusShape,
    pub(crate) controls: Controls,
    /// Whether some changes to a primary do not wake it.
    pub(crate) narrowed: bool,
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
    pub(crate) by_a_pass: bool,
    /// By the primary's UID, if the kind is owned.
    pub(crate) children: Option<IndexId>,
    /// By the primary's key, if the kind has mappers.
    pub(crate) mapper: Option<IndexId>,
    pub(crate) indexes: Vec<(&'static str, IndexId)>,
    pub(crate) filters: Vec<Differs>,
}

/// The declaration that a call needs.
pub(crate) struct Wanted<'a> {
    pub(crate) of: &'a KindRef,
    /// The API version and kind, where the type does not settle them.
    pub(crate) kind: Option<(&'a str, &'a str)>,
    pub(crate) access: Access,
}

impl Plan {
    /// `namespaces` selects those whose primaries are served.
    pub(crate) fn new(
        mut blueprint: Blueprint,
        status: StatusShape,
        namespaces: &Selector,
        cache: &mut Cache,
        metrics: &Metrics,
    ) -> Self {
        let namespaced = blueprint.primary.kind.namespaced;
        let namespaces = if namespaced { namespaces.clone() } else { Selector::default() };
        let share = Share { primaries: blueprint.take_selection(), namespaces };
        let name: Arc<str> = blueprint.name.into();

        let (mut all, mut kinds) = (blueprint.others, Vec::new());
        all.insert(0, blueprint.primary);
        while let Some(kind) = all.first().map(|first| first.kind.clone()) {
            let same_kind = all.extract_if(.., |declaration| declaration.kind.is(&kind)).collect();
            kinds.push(Declared::merge(same_kind, &name, namespaced, cache));
        }
        let primary = Primary { id: kinds[0].id, kind: kinds[0].kind.clone() };
        Self {
            kinds,
            later: boxcar::Vec::new(),
            namespaces: (!share.namespaces.selects_all()).then(|| cache.add_kind(&Kind::of::<Namespace>())),
            share,
            child_manager: format::child_manager(&name).into(),
            patch_manager: format::patch_manager(&name).into(),
            metrics: metrics.controller(&name),
            name,
            primary,
            outside: blueprint.outside,
            reconcile: blueprint.reconcile,
            finalizer: blueprint.finalizer,
            status,
            controls: blueprint.controls,
            narrowed: !matches!(blueprint.lens, Lens::Whole),
            timeout: blueprint.timeout,
        }
    }

    /// Whether the controller's code can get hold of Secrets.
    pub(crate) fn handles_secrets(&self) -> bool {
        self.all_kinds().any(|declared| declared.kind.is_secret())
    }

    /// Those that passes have declared too.
    pub(crate) fn all_kinds(&self) -> impl Iterator<Item = &Declared> {
        self.kinds.iter().chain(self.later.iter().map(|(_, later)| later))
    }

    /// The kinds that must be listed before a pass starts. A pass that reads one of the others waits for it then.
    pub(crate) fn needs(&self) -> Vec<KindId> {
        let is_needed = |coverage: &Coverage| !coverage.optional && coverage.cluster.is_none();
        let needed = self.kinds.iter().filter(|it| it.id == self.primary.id || is_needed(&it.kind.coverage));
        needed.map(|declared| declared.id).chain(self.namespaces).collect()
    }

    pub(crate) fn later(&self, at: usize) -> &Declared {
        &self.later[at]
    }

    /// Takes a pass's declaration. Returns what it comes to, and its place unless the controller itself declares it.
    pub(crate) fn add(
        &self,
        declaration: Declaration,
        cache: &mut Cache,
    ) -> Result<(&Declared, Option<usize>), String> {
        let later = self.later.iter().map(|(at, later)| (later, Some(at)));
        let mut known = self.kinds.iter().map(|declared| (declared, None)).chain(later);
        match known.find(|(declared, _)| declared.kind.is(&declaration.kind)) {
            Some(known) if known.0.covers(&declaration) => Ok(known),
            Some(_) => Err(format!("watches {} in two ways: every pass must give the same options", declaration.kind)),
            None => {
                let declared = Declared::merge(vec![declaration], &self.name, self.primary.kind.namespaced, cache);
                let at = self.later.push(Declared { by_a_pass: true, ..declared });
                Ok((self.later(at), Some(at)))
            }
        }
    }
}

impl Wanted<'_> {
    /// The declaration that allows the call, or an error that names the line to add.
    pub(crate) fn among<'a>(&self, kinds: Vec<&'a Declared>, controller: &str) -> Result<&'a Declared> {
        let mut found = kinds.into_iter().filter(|declared| {
            let Kind { resource, coverage, .. } = &*declared.kind;
            declared.rust_types.contains(&self.of.rust_type.id)
                && coverage.cluster == self.of.cluster
                && self.kind.is_none_or(|kind| kind == (&resource.api_version, &resource.kind))
        });
        let advice = match (found.next(), found.next()) {
            (Some(declared), None) if declared.access >= self.access => return Ok(declared),
            (Some(_), Some(_)) => "declares several untyped kinds: say which is meant with `.kind(…)`".into(),
            _ => format!("needs `{}`", self.line()),
        };
        Err(Error::terminal(format_args!("the controller {controller} {advice}")).reason("Undeclared"))
    }

    fn line(&self) -> String {
        let (name, kind) = (self.of.rust_type, self.kind.map_or("…", |(_, kind)| kind));
        let cluster = self.of.cluster.as_ref().map(|name| format!(".cluster({name:?})")).unwrap_or_default();
        let is_plain = !name.is_untyped() && cluster.is_empty();
        let access = match self.access {
            Access::Read if is_plain => return format!(".reads::<{name}>()"),
            Access::Own if is_plain => return format!(".owns::<{name}>()"),
            Access::Read => "",
            Access::Write => ".writable()",
            Access::Own => ".owned()",
        };
        let watch =
            if name.is_untyped() { format!("Watch::untyped({kind}, …)") } else { format!("Watch::<{name}>::new()") };
        format!(".watch({watch}{cluster}{access})")
    }
}

impl Declared {
    /// Whether this gives all that `asked` does. Functions cannot be compared, so only their presence is.
    fn covers(&self, asked: &Declaration) -> bool {
        let outline = |coverage: &Coverage| {
            let bodies = coverage.bodies.clone().map(|limit| BodyLimit { indexed_by: None, ..limit });
            (coverage.transform.is_some(), Coverage { transform: None, bodies, ..coverage.clone() })
        };
        outline(&self.kind.coverage) == outline(&asked.kind.coverage)
            && self.access >= asked.access
            && self.rust_types.contains(&asked.rust_type.id)
            && (self.prunes_data, self.retired) == (asked.prunes_data, asked.retired)
            && (self.mapper.is_some() || asked.mappers.is_empty())
            && self.filters.len() >= asked.filters.len()
            && asked.indexes.iter().all(|(name, _)| self.indexes.iter().any(|(known, _)| known == name))
    }

    /// `all` is of one kind, and not empty.
    fn merge(mut all: Vec<Declaration>, controller: &Arc<str>, namespaced_primary: bool, cache: &mut Cache) -> Self {
        note_indexes(&mut all, controller);
        let id = cache.add_kind(&all[0].kind);
        let access = all.iter().map(|declaration| declaration.access).max().unwrap_or(Access::Read);
        let mappers: Vec<_> = all.iter().flat_map(|declaration| declaration.mappers.iter().cloned()).collect();
        let mapper = (!mappers.is_empty()).then(|| Indexer::Custom(primary_keys(mappers, namespaced_primary)));
        let indexes = all.iter().flat_map(|declaration| &declaration.indexes);
        Self {
            id,
            kind: cache.kind(id).clone(),
            rust_types: all.iter().map(|declaration| declaration.rust_type.id).collect(),
            access,
            by_a_pass: false,
            filters: all.iter().flat_map(|declaration| declaration.filters.iter().cloned()).collect(),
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
