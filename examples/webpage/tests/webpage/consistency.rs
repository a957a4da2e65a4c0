//! No lost change, no wasted pass, and reads that see writes.
