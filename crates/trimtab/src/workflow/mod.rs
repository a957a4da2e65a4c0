//! Steps that depend on one another.
