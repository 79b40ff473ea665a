//! Tells a fleet of circuits that open here, and adopts those that open elsewhere. Neither is in a call's path.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;
use tracing::Span;

use super::shared::{Settings, Shared, TargetCircuit, TargetState};
use crate::call::event::{CircuitState, Event};
use crate::fleet::client::Fleet;
use crate::fleet::store::Notice;
use crate::types::error::ModelError;
use crate::types::hook::contain;
use crate::types::target::Target;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// For how long a success here outweighs another process's notice.
const SUCCESS_MEMORY: Duration = Duration::from_secs(10);

pub(super) fn publish(settings: &Settings, target: &Target, state: &mut TargetState) {
    let Some(fleet) = &settings.fleet else {
        return;
    };
    // Other processes hold back every request on this notice. So it is not sent while this circuit still lets
    // some requests pass.
    if state
        .last_success
        .is_some_and(|success| state.evidence.spares_size(success.request_size))
    {
        return;
    }
    state.last_notice = fastrand::u64(1..);
    let notice = Notice {
        id: state.last_notice,
        target: target.clone(),
        kind: state.kind(),
        open_for: state
            .circuit
            .status(Instant::now())
            .retry_in
            .unwrap_or_default(),
    };
    fleet.tell(move |store| {
        let notice = notice.clone();
        async move { store.announce(&notice).await }
    });
}

/// Starts to watch the fleet, once there is a runtime. The task ends with the layer's last service.
pub(super) fn watch(shared: &Arc<Shared>) {
    if let Some(fleet) = &shared.settings.fleet
        && !shared.is_watching.load(Relaxed)
        && let Ok(runtime) = tokio::runtime::Handle::try_current()
        && !shared.is_watching.swap(true, Relaxed)
    {
        runtime.spawn(keep_adopting(Arc::downgrade(shared), fleet.clone()));
    }
}

async fn keep_adopting(shared: Weak<Shared>, fleet: Fleet) {
    loop {
        let notices = fleet.ask(fleet.store().open_circuits()).await;
        match shared.upgrade() {
            Some(shared) => notices
                .iter()
                .flatten()
                .for_each(|notice| adopt(&shared, notice)),
            None => return,
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn adopt(layer: &Arc<Shared>, notice: &Notice) {
    let shared = TargetCircuit::of(&notice.target, layer);
    let mut state = shared.state.lock();
    if state.last_notice == notice.id {
        return;
    }
    state.last_notice = notice.id;
    let now = Instant::now();
    let status = state.circuit.status(now);
    let was_closed = status.state == CircuitState::Closed;
    // The other process may have a fault of its own, such as a lost route to the target.
    let is_succeeding = status.failure_streak == 0
        && state
            .last_success
            .is_some_and(|success| now < success.at + SUCCESS_MEMORY);
    if was_closed && is_succeeding {
        return;
    }
    state
        .circuit
        .adopt(now, notice.open_for, &layer.settings.thresholds);
    state.evidence.clear();
    state.cause = Some(ModelError::new(notice.kind, "seen by another process"));
    drop(state);
    if was_closed {
        let event = Event::CircuitChanged {
            target: &shared.target,
            state: CircuitState::Open,
        };
        event.trace(&Span::none());
        let observer = layer.observer.lock().clone();
        if let Some(observer) = observer {
            _ = contain("observer", || observer.observe(&event));
        }
    }
}
