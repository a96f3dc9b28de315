//! The time in which this process has the listeners, the admin port and the control socket. It ends with a drain or
//! a hand-over.

use std::{cell::RefCell, io, net::SocketAddr, pin::pin, time::Duration};

use anyhow::Context;
use tokio::{sync::mpsc, task::spawn_blocking, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{error, info, warn};

use super::{Failure, drain::drain, process::Process, signals::StopSignals, wiring::Parts};
use crate::{
    admin, control,
    handover::{self, Received, Successor},
    model::text::joined,
    proxy::Sockets,
    sys,
    telemetry::readiness::Phase,
};

/// Less than a successor waits for its first offer.
const WORKER_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Serving {
    sockets: Sockets,
    admin: AbortOnDropHandle<()>,
    control: Option<control::Server>,
    successors: mpsc::Receiver<Successor>,
    handed_over: CancellationToken,
}

pub enum End {
    /// It was told to stop, or its successor carries on under the same instance name.
    Exit,
    /// Another instance has taken over.
    Replaced(Condition),
}

/// How a process was doing when another took over from it.
#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Working,
    /// It held the sockets, but had not begun to serve.
    Unsynced,
    Broken,
}

impl Serving {
    pub fn begin(process: &Process, received: Received, mut socket: Option<control::Socket>) -> io::Result<Self> {
        let Parts { proxy, lifecycle, .. } = &process.parts;
        let Received { sockets, channel } = received;
        let admin = admin::serve(&sockets.admin, proxy.clone(), lifecycle.clone())?;
        if channel.is_some() {
            lifecycle.enter(Phase::Serving);
        }
        // By now connections may be ours, and are worth more than the control socket.
        if let Some(socket) = &mut socket
            && let Err(error) = socket.publish()
        {
            error!("{error:#}");
        }
        drop(channel);

        let (sender, successors) = mpsc::channel(1);
        let handed_over = CancellationToken::new();
        let control =
            socket.map(|socket| control::Server::start(socket, process.commands(sender, handed_over.clone())));
        let serving = Self { sockets, admin, control, successors, handed_over };
        let (listen, admin) = serving.addresses()?;
        let workers = proxy.limits.budget.workers;
        info!(version = env!("CARGO_PKG_VERSION"), listen = joined(listen), %admin, workers, "started");
        Ok(serving)
    }

    /// Those of the listeners, and of the admin port.
    pub fn addresses(&self) -> io::Result<(Vec<SocketAddr>, SocketAddr)> {
        let listeners = self.sockets.listeners.iter().map(|listener| listener.bound).collect();
        Ok((listeners, sys::socket::local_address(&*self.sockets.admin)?))
    }

    /// When this returns, the process has let go of every socket.
    pub async fn run(self, process: &Process, signals: &mut StopSignals) -> Result<End, Failure> {
        let Self { sockets, admin, control, mut successors, handed_over } = self;
        // The drain closes the listeners, and a successor may come before or after that.
        let sockets = RefCell::new(sockets);
        let end = {
            let mut until_stopped = pin!(serve_until_stopped(process, &sockets, signals));
            loop {
                // While a transfer runs, `until_stopped` stands still: a SIGTERM waits for its end.
                let successor = tokio::select! {
                    result = &mut until_stopped => break result.map(|()| End::Exit),
                    Some(successor) = successors.recv() => successor,
                };
                let sockets = sockets.borrow().clone();
                match hand_over(process, sockets, successor).await {
                    Ok(end) => {
                        handed_over.cancel();
                        break Ok(end);
                    }
                    Err(error) => warn!(
                        connections = process.parts.proxy.connection_count(),
                        "the take-over failed, and this process keeps serving: {error:#}"
                    ),
                }
            }
        };
        drop((sockets, admin));
        if let Some(control) = control {
            control.stop().await;
        }
        end
    }
}

async fn serve_until_stopped(
    process: &Process,
    sockets: &RefCell<Sockets>,
    signals: &mut StopSignals,
) -> Result<(), Failure> {
    let Parts { lifecycle, proxy, catalog, .. } = &process.parts;
    if lifecycle.phase() == Phase::Starting && signals.race(lifecycle.synced()).await.is_none() {
        return Ok(());
    }
    process.record_turn();
    sockets.borrow().listen()?;
    let listeners = sockets.borrow().listeners.clone();
    proxy.accept_on(&listeners).await;
    drop(listeners);
    lifecycle.enter(Phase::Serving);
    info!(routes = proxy.routing.table.load().routes().len(), "ready");
    sys::systemd::notify("READY=1");

    signals.next().await;
    lifecycle.enter(Phase::Draining);
    sys::systemd::notify("STOPPING=1");
    let close_listeners = || {
        lifecycle.enter(Phase::Closing);
        sockets.borrow_mut().listeners.clear();
    };
    if signals.race(drain(proxy, catalog.config().drain, close_listeners)).await.is_none() {
        warn!(connections = proxy.connection_count(), "a second signal: exiting at once");
    }
    Ok(())
}

/// After an error, this process is serving again.
async fn hand_over(process: &Process, sockets: Sockets, successor: Successor) -> anyhow::Result<End> {
    let Parts { proxy, lifecycle, .. } = &process.parts;
    let Successor { stream, pid, instance, permit } = successor;
    info!(pid, connections = proxy.connection_count(), "handing over");
    let condition = if lifecycle.is_broken() {
        Condition::Broken
    } else if lifecycle.phase() == Phase::Starting {
        Condition::Unsynced
    } else {
        Condition::Working
    };
    // A transfer would wait for a hung worker for ever, with the listeners already stopped.
    timeout(WORKER_TIMEOUT, proxy.ping()).await.context("a worker does not answer")?;
    let was_accepting = proxy.is_accepting().await;
    let give = {
        let (proxy, sockets) = (proxy.clone(), sockets.clone());
        move || handover::give(stream, &proxy, &sockets)
    };
    if let Err(error) = spawn_blocking(give).await.unwrap_or_else(|panic| Err(panic.into())) {
        if was_accepting {
            proxy.accept_on(&sockets.listeners).await;
        }
        return Err(error);
    }
    permit.forget();
    // From another PID namespace, the successor's number is 0.
    if let Some(pid @ 1..) = pid {
        sys::systemd::notify(&format!("MAINPID={pid}"));
    }

    // The successor that `snigate upgrade` starts carries on under our name.
    if instance == process.identity.instance {
        return Ok(End::Exit);
    }
    // Under `--stand-by`, a retired instance comes back ready, which only one that worked has earned.
    if let Some(history) = &process.history
        && (condition == Condition::Working || !process.stands_by)
    {
        history.record_retirement();
    }
    Ok(if matches!(lifecycle.phase(), Phase::Draining | Phase::Closing) { End::Exit } else { End::Replaced(condition) })
}
