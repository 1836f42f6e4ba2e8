//! A network path that can be cut, so that it drops all traffic in silence.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::client::RUNTIME;

pub struct Proxy {
    pub address: SocketAddr,
    /// Where it leads, unless it is cut.
    target: watch::Sender<Option<SocketAddr>>,
}

impl Proxy {
    /// It starts cut.
    pub fn new() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, (target, watched)) = (listener.local_addr().unwrap(), watch::channel(None));
        RUNTIME.spawn(async move {
            while let Ok((mut caller, _)) = listener.accept().await {
                let mut watched = watched.clone();
                tokio::spawn(async move {
                    let target: Option<SocketAddr> = *watched.borrow_and_update();
                    let mut server = None;
                    if let Some(target) = target {
                        let server = server.insert(TcpStream::connect(target).await.ok()?);
                        tokio::select! {
                            _ = copy_bidirectional(&mut caller, server) => return None,
                            _ = watched.changed() => {}
                        }
                    }
                    watched.changed().await.ok()
                });
            }
        });
        Self { address, target }
    }

    pub fn lead_to(&self, url: &str) {
        self.target.send_replace(Some(url.rsplit('/').next().unwrap().parse().unwrap()));
    }

    pub fn cut(&self) {
        self.target.send_replace(None);
    }
}
