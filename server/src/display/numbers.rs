//! Sizes, counts and times, as people write them.

/// From the largest down.
pub const DECIMAL_UNITS: [(&str, u64); 4] =
    [("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1_000)];

pub fn rounded(bytes: u64) -> String {
    let unit = DECIMAL_UNITS.into_iter().find(|(_, factor)| bytes >= *factor);
    unit.map_or(format!("{bytes} B"), |(name, factor)| format!("{:.1} {name}", bytes as f64 / factor as f64))
}

pub fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.00995 => format!("{:.1} ms", seconds * 1e3),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..59.95 => format!("{seconds:.1} s"),
        _ => format!("{} min {} s", seconds.round() as u64 / 60, seconds.round() as u64 % 60),
    }
}
