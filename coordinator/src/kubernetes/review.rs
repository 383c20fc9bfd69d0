//! Asks Kubernetes which node a pod's service account token is bound to.

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::{Api, api::PostParams};
use picket_core::names::Name;
use picket_proto::join::AUDIENCE;

use super::{Kubernetes, explain};

/// The API server copies it from the pod's spec into the token. Kubernetes 1.30 and later give it.
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

impl Kubernetes {
    /// `account` is a user name. The outer error may pass, and the inner one is a refusal.
    pub(crate) async fn node_of(&self, token: String, account: &str) -> Result<Result<Name, String>, String> {
        let spec = TokenReviewSpec { token: Some(token), audiences: Some(vec![AUDIENCE.into()]) };
        let (reviews, review) =
            (Api::<TokenReview>::all(self.own.client()), TokenReview { spec, ..Default::default() });
        let review = reviews.create(&PostParams::default(), &review).await.map_err(explain)?;
        Ok(judge(review.status.unwrap_or_default(), account))
    }
}

fn judge(status: TokenReviewStatus, account: &str) -> Result<Name, String> {
    // An authenticator that knows nothing of audiences passes a token, and names none.
    let meant_for_us = status.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
    if status.authenticated != Some(true) || !meant_for_us {
        return Err(format!("Kubernetes does not accept the token: project one with the audience {AUDIENCE}"));
    }
    let user = status.user.unwrap_or_default();
    if user.username.as_deref() != Some(account) {
        return Err("the token is not of the service account that the coordinators' --join-account names".into());
    }
    match user.extra.unwrap_or_default().get(NODE_NAME).map(Vec::as_slice) {
        Some([node]) => node.parse().map_err(|error| format!("{error}")),
        _ => Err("the token is bound to no node: use a pod's projected token, on Kubernetes 1.30 or later".into()),
    }
}
