//! How a server that is stopping passes its clients on, without failing a call.
//!
//! A load balancer chooses a server only when a client connects, and a busy client never hangs up. So the server asks
//! it to, with HTTP/2's GOAWAY, after which open calls go on and new ones take a new connection.
//!
//! ```text
//! Serving ── SIGTERM ──▶ Moving ── half of the drain's time ──▶ Closed
//!                        Every connection is soon asked         The port refuses connections, which moves
//!                        to end. New ones are still served.     the clients that kept coming back.
//! ```

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use futures::{Stream, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tonic::service::Routes;
use tonic::transport::Server;

/// A connection lasts this much longer, so that its handshake ends and a balancer learns of the drain.
const NOTICE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Serving,
    Moving,
    Closed,
}

async fn reached(mut phases: watch::Receiver<Phase>, phase: Phase) {
    if phases.wait_for(|now| *now >= phase).await.is_err() {
        std::future::pending().await
    }
}

/// It lets go of the listener at `until`, and never ends, since tonic would then drop the handshakes under way.
fn accepted(listener: Arc<TcpListener>, until: impl Future) -> impl Stream<Item = io::Result<TcpStream>> {
    let next = |listener: Arc<TcpListener>| async move {
        // With Nagle's algorithm, every small exchange would wait 40 ms for an acknowledgement.
        let connection = listener.accept().await.map(|(connection, _)| connection);
        Some((connection.inspect(|connection| _ = connection.set_nodelay(true)), listener))
    };
    stream::unfold(listener, next).take_until(until).chain(stream::pending())
}

/// Ends once the port is closed and its last connection has ended.
pub(crate) async fn serve(
    server: Server,
    routes: Routes,
    listener: TcpListener,
    phases: watch::Receiver<Phase>,
) -> Result<(), tonic::transport::Error> {
    let during = |mut server: Server, listener: Arc<TcpListener>, from: Phase, until: Phase| {
        let (routes, phases) = (routes.clone(), phases.clone());
        async move {
            reached(phases.clone(), from).await;
            let incoming = accepted(listener, reached(phases.clone(), until));
            let ending = async {
                reached(phases, until).await;
                tokio::time::sleep(NOTICE).await;
            };
            server.add_routes(routes).serve_with_incoming_shutdown(incoming, ending).await
        }
    };
    let listener = Arc::new(listener);
    let usual = during(server.clone(), listener.clone(), Phase::Serving, Phase::Moving);
    let brief = during(server.max_connection_age(NOTICE), listener, Phase::Moving, Phase::Closed);
    try_join(usual, brief).await.map(drop)
}
