//! Which names Kubernetes accepts.

use kube::core::ApiResource;

/// What [`is_dns_label`] asks for, in words.
pub(crate) const DNS_LABEL: &str = "it takes up to 63 lower-case letters, digits and inner dashes";

pub(crate) fn check_namespace(name: &str) -> Result<(), String> {
    if is_dns_label(name) { Ok(()) } else { Err(format!("{name:?} is not a valid namespace: {DNS_LABEL}")) }
}

/// These names go into paths and into JSON as they are, and a pass may have taken them from its primary.
pub(crate) fn check_resource(
    ApiResource { group, version, api_version, kind, plural }: &ApiResource,
) -> Result<(), String> {
    let joined = if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
    let parts = [
        ("group", group, group.is_empty() || is_dns_subdomain(group)),
        ("version", version, is_dns_label(version)),
        ("API version", api_version, *api_version == joined),
        ("name", kind, is_dns_label(&kind.to_ascii_lowercase())),
        ("plural", plural, is_dns_label(plural)),
    ];
    let invalid = parts.into_iter().find(|(.., is_valid)| !is_valid);
    invalid.map_or(Ok(()), |(part, text, _)| Err(format!("{text:?} cannot be the {part} of one")))
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    is_name(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// A name with a domain before it, such as `example.com/cleanup`.
pub(crate) fn is_qualified_name(text: &str) -> bool {
    text.split_once('/').is_some_and(|(domain, name)| is_dns_subdomain(domain) && is_plain_name(name))
}

pub(crate) fn is_label_key(text: &str) -> bool {
    is_plain_name(text) || is_qualified_name(text)
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_plain_name(text)
}

fn is_plain_name(text: &str) -> bool {
    is_name(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_name(text: &str, allowed: impl Fn(char) -> bool) -> bool {
    let at_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && text.starts_with(at_edge) && text.ends_with(at_edge) && text.chars().all(allowed)
}
