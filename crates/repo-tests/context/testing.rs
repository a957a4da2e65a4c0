#[path = "readme.rs"]
mod webpage;

pub(crate) use self::webpage::{ConfigMap, WebPage, json, operator};
