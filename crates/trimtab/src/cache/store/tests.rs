//! Orders of events so rare that the model needs up to a million schedules to meet them.

use serde_json::json;

use super::*;

fn object(uid: &str, version: &str) -> Arc<Object> {
    Object::from_value(&json!({"metadata": {"name": "a", "uid": uid, "resourceVersion": version}}))
}

fn answer(store: &mut Store, reply: Reply) {
    let ticket = store.begin_request(&Key::new(None, "a"));
    store.end_request(ticket, reply);
}

fn check(store: &mut Store, present: &str) {
    let check = store.begin_check();
    store.end_check(check, present.into());
}

fn empty_at(version: &str) -> Store {
    let mut store = Store::default();
    store.begin_list();
    store.end_list(version.into());
    store
}

fn uids(store: &Store) -> Vec<&str> {
    store.objects(None).map(|object| &*object.uid).collect()
}

/// The watch is at 10, and a response has shown an object at 20 that the restore will undo.
fn ahead_of_its_watch() -> Store {
    let mut store = empty_at("10");
    answer(&mut store, Reply::Object(object("undone", "20")));
    store
}

#[test]
fn a_check_notices_a_restore_that_undid_only_a_response() {
    let mut store = ahead_of_its_watch();
    check(&mut store, "20");
    assert!(store.mark().is_some());
    check(&mut store, "15");
    assert_eq!(store.mark(), None);
}

#[test]
fn an_object_that_a_restore_undid_does_not_hide_a_successor_from_the_watch() {
    let mut store = ahead_of_its_watch();
    store.begin_list();
    answer(&mut store, Reply::Absent);
    store.end_list("15".into());
    store.watched(object("successor", "16"), false);
    assert_eq!(uids(&store), ["successor"]);
}

#[test]
fn an_object_that_a_restore_undid_does_not_hide_a_successor_from_the_list() {
    let mut store = ahead_of_its_watch();
    store.begin_list();
    answer(&mut store, Reply::Absent);
    store.listed(object("successor", "16"));
    store.end_list("16".into());
    assert_eq!(uids(&store), ["successor"]);
}

#[test]
fn a_response_older_than_a_deleted_object_shows_a_restore() {
    let mut store = ahead_of_its_watch();
    answer(&mut store, Reply::Absent);
    answer(&mut store, Reply::Object(object("successor", "16")));
    assert_eq!(store.mark(), None);
}

#[test]
fn a_list_does_not_undo_a_write_that_was_given_a_version_from_before_a_restore() {
    for (start, undone, restored) in [("10", "20", "15"), ("a", "c", "b")] {
        let mut store = empty_at(start);
        answer(&mut store, Reply::Object(object("same", undone)));

        store.begin_list();
        answer(&mut store, Reply::Object(object("same", undone)));
        store.listed(object("same", restored));
        store.end_list(restored.into());
        let key = Key::new(None, "a");
        assert!(store.is_in_doubt(&key) || store.get(&key).unwrap().version.as_str() == undone, "at {undone}");
    }
}

#[test]
fn a_version_that_was_watched_before_a_restore_does_not_stand_for_a_write_after_it() {
    let mut store = empty_at("a");
    let _in_flight = store.begin_request(&Key::new(None, "a"));
    store.watched(object("undone", "b"), false);
    store.begin_list();
    store.end_list("a".into());
    answer(&mut store, Reply::Object(object("written", "b")));
    assert_eq!(uids(&store), ["written"]);
}

#[test]
fn an_absence_settles_a_doubt_only_until_a_late_watch_shows_an_object() {
    let (mut store, key) = (empty_at("10"), Key::new(None, "a"));
    answer(&mut store, Reply::Unknown);
    answer(&mut store, Reply::Absent);
    assert!(store.is_level());
    store.watched(object("predecessor", "11"), false);
    assert!(store.is_in_doubt(&key));
}

#[test]
fn an_absence_is_forgotten_once_the_watch_has_passed_it_even_if_it_is_never_level() {
    let mut store = empty_at("10");
    answer(&mut store, Reply::Unknown);
    answer(&mut store, Reply::Absent);
    check(&mut store, "20");
    assert!(!store.is_empty());
    store.bookmark("25".into());
    check(&mut store, "30");
    assert!(store.is_empty());
}

#[test]
fn a_response_is_packed_when_its_echo_arrives_and_that_is_no_change() {
    let metadata = json!({"name": "a", "uid": "u", "resourceVersion": "2"});
    let stored = || Object::from_value(&json!({"metadata": metadata, "spec": "x".repeat(1_000), "status": 7}));
    let (mut store, response) = (empty_at("1"), stored());
    answer(&mut store, Reply::Object(response.clone()));
    assert!(store.poll_change().is_some());

    store.watched(stored(), false);
    let held = store.get(&response.key).unwrap().clone();
    assert!(!held.is_packable() && held.is(&response) && held.status() == 7);

    store.begin_list();
    store.listed(stored());
    store.end_list("2".into());
    assert!(Arc::ptr_eq(&held, store.get(&response.key).unwrap()) && store.poll_change().is_none());
}
