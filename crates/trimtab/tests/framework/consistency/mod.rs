//! No lost change, no wasted pass, and reads that see writes, whatever the order of events.

mod deletion;
mod histories;
mod interests;
mod kit;
mod own_writes;
mod races;
mod relists;
mod soak;
mod undecodable;
mod unknown_outcomes;
mod visibility;
