//! Snappy's raw format. A lookup's time is mostly that of decompressing a dictionary, and pages of numbers are
//! made of tiny elements, so the common ones are decoded without a branch that the data decides.

use std::hint::select_unpredictable;

/// No element of three bytes yields more than 64.
pub const BEST_RATIO: u64 = 22;
/// A short element is copied at this length, and the next one overwrites the excess.
const SHORT: usize = 32;

/// What a tag says of its element.
#[derive(Clone, Copy)]
struct Tag {
    length: u8,
    /// A short copy reaches this far back, or else overlaps itself. It is out of reach for a long element.
    least_distance: u32,
    /// Which bits of the two bytes after the tag are distance, and the tag's own share of it.
    mask: u16,
    upper: u16,
}

const TAGS: [Tag; 256] = {
    let mut tags = [Tag { length: 0, least_distance: 0, mask: 0, upper: 0 }; 256];
    let mut tag = 0;
    while tag < 256 {
        let (length, mask, upper) = match tag & 3 {
            0 => ((tag >> 2) + 1, 0, 0),
            1 => (4 + (tag >> 2 & 7), 0xff, tag >> 5 << 8),
            _ => ((tag >> 2) + 1, 0xffff, 0),
        };
        let least_distance = match tag & 3 {
            0 if length <= SHORT => 0,
            1 | 2 if length <= SHORT => length as u32,
            _ => u32::MAX,
        };
        tags[tag] = Tag { length: length as u8, least_distance, mask, upper: upper as u16 };
        tag += 1;
    }
    tags
};

/// `prefix`, followed by the stream's content. `None` unless the stream is valid, and holds exactly `bytes`.
pub fn decompress(prefix: &[u8], stream: &[u8], bytes: usize) -> Option<Vec<u8>> {
    let (preamble, mut input) = stream.split_at(stream.iter().take(5).position(|&byte| byte < 0x80)? + 1);
    let stated = preamble.iter().rfold(0, |high, &byte| high << 7 | u64::from(byte & 0x7f));
    if stated != bytes as u64 || stated > input.len() as u64 * BEST_RATIO {
        return None;
    }
    let mut whole = vec![0; prefix.len() + bytes];
    let (levels, output) = whole.split_at_mut(prefix.len());
    levels.copy_from_slice(prefix);
    let mut written = 0;
    loop {
        short_elements(&mut input, output, &mut written);
        if input.is_empty() {
            return (written == bytes).then_some(whole);
        }
        written += any_element(&mut input, output, written)?;
    }
}

/// Stops at any other element, valid or not, and near the end of either buffer.
fn short_elements(input: &mut &[u8], output: &mut [u8], written: &mut usize) {
    let (mut read, mut at) = (0, *written);
    while read + SHORT < input.len() && at + SHORT <= output.len() {
        let rest = &input[read..][..=SHORT];
        let (kind, tag) = (usize::from(rest[0] & 3), TAGS[usize::from(rest[0])]);
        let distance = usize::from(u16::from_le_bytes([rest[1], rest[2]]) & tag.mask | tag.upper);
        if distance < tag.least_distance as usize || distance > at {
            break;
        }
        let start = output.as_mut_ptr();
        // SAFETY: the loop's condition leaves SHORT bytes after the tag and after `at`, and `distance <= at`.
        unsafe {
            let source = select_unpredictable(kind == 0, rest[1..].as_ptr(), start.add(at - distance).cast_const());
            std::ptr::copy(source, start.add(at), SHORT);
        }
        at += usize::from(tag.length);
        read += select_unpredictable(kind == 0, usize::from(rest[0] >> 2) + 2, kind + 1);
    }
    (*input, *written) = (&input[read..], at);
}

/// Returns the element's length.
fn any_element(input: &mut &[u8], output: &mut [u8], written: usize) -> Option<usize> {
    let byte = *input.split_off_first()?;
    let (kind, tag) = (byte & 3, TAGS[usize::from(byte)]);
    let mut length = usize::from(tag.length);
    let mut number = |bytes| Some(input.split_off(..bytes)?.iter().rfold(0, |high, &low| high << 8 | usize::from(low)));
    if kind == 0 {
        if length > 60 {
            length = number(length - 60)? + 1;
        }
        output[written..].get_mut(..length)?.copy_from_slice(input.split_off(..length)?);
        return Some(length);
    }
    let distance = number(1 << (kind - 1))? | usize::from(tag.upper);
    let window = output.get_mut(written.checked_sub(distance).filter(|_| distance > 0)?..written + length)?;
    // A copy that overlaps itself repeats a pattern, of which each round can take twice as much.
    let mut filled = distance;
    while filled < window.len() {
        let count = filled.min(window.len() - filled);
        window.copy_within(..count, filled);
        filled += count;
    }
    Some(length)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::decompress;

    #[test]
    fn streams_decode_or_are_refused_as_by_snap() {
        let (mut random, mut refusals) = (StdRng::seed_from_u64(1), 0);
        for round in 0..3000 {
            let mut data = Vec::new();
            for _ in 0..random.random_range(0..200) {
                let (length, distance) = (1 << random.random_range(0..8), 1 << random.random_range(0..12));
                let from = data.len().checked_sub(random.random_range(1..=distance)).filter(|_| random.random());
                for step in 0..random.random_range(1..=length) {
                    data.push(from.map_or_else(|| random.random(), |from| data[from + step]));
                }
            }
            let mut stream = snap::raw::Encoder::new().compress_vec(&data).unwrap();
            let at = random.random_range(0..stream.len());
            match round % 3 {
                0 => stream.truncate(at),
                1 => stream[at] = random.random(),
                _ => {}
            }
            let mut expected = vec![7; 2 + data.len()];
            let length = snap::raw::Decoder::new().decompress(&stream, &mut expected[2..]);
            let expected = (length == Ok(data.len())).then_some(expected);
            refusals += usize::from(expected.is_none());
            assert!(decompress(&[7, 7], &stream, data.len()) == expected, "round {round}");
        }
        assert!((1000..2000).contains(&refusals), "{refusals} refusals");
    }

    #[test]
    fn a_copy_may_have_a_distance_of_four_bytes() {
        assert_eq!(decompress(&[], &[7, 1 << 2, b'a', b'b', 4 << 2 | 3, 2, 0, 0, 0], 7).unwrap(), b"abababa");
    }
}
