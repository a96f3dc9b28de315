use std::time::Duration;

/// Every sample is kept, so quantiles are exact.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn new(mut samples: Vec<Duration>) -> Self {
        samples.sort_unstable();
        Self(samples)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank; NaN when there are no samples.
    pub fn micros(&self, quantile: f64) -> f64 {
        let rank = (quantile * self.0.len() as f64).ceil() as usize;
        let sample = self.0.get(rank.saturating_sub(1));
        sample.map_or(f64::NAN, |sample| sample.as_secs_f64() * 1e6)
    }
}
