//! A relay to PostgreSQL that can stop at the next statement that changes something.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::oneshot,
};

/// Whether the server gets the statement, and who is told its text.
type Trap = Arc<Mutex<Option<(bool, oneshot::Sender<String>)>>>;

pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    trap: Trap,
    statements: Arc<Mutex<Vec<String>>>,
}

impl Relay {
    pub(crate) async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), trap: Trap::default(), statements: Arc::default() };
        let (trap, statements) = (relay.trap.clone(), relay.statements.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, server, trap.clone(), statements.clone()));
            }
        });
        relay
    }

    /// The next statement is never answered. If it is `delivered`, the server may still be running it.
    pub(crate) fn trap(&self, delivered: bool) -> oneshot::Receiver<String> {
        let (sprung, receiver) = oneshot::channel();
        *self.trap.lock().unwrap() = Some((delivered, sprung));
        receiver
    }

    pub(crate) fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut self.statements.lock().unwrap())
    }
}

async fn serve(mut client: TcpStream, server: SocketAddr, trap: Trap, log: Arc<Mutex<Vec<String>>>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let upstream = async {
        to_server.write_all(&read_sized(&mut from_client).await?).await?;
        loop {
            let message = [vec![from_client.read_u8().await?], read_sized(&mut from_client).await?].concat();
            // The operator reads with parameters, and so sends only its changes as simple queries.
            if let [b'Q', _, _, _, _, text @ .., 0] = &*message {
                let text = String::from_utf8_lossy(text).trim().to_owned();
                log.lock().unwrap().push(text.clone());
                let trap = trap.lock().unwrap().take_if(|(_, sprung)| !sprung.is_closed());
                if let Some((delivered, sprung)) = trap {
                    return io::Result::Ok((delivered.then_some(message), sprung, text));
                }
            }
            to_server.write_all(&message).await?;
        }
    };
    let (message, sprung, text) = tokio::select! {
        trapped = upstream => trapped?,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => return ended.map(drop),
    };
    to_server.write_all(&message.unwrap_or_default()).await?;
    _ = sprung.send(text);
    tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await.map(drop)
}

/// A length that counts itself, and what follows it.
async fn read_sized(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await?;
    let mut message = length.to_be_bytes().to_vec();
    message.resize(length as usize, 0);
    from.read_exact(&mut message[4..]).await?;
    Ok(message)
}
