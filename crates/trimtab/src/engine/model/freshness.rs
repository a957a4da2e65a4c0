//! The oracle for the cache: its view only moves forwards, and no read is older than a write that has returned.

use super::{
    gaze::Gaze,
    server::Server,
    state::{Name, State},
};

/// A place in the history of each name.
pub(super) type Places = [usize; Name::ALL.len()];

#[derive(Default)]
pub(super) struct Freshness {
    /// What the cache shows of each name.
    view: [Option<State>; Name::ALL.len()],
    /// The earliest places that this can be. An absence, or a restored state, could be several.
    shown: Places,
    /// Where the writes that have returned, with or without an answer, left each name.
    written: Places,
    /// Set from a restore until the cache has listed again. Until then it cannot know that its view is void.
    restored: Option<Places>,
}

impl Freshness {
    pub(super) fn view(&self, name: Name) -> Option<State> {
        self.view[name as usize]
    }

    pub(super) fn place(&self, name: Name) -> usize {
        self.shown[name as usize]
    }

    pub(super) fn view_moved(&mut self, server: &Server, name: Name, state: Option<State>) {
        let old = std::mem::replace(&mut self.view[name as usize], state);
        if !self.is_recovering() {
            let ahead = server.history(name)[self.place(name)..].iter().position(|revision| revision.state == state);
            self.shown[name as usize] +=
                ahead.unwrap_or_else(|| panic!("backward view: {name:?} went from {old:?} to {state:?}"));
        }
    }

    pub(super) fn write_returned(&mut self, name: Name, place: usize) {
        self.written[name as usize] = self.written[name as usize].max(place);
    }

    /// What a read that begins now must reflect, if anything can be asked of it.
    pub(super) fn floor(&self) -> Option<Places> {
        (!self.is_recovering()).then_some(self.written)
    }

    pub(super) fn check_read(
        &self,
        server: &Server,
        floor: Option<Places>,
        name: Name,
        gaze: Gaze,
        got: Option<State>,
    ) {
        let Some(floor) = floor.filter(|_| !self.is_recovering()) else { return };
        let since = &server.history(name)[floor[name as usize]..];
        let fresh = since.iter().any(|revision| gaze.shows(name, revision.state) == gaze.shows(name, got));
        assert!(fresh, "stale read: {gaze:?} of {name:?} gave {got:?} after a write had left {:?}", since[0].state);
    }

    pub(super) fn is_recovering(&self) -> bool {
        self.restored.is_some()
    }

    pub(super) fn restored(&mut self, server: &Server) {
        self.restored = Some(Name::ALL.map(|name| server.latest(name)));
    }

    pub(super) fn recovered(&mut self, server: &Server) {
        if let Some(places) = self.restored.take() {
            self.shown = places;
            Name::ALL.into_iter().for_each(|name| self.view_moved(server, name, self.view(name)));
        }
    }

    pub(super) fn check_at_rest(&self, server: &Server) {
        for name in Name::ALL {
            assert_eq!(self.view(name), server.present(name).state, "stale view: {name:?} is not as on the server");
        }
    }
}
