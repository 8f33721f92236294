//! The token usage and cost of the side requests that write handoffs.

use serde::Serialize;

use super::stats::sum;
use crate::{
    clients::models::ModelCatalog,
    domain::side_request::{SideRequest, SideRequestOutcome},
    util::tokens::Tokens,
};

#[derive(Default, Serialize)]
pub struct SideRequestTotals {
    pub count: usize,
    #[serde(rename = "written")]
    pub written_handoff_count: usize,
    #[serde(rename = "missed_the_cache")]
    pub cache_miss_count: usize,
    pub input_tokens: Tokens,
    pub cache_write_tokens: Tokens,
    pub cache_read_tokens: Tokens,
    pub output_tokens: Tokens,
    /// The cost at list prices. Requests to a model without a known price are excluded.
    #[serde(rename = "dollars")]
    pub cost_dollars: Option<f64>,
}

pub fn sum_side_requests(requests: &[SideRequest], models: &ModelCatalog) -> SideRequestTotals {
    SideRequestTotals {
        count: requests.len(),
        written_handoff_count: requests
            .iter()
            .filter(|request| request.outcome == Some(SideRequestOutcome::Written))
            .count(),
        cache_miss_count: requests.iter().filter(|request| request.is_cache_miss()).count(),
        input_tokens: requests.iter().map(|request| request.usage.input).sum(),
        cache_write_tokens: requests.iter().map(|request| request.usage.cache_write).sum(),
        cache_read_tokens: requests.iter().map(|request| request.usage.cache_read).sum(),
        output_tokens: requests.iter().map(|request| request.usage.output).sum(),
        cost_dollars: sum(requests.iter().filter_map(|request| compute_cost_dollars(request, models))),
    }
}

fn compute_cost_dollars(request: &SideRequest, models: &ModelCatalog) -> Option<f64> {
    let price = models.find_model(&request.model)?.compute_price(request.context_tokens, request.cache_lifetime)?;
    Some(price.compute_cost(&request.usage))
}
