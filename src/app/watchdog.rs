//! Notices a worker that hangs. Its connections stand still while the control thread goes on answering probes, so
//! the probes must be told.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tracing::{error, info};

use crate::{proxy::Proxy, telemetry::readiness::Lifecycle};

const INTERVAL: Duration = Duration::from_secs(1);
/// Far longer than a worker takes to answer under any load.
const HUNG_AFTER: Duration = Duration::from_secs(5);

pub async fn watch_workers(proxy: Arc<Proxy>, lifecycle: Lifecycle) {
    loop {
        sleep(INTERVAL).await;
        let mut answers = pin!(proxy.ping());
        if timeout(HUNG_AFTER, &mut answers).await.is_err() {
            error!("a worker has not answered for {HUNG_AFTER:?}; the gateway fails its probes until it does");
            lifecycle.set_hung(true);
            answers.await;
            lifecycle.set_hung(false);
            info!("every worker answers again");
        }
    }
}
