//! A pair, for `status` and `doctor`.

use picket_core::{names::Name, pair::Pairing, state::Stage};
use serde::{Deserialize, Serialize};

use crate::engine::Engine;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PairStatus {
    /// `unformed`, `whole`, `alone` or `returning`, by the log.
    pub state: String,
    pub preferred: Option<Name>,
    /// The node whose box has no right to go on alone.
    pub away: Option<Name>,
    /// Absent exactly while either box could die.
    pub waiting_for: Option<String>,
}

/// `None` if the spec asks for no pair, and there is none.
pub fn pair(engine: &Engine) -> Option<PairStatus> {
    if !engine.read(|me, _| Pairing::is_wanted(&me.state)) {
        return None;
    }
    engine.pairing(|pairing, scene| {
        let pair = scene.me.state.cluster.pair.as_ref();
        let away = pair.and_then(|pair| pair.away.as_ref());
        let state = match away.map(|away| away.stage) {
            None if pair.is_none() => "unformed",
            None => "whole",
            Some(Stage::Parting | Stage::Out) => "alone",
            Some(Stage::Joining | Stage::CaughtUp) => "returning",
        };
        PairStatus {
            state: state.into(),
            preferred: pair.map(|pair| pair.preferred.node.clone()),
            away: away.map(|away| away.node.clone()),
            waiting_for: pairing.waiting_for().or((state != "whole").then_some("the next commit")).map(String::from),
        }
    })
}
