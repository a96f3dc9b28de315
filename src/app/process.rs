//! The course of the process: start or take over, serve, and then drain or hand over.

use std::{cell::RefCell, io, net::SocketAddr, path::PathBuf, pin::pin, sync::Arc};

use anyhow::anyhow;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::{
    Failure, Options,
    drain::{drain, emptied},
    wiring::Parts,
};
use crate::{
    admin,
    api::client,
    control::{self, Control},
    handover::{self, Identity, Received, Receiver, Successor},
    inspect::explain,
    model::text::joined,
    proxy::Sockets,
    sys,
    telemetry::readiness::Phase,
};

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }

    /// `None` if a signal comes first.
    async fn race<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.next() => None,
        }
    }
}

pub struct App {
    parts: Parts,
    sockets: Sockets,
    signals: StopSignals,
    control: Option<control::Server>,
    successors: mpsc::Receiver<Successor>,
    handed_over: CancellationToken,
    /// The control socket and this instance's name, where it has both.
    retirement: Option<(PathBuf, String)>,
}

impl App {
    /// `None` if it was told to stop before it had anything to serve.
    pub async fn start(options: Options) -> Result<Option<Self>, Failure> {
        let mut signals = StopSignals::listen()?;
        let identity = Identity {
            group: options.group.clone(),
            instance: options.instance.clone().filter(|name| !name.is_empty()),
        };
        let retirement = options.control.clone().zip(identity.instance.clone());
        if options.take_over
            && retirement.as_ref().is_some_and(|(control, instance)| handover::has_retired(control, instance))
        {
            info!("this instance has handed over already; standing by until it is stopped");
            signals.next().await;
            return Ok(None);
        }

        let parts = Parts::start(&options).await?;
        let mut socket =
            options.control.as_deref().map(control::Socket::prepare).transpose().map_err(Failure::Usage)?;
        let Some(Received { sockets, channel }) = obtain_sockets(&options, &identity, &parts, &mut signals).await?
        else {
            return Ok(None);
        };
        admin::serve(&sockets.admin, parts.proxy.clone(), parts.lifecycle.clone())?;
        if channel.is_some() {
            parts.lifecycle.enter(Phase::Serving);
        }
        // By now connections may be ours, and are worth more than the control socket.
        if let Some(Err(error)) = socket.as_mut().map(control::Socket::publish) {
            error!("{error:#}");
        }
        drop(channel);

        let ((to_main, successors), handed_over) = (mpsc::channel(1), CancellationToken::new());
        let control = Control {
            gateway: explain::Gateway {
                proxy: parts.proxy.clone(),
                catalog: parts.catalog.clone(),
                lifecycle: parts.lifecycle.clone(),
                addresses: parts.addresses.clone(),
            },
            identity,
            successors: to_main,
            succession: Arc::new(Semaphore::new(1)),
            handed_over: handed_over.clone(),
        };
        let control = socket.map(|socket| control::Server::start(socket, Arc::new(control)));
        let gateway = Self { parts, sockets, signals, control, successors, handed_over, retirement };
        let (listen, admin) = gateway.addresses()?;
        info!(version = env!("CARGO_PKG_VERSION"), listen = joined(listen), %admin, workers = gateway.parts.proxy.limits.budget.workers, "started");
        Ok(Some(gateway))
    }

    /// Those of the listeners, and of the admin port.
    pub fn addresses(&self) -> io::Result<(Vec<SocketAddr>, SocketAddr)> {
        Ok((
            self.sockets.listeners.iter().map(|listener| listener.bound).collect(),
            sys::socket::local_address(&*self.sockets.admin)?,
        ))
    }

    pub async fn serve(self) -> Result<(), Failure> {
        let Self { parts, sockets, mut signals, control, mut successors, handed_over, retirement } = self;
        let sockets = RefCell::new(sockets);
        let result = {
            let mut life = pin!(live(&parts, &sockets, &mut signals));
            loop {
                // While a transfer runs, `life` stands still: a SIGTERM waits for its end.
                let successor = tokio::select! {
                    result = &mut life => break result,
                    Some(successor) = successors.recv() => successor,
                };
                let sockets = sockets.borrow().clone();
                if hand_over(&parts, &sockets, successor, retirement.as_ref()).await {
                    handed_over.cancel();
                    break Ok(());
                }
            }
        };
        if let Some(control) = control {
            control.stop().await;
        }
        if let Some(election) = parts.election {
            election.resign().await;
        }
        parts.proxy.log.flush();
        result
    }
}

async fn obtain_sockets(
    options: &Options,
    identity: &Identity,
    parts: &Parts,
    signals: &mut StopSignals,
) -> Result<Option<Received>, Failure> {
    let listeners = parts.catalog.config().listeners.clone();
    let control = match &options.control {
        Some(control) if client::answers(control)? => control.clone(),
        _ => return Ok(Some(Received { sockets: Sockets::bind(&listeners, options.admin)?, channel: None })),
    };
    if !options.take_over {
        return Err(anyhow!(
            "a gateway already answers on {}; add --take-over to replace it, or use another path",
            control.display()
        )
        .into());
    }
    info!("a gateway is running; taking over as soon as every source has synced");
    if signals.race(parts.lifecycle.synced()).await.is_none() {
        return Ok(None);
    }
    let receiver =
        Receiver { control, identity: identity.clone(), proxy: parts.proxy.clone(), listeners, admin: options.admin };
    let error = match spawn_blocking(move || receiver.take_over()).await? {
        Ok(received) => return Ok(Some(received)),
        Err(error) => error,
    };
    if parts.proxy.connection_count() > 0 {
        warn!(connections = parts.proxy.connection_count(), "{error:#}; serving what was handed over until it ends");
        if signals.race(emptied(&parts.proxy)).await.is_none() {
            signals.race(drain(&parts.proxy, parts.catalog.config().drain, || {})).await;
        }
    }
    Err(error.into())
}

async fn live(parts: &Parts, sockets: &RefCell<Sockets>, signals: &mut StopSignals) -> Result<(), Failure> {
    let Parts { lifecycle, proxy, catalog, .. } = parts;
    if !lifecycle.readiness().ready && signals.race(lifecycle.synced()).await.is_none() {
        return Ok(());
    }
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
    if signals.race(drain(proxy, catalog.config().drain, || sockets.borrow_mut().listeners.clear())).await.is_none() {
        warn!(connections = proxy.connection_count(), "a second signal: exiting at once");
    }
    Ok(())
}

/// Returns whether everything is the successor's now.
async fn hand_over(
    parts: &Parts,
    sockets: &Sockets,
    Successor { stream, pid, instance, turn }: Successor,
    retirement: Option<&(PathBuf, String)>,
) -> bool {
    info!(pid, connections = parts.proxy.connection_count(), "handing over");
    let was_accepting = parts.proxy.is_accepting().await;
    let (proxy, offered) = (parts.proxy.clone(), sockets.clone());
    if let Err(error) =
        spawn_blocking(move || handover::give(stream, &proxy, &offered)).await.unwrap_or_else(|panic| Err(panic.into()))
    {
        if was_accepting {
            parts.proxy.accept_on(&sockets.listeners).await;
        }
        warn!(
            connections = parts.proxy.connection_count(),
            "the take-over failed, and this process keeps serving: {error:#}"
        );
        return false;
    }
    turn.forget();
    // The successor that `snigate upgrade` starts carries on under our name.
    let retirement = retirement.filter(|(_, ours)| Some(ours) != instance.as_ref());
    if let Some(Err(error)) = retirement.map(|(control, instance)| handover::record_retirement(control, instance)) {
        warn!(%error, "cannot record the hand-over; if this instance is restarted, it will take the connections back");
    }
    if let Some(pid) = pid.filter(|pid| *pid > 0) {
        sys::systemd::notify(&format!("MAINPID={pid}"));
    }
    true
}
