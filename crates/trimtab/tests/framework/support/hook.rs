//! A webhook for the API server to call, which can be switched off.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer},
};

pub(crate) struct Hook {
    /// For the `clientConfig` of a webhook's registration.
    pub(crate) client_config: Value,
    down: Arc<AtomicBool>,
}

impl Hook {
    /// `answer` turns the request of an admission or conversion review into its response.
    pub(crate) async fn start(answer: impl Fn(&Value) -> Value + Copy + Send + Sync + 'static) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "it is kube's default provider")]
        let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap()));

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client_config = json!({
            "url": format!("https://{}", listener.local_addr().unwrap()),
            "caBundle": BASE64_STANDARD.encode(identity.cert.pem()),
        });
        let hook = Self { client_config, down: Arc::default() };

        let down = hook.down.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if !down.load(Relaxed)
                    && let Ok(stream) = tls.accept(stream).await
                {
                    let server = http1::Builder::new().keep_alive(false).clone();
                    tokio::spawn(
                        server.serve_connection(TokioIo::new(stream), service_fn(move |it| review(it, answer))),
                    );
                }
            }
        });
        hook
    }

    pub(crate) fn set_down(&self, down: bool) {
        self.down.store(down, Relaxed);
    }
}

async fn review(request: Request<Incoming>, answer: impl Fn(&Value) -> Value) -> Result<Response<String>, Infallible> {
    let mut review: Value = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
    let asked = review["request"].take();
    review["response"] = answer(&asked);
    review["response"]["uid"] = asked["uid"].clone();
    Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(review.to_string()).unwrap())
}
