//! A relist wakes those for whom something changed in the gap, and nobody else.

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Context, Filter, Operator, Watch};
use trimtab_cluster::{Match, Verb};

use super::{
    kit::{NONE, Passes, data, describe, spec, watches_of, writes_to},
    races::{MOMENTS, stamp_source},
};
use crate::support::{Rig, Widget, config_map, in_time};

#[tokio::test]
async fn a_child_that_was_deleted_in_a_gap_is_made_again_and_the_others_cost_nothing() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    for name in ["a", "b"] {
        rig.create(Widget::with(name, name)).await;
    }
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        Ok(cx.apply(config_map(&widget.spec.value, "")).await?.name().to_owned())
    });
    let operator = rig.run(controller.owns::<ConfigMap>()).await;
    assert_eq!(passes.sorted(&operator).await, ["a", "b"]);
    rig.take_writes();

    let pause = rig.pause("configmaps");
    rig.delete::<ConfigMap>("a").await;
    rig.relist_after(pause, "configmaps");
    assert_eq!(passes.all(&operator).await, ["a"]);
    assert_eq!(rig.take_writes(), ["Apply configmaps/a"]);
}

#[tokio::test]
async fn a_foreign_edit_that_a_relist_would_show_as_one_with_our_write_is_seen() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("source", "one")).await;
    let operator = rig.run(passes.controller(stamp_source).watch(Watch::<ConfigMap>::new().writable())).await;

    let pause = rig.pause("configmaps");
    rig.patch::<ConfigMap>("source", data("two")).await;
    rig.create(Widget::with("a", "x")).await;
    assert_eq!(passes.next().await, "one");
    rig.relist_after(pause, "configmaps");
    assert_eq!(passes.all(&operator).await, ["two"]);
}

#[tokio::test]
async fn a_relist_during_our_write_costs_no_pass() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("source", "one")).await;
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(passes.controller(stamp_source).watch(Watch::<ConfigMap>::new().writable())).await;
    assert_eq!(passes.all(&operator).await, ["one"]);

    for (round, hold) in MOMENTS.into_iter().enumerate() {
        let pause = rig.pause("configmaps");
        let write = hold(&rig.proxy, writes_to("configmaps"));
        let write = rig.run_into(write, rig.patch::<Widget>("a", spec(&round.to_string()))).await;
        let listed = rig.proxy.hold_request(watches_of("configmaps").query_contains("resourceVersion="));
        rig.run_into(listed, async { rig.relist_after(pause, "configmaps") }).await.release();
        write.release();
        assert_eq!(passes.all(&operator).await, ["one"]);
    }
}

#[tokio::test]
async fn a_list_that_is_older_than_our_writes_does_not_undo_them() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "old")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.apply(config_map("edited", &widget.spec.value)).await?;
        cx.apply(config_map(&widget.spec.value, "")).await?;
        Ok(widget.spec.value.clone())
    });
    let operator = rig.run(controller.owns::<ConfigMap>()).await;
    assert_eq!(passes.all(&operator).await, ["old"]);
    rig.take_writes();

    let list = rig.proxy.hold_response(Match::verb(Verb::List).resource("configmaps").query_contains("limit=500"));
    let list = rig.run_into(list, async { rig.proxy.force_relist(watches_of("configmaps")) }).await;
    rig.patch::<Widget>("a", spec("new")).await;
    rig.until("a", |widget: &Widget| widget.reason().is_some()).await;
    list.release();
    assert_eq!(passes.all(&operator).await, ["new"]);
    let writes = ["Apply configmaps/edited", "Apply configmaps/new", "Delete configmaps/old", "Patch widgets/a/status"];
    assert_eq!(rig.take_writes(), writes);
}

#[tokio::test]
async fn no_pass_sees_half_a_list_at_the_start_or_in_a_relist() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    for name in ["x", "y"] {
        rig.create(config_map(name, "1")).await;
    }
    rig.create(Widget::with("a", "")).await;
    let lists = Match::verb(Verb::List).resource("configmaps");
    let _small_pages = rig.proxy.rewrite_requests(&lists, |query, _| *query = query.replace("limit=500", "limit=1"));
    let hold_second_page = || rig.proxy.hold_request(lists.clone().query_contains("continue="));
    let list = async |_: &Widget, cx: &Context<Widget>| Ok(describe(&cx.list(Filter::new()).await?));

    let page = hold_second_page();
    let operator = rig.spawn(Operator::new("test").controller(passes.controller(list).reads::<ConfigMap>()));
    in_time(page.arrived()).await;
    in_time(rig.proxy.wait_for(watches_of("widgets").query_contains("resourceVersion="), 1)).await;
    page.release();
    assert_eq!(passes.all(&operator).await, ["x=1 y=1"]);

    let page = rig.run_into(hold_second_page(), async { rig.proxy.force_relist(watches_of("configmaps")) }).await;
    rig.patch::<Widget>("a", spec("again")).await;
    assert_eq!(passes.next().await, "x=1 y=1");
    page.release();
    assert_eq!(passes.all(&operator).await, NONE);

    // A list that names a version may be served by an API server that is behind.
    assert_eq!(rig.proxy.count(Match::verb(Verb::List).query_contains("resourceVersion")), 0);
}
