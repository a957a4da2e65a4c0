//! The two versions of `Greeting`, and the way between them.

pub(crate) mod v1 {
    /// A greeting in one piece.
    #[derive(Clone, Debug, kube::CustomResource, serde::Deserialize, schemars::JsonSchema, serde::Serialize)]
    #[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
    pub(crate) struct GreetingSpec {
        /// Such as `Hello, world`.
        pub(crate) text: String,
    }
}

pub(crate) mod v2 {
    /// A greeting in its parts.
    #[derive(Clone, Debug, kube::CustomResource, serde::Deserialize, schemars::JsonSchema, serde::Serialize)]
    #[kube(group = "example.com", version = "v2", kind = "Greeting", namespaced)]
    pub(crate) struct GreetingSpec {
        /// What to say. The default is `Hello`.
        pub(crate) salutation: Option<String>,
        /// Whom to greet.
        pub(crate) audience: String,
    }

    impl GreetingSpec {
        pub(crate) fn text(&self) -> String {
            self.salutation.iter().chain([&self.audience]).cloned().collect::<Vec<_>>().join(", ")
        }
    }
}

impl From<v1::Greeting> for v2::Greeting {
    fn from(v1::Greeting { metadata, spec }: v1::Greeting) -> Self {
        let spec = match spec.text.split_once(", ") {
            Some((salutation, audience)) => {
                v2::GreetingSpec { salutation: Some(salutation.into()), audience: audience.into() }
            }
            None => v2::GreetingSpec { salutation: None, audience: spec.text },
        };
        Self { metadata, spec }
    }
}

impl From<v2::Greeting> for v1::Greeting {
    fn from(v2::Greeting { metadata, spec }: v2::Greeting) -> Self {
        Self { metadata, spec: v1::GreetingSpec { text: spec.text() } }
    }
}
