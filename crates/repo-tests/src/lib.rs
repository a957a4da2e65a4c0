//! The README and each page under `docs/` as the docs of a module, so that their Rust is compiled as doctests.
//!
//! A page's blocks can use the names in `context/<page>.rs`, if there is one, without showing where they come from.
//! Those files can in turn take them from the `webpage` example, or from the project that the tutorial generates.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
