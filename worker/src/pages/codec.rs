//! Decompression that never yields more than a page's header states.

use std::io::Read;

use parquet::basic::CompressionCodec;

use crate::{Error, Result};

/// No Snappy element of three bytes yields more than 64.
pub const BEST_SNAPPY_RATIO: u64 = 22;
/// No byte of an LZ4 block yields more than this.
pub const BEST_LZ4_RATIO: u64 = 255;
const LZ4_FRAME_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

/// `prefix`, followed by the stream's content, which must be exactly `bytes` long.
pub fn decompress(codec: CompressionCodec, prefix: &[u8], stream: &[u8], bytes: usize) -> Result<Vec<u8>> {
    let read = |reader: &mut dyn Read| {
        let mut whole = Vec::with_capacity(prefix.len() + bytes + 1);
        whole.extend(prefix);
        (reader.take(bytes as u64 + 1).read_to_end(&mut whole).ok()? == bytes).then_some(whole)
    };
    let fill = |decode: fn(&[u8], &mut [u8]) -> Option<usize>| {
        let mut whole = vec![0; prefix.len() + bytes];
        whole[..prefix.len()].copy_from_slice(prefix);
        (decode(stream, &mut whole[prefix.len()..])? == bytes).then_some(whole)
    };
    let (name, whole) = match codec {
        CompressionCodec::SNAPPY if bytes as u64 > stream.len() as u64 * BEST_SNAPPY_RATIO => ("Snappy", None),
        CompressionCodec::SNAPPY => ("Snappy", fill(snappy_block)),
        CompressionCodec::GZIP => ("gzip", read(&mut flate2::bufread::MultiGzDecoder::new(stream))),
        CompressionCodec::BROTLI => ("Brotli", read(&mut brotli::Decompressor::new(stream, 1 << 16))),
        CompressionCodec::ZSTD => ("ZSTD", fill(|input, output| zstd::bulk::decompress_to_buffer(input, output).ok())),
        CompressionCodec::LZ4 | CompressionCodec::LZ4_RAW if bytes as u64 > stream.len() as u64 * BEST_LZ4_RATIO => {
            ("LZ4", None)
        }
        CompressionCodec::LZ4_RAW => ("LZ4", fill(lz4_block)),
        // Writers have meant three formats by this name.
        CompressionCodec::LZ4 if stream.starts_with(&LZ4_FRAME_MAGIC) => {
            ("LZ4", read(&mut lz4_flex::frame::FrameDecoder::new(stream)))
        }
        CompressionCodec::LZ4 => ("LZ4", fill(hadoop_frames).or_else(|| fill(lz4_block))),
        other => return Err(Error::unsupported(format!("the codec {other:?} is not supported"))),
    };
    whole.ok_or_else(|| Error::damaged(format!("the {name} data is corrupt")))
}

fn snappy_block(input: &[u8], output: &mut [u8]) -> Option<usize> {
    snap::raw::Decoder::new().decompress(input, output).ok()
}

fn lz4_block(input: &[u8], output: &mut [u8]) -> Option<usize> {
    lz4_flex::decompress_into(input, output).ok()
}

/// A frame is its full size, and then blocks that each follow their stored size.
fn hadoop_frames(mut input: &[u8], output: &mut [u8]) -> Option<usize> {
    let size = |input: &mut &[u8]| Some(u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize);
    let (mut written, mut limit) = (0, 0);
    while !input.is_empty() {
        if written == limit {
            limit += size(&mut input)?;
        }
        let stored = size(&mut input)?;
        written += lz4_block(input.split_off(..stored)?, output.get_mut(written..limit)?)?;
    }
    Some(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snappy_must_yield_just_the_size_that_the_header_states() {
        let snappy = |stream: &[u8], bytes| decompress(CompressionCodec::SNAPPY, b"12", stream, bytes).ok();
        // Seven bytes: the literal "ab", and then five copied from two bytes back.
        let stream = [7, 1 << 2, b'a', b'b', 1 << 2 | 1, 2];
        assert_eq!(snappy(&stream, 7).unwrap(), b"12abababa");
        assert_eq!([snappy(&stream, 6), snappy(&stream, 8), snappy(&stream[..5], 7)], [None, None, None]);
        assert_eq!(snappy(&[7, 1 << 2, b'a', b'b', 1 << 2 | 1, 3], 7), None, "a copy may not reach into the levels");
        assert_eq!(snappy(&stream, usize::MAX / 2), None, "nothing is allocated for a size that is out of reach");
    }
}
