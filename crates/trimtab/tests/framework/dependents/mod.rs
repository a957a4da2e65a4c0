//! No wasted write, and nothing destroyed by accident.
