//! Descriptive statistics that return `None` if the sample is too small.

use num_traits::AsPrimitive;

pub const MIN_SAMPLE_SIZE: usize = 3;

/// Returns the quantile at `probability` (0 to 1), interpolated linearly between the two nearest values.
pub fn quantile(values: impl IntoIterator<Item = impl AsPrimitive<f64>>, probability: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().map(AsPrimitive::as_).collect();
    if values.len() < MIN_SAMPLE_SIZE {
        return None;
    }
    let rank = probability * (values.len() - 1) as f64;
    let (_, &mut lower, greater_values) = values.select_nth_unstable_by(rank as usize, f64::total_cmp);
    let upper = greater_values.iter().copied().reduce(f64::min).unwrap_or(lower);
    Some(lower + (upper - lower) * rank.fract())
}

pub fn median(values: impl IntoIterator<Item = impl AsPrimitive<f64>>) -> Option<f64> {
    quantile(values, 0.5)
}

/// Returns the median, rounded to the nearest token.
pub fn median_tokens(values: impl IntoIterator<Item = i64>) -> Option<i64> {
    median(values).map(|median| median.round() as i64)
}

/// Returns the fraction of `values` that are true.
pub fn fraction_true(values: impl IntoIterator<Item = bool>) -> Option<f64> {
    let mut total_count = 0;
    let mut true_count = 0;
    for value in values {
        total_count += 1;
        true_count += usize::from(value);
    }
    (total_count >= MIN_SAMPLE_SIZE).then(|| true_count as f64 / total_count as f64)
}

/// Divides `numerator` by `denominator`. Returns `None` if either is unknown, or if `denominator` is not positive.
pub fn ratio(numerator: Option<impl AsPrimitive<f64>>, denominator: Option<impl AsPrimitive<f64>>) -> Option<f64> {
    let numerator: f64 = numerator?.as_();
    let denominator: f64 = denominator?.as_();
    (denominator > 0.0).then(|| numerator / denominator)
}

/// Returns `None` if `values` is empty, so that an unknown sum is not reported as 0.
pub fn sum(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    values.into_iter().reduce(|total, value| total + value)
}

/// Returns the item with the largest `get_key`, or the last such item in a tie. An unknown key compares as 0.
pub fn find_max_by<T>(items: impl IntoIterator<Item = T>, get_key: impl Fn(&T) -> Option<f64>) -> Option<T> {
    items.into_iter().max_by(|left, right| get_key(left).unwrap_or(0.0).total_cmp(&get_key(right).unwrap_or(0.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolates_quantiles() {
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), Some(3.0));
        // The rank is 0.9 × 2 = 1.8, so the result is 20 + 0.8 × (30 - 20).
        assert_eq!(quantile([30.0, 10.0, 20.0], 0.9), Some(28.0));
    }

    #[test]
    fn returns_none_below_min_sample_size() {
        assert_eq!(median([1.0, 2.0]), None);
        assert_eq!(fraction_true([true, false]), None);
    }

    #[test]
    fn ratio_rejects_zero_denominator() {
        assert_eq!(ratio(Some(1.0), Some(0.0)), None);
    }
}
