//! Probes, election, shutdown, overload and what the operator reports.
