//! An object's name, and its place in time.

use std::{cmp::Ordering, fmt, sync::Arc};

use ecow::EcoString;

/// A namespace and a name in one shared string, `namespace/name`, so that a namespace's keys sort together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(Arc<str>);

impl Key {
    pub(crate) fn new(namespace: Option<&str>, name: &str) -> Self {
        Self([namespace.unwrap_or_default(), "/", name].concat().into())
    }

    /// Sorts before every key in `namespace`, or before every key at all.
    pub(crate) fn first_in(namespace: Option<&str>) -> Self {
        namespace.map_or_else(|| Self(Arc::default()), |namespace| Self::new(Some(namespace), ""))
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.split_once('/').map(|(namespace, _)| namespace).filter(|namespace| !namespace.is_empty())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }

    /// As people write it: no slash for a cluster-scoped object.
    pub(crate) fn as_str(&self) -> &str {
        self.0.strip_prefix('/').unwrap_or(&self.0)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A resourceVersion. Two of one resource are ordered if both are decimals, of any width; otherwise they can only be
/// equal, and `<` and `>` are both false.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(EcoString);

impl Version {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_ordered(&self) -> bool {
        !self.0.is_empty() && self.0.bytes().all(|byte| byte.is_ascii_digit())
    }
}

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self.is_ordered() && other.is_ordered() {
            Some((self.0.len(), &self.0).cmp(&(other.0.len(), &other.0)))
        } else {
            (self == other).then_some(Ordering::Equal)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimal_versions_are_ordered_at_any_width() {
        assert!(Version::from("9") < Version::from("10"));
        assert!(Version::from("99999999999999999999998") < Version::from("99999999999999999999999"));
    }

    #[test]
    fn other_versions_are_only_ever_equal() {
        assert_eq!(Version::from("a9").partial_cmp(&"a10".into()), None);
        assert_eq!(Version::from("9").partial_cmp(&"a".into()), None);
        assert_eq!(Version::from("a").partial_cmp(&"a".into()), Some(Ordering::Equal));
    }
}
