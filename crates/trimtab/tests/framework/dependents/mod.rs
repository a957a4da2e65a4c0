//! No wasted write, and nothing destroyed by accident.

mod admission;
mod distant;
mod drift;
mod generated;
mod health;
mod kit;
mod objects;
mod ownership;
mod pruning;
mod shapes;
mod spelling;
mod stored_format;
mod upgrades;
