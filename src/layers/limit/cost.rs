//! What a call takes from each of a target's limits.

use crate::call::ending::Ending;
use crate::types::quota::{RESOURCES, Resource};
use crate::types::typical::Typical;
use crate::types::usage::Estimate;

/// An amount of each [`Resource`], in that order.
pub(super) type Cost = [f64; RESOURCES];

pub(super) const NOTHING: Cost = [0.0; RESOURCES];

/// What to reserve for a request. `token_burst` is the size of the smallest bucket of total tokens.
pub(super) fn expected_cost(estimate: Estimate, typical: &Typical, token_burst: f64) -> Cost {
    let scale = if estimate.exact {
        1.0
    } else {
        typical.input_scale()
    };
    let input = if estimate.is_unknown() {
        f64::from(typical.open_ended_input())
    } else {
        f64::from(estimate.input) * scale
    };
    let usual_output = typical.has_seen_an_answer().then(|| typical.output());

    // Limits on total tokens count the cap. But few answers reach their cap, so it reserves one bucket at most.
    let most_output = estimate.output_cap.or(usual_output).unwrap_or(0);
    let total = (input + f64::from(most_output)).min(token_burst).max(input);

    // Limits on output count only what is generated.
    let likely_output = typical
        .output()
        .min(estimate.output_cap.unwrap_or(u32::MAX));
    [1.0, total, input, likely_output.into()]
}

/// A cost without the input that is likely to be read from the provider's cache, which limits on input do not count.
pub(super) fn less_cached(mut cost: Cost, typical: &Typical) -> Cost {
    cost[Resource::InputTokens as usize] *= 1.0 - typical.cached_share();
    cost
}

/// What a call took, given how it ended. `reserved` stands where that is not known.
pub(super) fn settled_cost(reserved: Cost, ending: Ending) -> Cost {
    let [requests, _, input, _] = reserved;
    match ending {
        Ending::NotSent => NOTHING,
        Ending::Rejected => [requests, input, input, 0.0],
        Ending::Finished {
            usage: Some(usage), ..
        } => {
            let uncached_input = usage.input.saturating_sub(usage.cached_input);
            [
                1.0,
                usage.total() as f64,
                uncached_input.into(),
                usage.output.into(),
            ]
        }
        Ending::Finished { usage: None, .. } | Ending::CutShort { .. } => reserved,
    }
}

pub(super) fn sum(one: Cost, other: Cost) -> Cost {
    std::array::from_fn(|resource| one[resource] + other[resource])
}

pub(super) fn difference(one: Cost, other: Cost) -> Cost {
    std::array::from_fn(|resource| one[resource] - other[resource])
}

pub(super) fn scaled(cost: Cost, factor: f64) -> Cost {
    cost.map(|amount| amount * factor)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::usage::Usage;

    #[test]
    fn only_rough_estimates_are_corrected() {
        let mut typical = Typical::default();
        (0..200).for_each(|_| typical.learn(Some(100), 0, Usage::new(200, 10)));
        let rounded = |estimate| expected_cost(estimate, &typical, f64::INFINITY).map(f64::round);
        assert_eq!(rounded(Estimate::rough(50)), [1.0, 110.0, 100.0, 10.0]);
        assert_eq!(rounded(Estimate::exact(50)), [1.0, 60.0, 50.0, 10.0]);
    }

    #[test]
    fn a_huge_cap_reserves_one_bucket() {
        let estimate = Estimate::exact(50).with_output_cap(1_000_000);
        let cost = expected_cost(estimate, &Typical::default(), 900.0);
        assert_eq!(cost, [1.0, 900.0, 50.0, 256.0]);
    }
}
