//! What every operator relies on: the pass, its outcomes, kinds of all sorts, and bad input.

mod bad_input;
mod kinds;
mod lifecycle;
mod listing;
mod outcomes;
