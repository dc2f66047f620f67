//! How long a caller will wait, from its `grpc-timeout` header. tonic keeps its own reader of that private.

use std::time::Duration;

use tonic::metadata::MetadataMap;

pub fn timeout_of(metadata: &MetadataMap) -> Option<Duration> {
    let text = metadata.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_is_read_and_nonsense_is_no_deadline() {
        let millis = |text: &str| {
            let mut metadata = MetadataMap::new();
            metadata.insert("grpc-timeout", text.parse().unwrap());
            timeout_of(&metadata).map(|timeout| timeout.as_millis())
        };
        let read = ["1H", "2M", "30S", "1500m", "4999871u", "99999999n"].map(millis);
        assert_eq!(read, [3_600_000, 120_000, 30_000, 1_500, 4_999, 99].map(Some));
        assert_eq!(["", "S", "5", "5s", "-5S", "99999999999S"].map(millis), [None; 6]);
    }
}
