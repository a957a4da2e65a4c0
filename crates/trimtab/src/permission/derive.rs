//! From declarations and settings to permissions. A feature that sends requests of its own adds them here.

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Event, Namespace},
};

use super::{Permissions, Place, Target};
use crate::{
    Election, Operator,
    controller::{Access, Blueprint, Declaration},
    format,
    kind::Kind,
    scope::Extent,
};

/// `get` is for an object whose state a failed write has left in doubt.
const READ: &[&str] = &["get", "list", "watch"];

impl Operator {
    /// All that this operator needs in its own cluster, under its present settings.
    pub(crate) fn permissions(&self) -> Permissions {
        let (mut permissions, extent) = (Permissions::default(), self.settings.extent.borrow());
        for controller in &self.controllers {
            permissions.add_primary(controller, &extent);
            let at_home = controller.others.iter().filter(|other| other.kind.coverage.cluster.is_none());
            at_home.for_each(|other| permissions.add_declared(other, &extent));
            if !self.settings.namespace_selector.is_empty() && controller.primary.kind.namespaced {
                permissions.grant(&[Place::Cluster], &Target::of(&Kind::of::<Namespace>()), READ);
            }
        }
        if let Some(election) = &self.settings.election {
            permissions.add_election(election, &self.name);
        }
        #[cfg(feature = "webhooks")]
        self.permit_webhooks(&mut permissions);
        self.rules.iter().for_each(|rule| rule.add_to(&mut permissions, &extent));
        permissions
    }
}

impl Permissions {
    fn add_declared(&mut self, declaration: &Declaration, extent: &Extent) {
        let (places, target) = (Place::all_of(&declaration.kind, extent), Target::of(&declaration.kind));
        self.grant(&places, &target, READ);
        match declaration.access {
            Access::Own if declaration.retired => self.grant(&places, &target, &["delete"]),
            Access::Own => self.grant(&places, &target, &["create", "patch", "delete"]),
            Access::Read | Access::Write => {}
        }
        if declaration.any_write {
            self.grant(&places, &target, &["create", "patch", "update", "delete"]);
            if may_have_status(&declaration.kind) {
                self.grant(&places, &target.subresource("status"), &["patch", "update"]);
            }
        }
    }

    fn add_primary(&mut self, controller: &Blueprint, extent: &Extent) {
        self.add_declared(&controller.primary, extent);
        let kind = &controller.primary.kind;
        let (places, target) = (Place::all_of(kind, extent), Target::of(kind));
        self.grant(&places, &target, &["patch"]);
        if has_status(controller) {
            self.grant(&places, &target.subresource("status"), &["patch"]);
        }
        // Some clusters ask this of whoever sets `blockOwnerDeletion`. The subresource is not one that can be called.
        if controller.others.iter().any(|other| other.access == Access::Own) {
            self.grant(&places, &target.subresource("finalizers"), &["update"]);
        }
        let events_in = if kind.namespaced { places } else { vec![Place::Namespace("default".into())] };
        self.grant(&events_in, &Target::of(&Kind::of::<Event>()), &["create", "patch"]);
    }

    fn add_election(&mut self, election: &Election, operator: &str) {
        let (place, leases) = ([Place::or_home(election.namespace.as_deref())], Target::of(&Kind::of::<Lease>()));
        let name = election.name.clone().unwrap_or_else(|| format::leader_lease(operator));
        self.grant(&place, &leases, &["create"]);
        self.grant(&place, &leases.named(name), &["list", "watch", "patch"]);
    }
}

fn has_status(Blueprint { primary, crd, .. }: &Blueprint) -> bool {
    let Some(crd) = crd else { return may_have_status(&primary.kind) };
    let version = crd.spec.versions.iter().find(|version| version.name == primary.kind.resource.version);
    version.and_then(|version| version.subresources.as_ref()?.status.as_ref()).is_some()
}

/// A rule for a subresource that does not exist allows nothing, so only the common cases are worth knowing.
fn may_have_status(kind: &Kind) -> bool {
    !matches!(
        kind.name(),
        ("", "ConfigMap" | "Secret" | "ServiceAccount" | "Endpoints" | "Event" | "LimitRange")
            | ("rbac.authorization.k8s.io" | "coordination.k8s.io" | "discovery.k8s.io", _)
    )
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Node, Pod, Secret},
    };

    use super::*;
    use crate::{Context, Controller, Done, Result, Rule, Watch};

    async fn idle<K>(_: &K, _: &Context<K>) -> Result<Done> {
        Ok(Done::new())
    }

    fn lines(operator: &Operator) -> Vec<String> {
        operator.permissions().describe("home")
    }

    #[test]
    fn each_declaration_gives_its_own_verbs_in_its_own_namespaces() {
        let controller = Controller::new("a", idle::<ConfigMap>)
            .reads::<Node>()
            .watch(Watch::<Secret>::new().namespace("vault"))
            .watch(Watch::<Pod>::new().retired())
            .watch(Watch::<Deployment>::new().writable().owned())
            .watch(Watch::<Namespace>::new().owned().cluster("elsewhere"));
        let operator = Operator::new("a").controller(controller).namespace("shop").leader_election(Election::new());
        assert_eq!(
            lines(&operator.permit(Rule::on::<Pod>(["get"]).subresource("log"))),
            [
                "get, list, watch on nodes across the cluster",
                "get, list, patch, watch on configmaps in shop",
                "update on configmaps/finalizers in shop",
                "create, patch on events in shop",
                "delete, get, list, watch on pods in shop",
                "get on pods/log in shop",
                "create, delete, get, list, patch, update, watch on deployments.apps in shop",
                "patch, update on deployments.apps/status in shop",
                "get, list, watch on secrets in vault",
                "create on leases.coordination.k8s.io in home",
                "list, patch, watch on leases.coordination.k8s.io named a-leader in home",
            ]
        );
    }

    #[test]
    fn a_primary_without_a_namespace_has_its_events_in_default() {
        let operator = Operator::new("a").controller(Controller::new("a", idle::<Node>)).namespace_selector("a=b");
        assert_eq!(
            lines(&operator),
            [
                "get, list, patch, watch on nodes across the cluster",
                "patch on nodes/status across the cluster",
                "create, patch on events in default",
            ]
        );
    }

    #[test]
    fn a_namespace_selector_takes_reading_namespaces() {
        let operator = Operator::new("a").controller(Controller::new("a", idle::<Secret>)).namespace_selector("a=b");
        assert!(lines(&operator).contains(&"get, list, watch on namespaces across the cluster".into()));
    }

    #[test]
    fn a_rule_that_the_server_would_refuse_stops_the_start() {
        for (rule, cause) in
            [(Rule::on::<Pod>([""; 0]), "it has no verb"), (Rule::on::<Pod>(["get"]).namespace("A"), "valid namespace")]
        {
            let operator = Operator::new("a").controller(Controller::new("a", idle::<Pod>)).permit(rule);
            let error = operator.validate().unwrap_err().to_string();
            assert!(error.starts_with("the rule for Pod") && error.contains(cause), "{error}");
        }
    }
}
