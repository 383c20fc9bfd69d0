//! What a coordinator could do if it led, in its gRPC form.

use picket_core::{
    names::Epoch,
    reach::{Ability, Reach},
};

use crate::v1;

impl From<Ability> for v1::Ability {
    fn from(ability: Ability) -> Self {
        match ability {
            Ability::Kubernetes => Self { epoch: None, level: None },
            Ability::Hear(epoch) => Self { epoch: Some(epoch.0), level: None },
            Ability::Use(epoch, level) => Self { epoch: Some(epoch.0), level: Some(level) },
        }
    }
}

impl From<v1::Ability> for Ability {
    fn from(ability: v1::Ability) -> Self {
        match (ability.epoch.map(Epoch), ability.level) {
            (None, _) => Self::Kubernetes,
            (Some(epoch), None) => Self::Hear(epoch),
            (Some(epoch), Some(level)) => Self::Use(epoch, level),
        }
    }
}

impl From<Reach> for v1::Reach {
    fn from(reach: Reach) -> Self {
        Self {
            has_kubeconfig: reach.has_kubeconfig,
            lacks: reach.lacks.into_iter().map(Into::into).collect(),
            able: reach.able.into_iter().map(Into::into).collect(),
            calls: reach.calls.into_iter().map(|epoch| epoch.0).collect(),
            claims: reach.claims.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<v1::Reach> for Reach {
    fn from(reach: v1::Reach) -> Self {
        Self {
            has_kubeconfig: reach.has_kubeconfig,
            lacks: reach.lacks.into_iter().map(Into::into).collect(),
            able: reach.able.into_iter().map(Into::into).collect(),
            calls: reach.calls.into_iter().map(Epoch).collect(),
            claims: reach.claims.iter().filter_map(|name| name.parse().ok()).collect(),
        }
    }
}
