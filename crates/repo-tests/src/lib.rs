//! The README and each page under `docs/` as the docs of a module, so that their Rust is compiled as doctests.
//!
//! A page's blocks can use the names in `context/<page>.rs`, if there is one, without showing where they come from.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
