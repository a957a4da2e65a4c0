use bytes::Bytes;
use http::{Response, header, request::Parts};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

/// The way to the API server. It has no retries and no timeouts, which would hide those of the client under test.
pub(super) struct Upstream(kube::Client);

impl Upstream {
    pub(super) fn new(config: &kube::Config) -> kube::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = Client::builder(TokioExecutor::new()).build(config.rustls_https_connector_with_connector(tcp)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(https);
        Ok(Self(kube::Client::new(service, &config.default_namespace)))
    }

    /// The response has no framing headers, so that its body can be replaced.
    pub(super) async fn send(&self, mut head: Parts, query: &str, body: Bytes) -> Result<Response<Body>, BoxError> {
        const FRAMING: [header::HeaderName; 3] =
            [header::CONNECTION, header::CONTENT_LENGTH, header::TRANSFER_ENCODING];

        // Only the path is taken from the client, so a request can reach no other server than the configured one.
        let separator = if query.is_empty() { "" } else { "?" };
        head.uri = http::Uri::builder().path_and_query(format!("{}{separator}{query}", head.uri.path())).build()?;
        // A compressed response could be neither split into events nor rewritten.
        for name in FRAMING.into_iter().chain([header::HOST, header::AUTHORIZATION, header::ACCEPT_ENCODING]) {
            head.headers.remove(name);
        }

        let mut response = self.0.send(http::Request::from_parts(head, body.into())).await?;
        for name in FRAMING {
            response.headers_mut().remove(name);
        }
        Ok(response)
    }
}
