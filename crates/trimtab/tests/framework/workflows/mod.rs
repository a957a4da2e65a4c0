//! Workflows and external resources.
