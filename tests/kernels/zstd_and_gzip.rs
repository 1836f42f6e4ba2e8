//! The ZSTD and gzip kernels against the `zstd` and `flate2` crates. `PAGESCAN_FUZZ_SEEDS=100..900` damages other streams.

use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;

use pagescan_kernels::abi::Fault;
use pagescan_kernels::{Codec, Device, Error, on_each_device, testing};
use rand::prelude::*;
use zstd::stream::raw::CParameter;

use crate::codecs::{decompress, lane, text};

on_each_device!(
    streams_of_every_texture_and_level,
    frames_and_members_of_every_kind,
    checksums_are_checked,
    a_flood_of_tiny_blocks_is_left_to_the_host,
    so_is_gzip_that_only_one_thread_could_walk,
);

/// With a block ending at least every `flush` bytes.
fn zstd(data: &[u8], flush: usize, parameters: &[CParameter]) -> Vec<u8> {
    let mut frame = zstd::Encoder::new(Vec::new(), 3).unwrap();
    parameters.iter().for_each(|&parameter| frame.set_parameter(parameter).unwrap());
    data.chunks(flush).for_each(|part| frame.write_all(part).and_then(|()| frame.flush()).unwrap());
    frame.finish().unwrap()
}

fn gzip(data: &[u8], flush: usize, level: u32) -> Vec<u8> {
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
    data.chunks(flush).for_each(|part| member.write_all(part).and_then(|()| member.flush()).unwrap());
    member.finish().unwrap()
}

/// Between them they give raw, repeated and coded blocks and literals, every mode of table, and codes of every length.
fn textures(random: &mut StdRng, bytes: usize) -> Vec<Vec<u8>> {
    let noise = Vec::from_iter((0..bytes).map(|_| random.random::<u8>()));
    let rising = Vec::from_iter((0..bytes as i64 / 8).flat_map(|value| (value / 3).to_le_bytes()));
    let mut records = Vec::new();
    while records.len() < bytes {
        records.extend(&noise[random.random_range(0..3) * 20..][..random.random_range(3..20)]);
        records.extend(b"x".repeat(random.random_range(0..3)));
    }
    vec![
        vec![7; bytes],
        (0..bytes / 8).flat_map(|_| random.random_range(0..6_000_000_i64).to_le_bytes()).collect(),
        (0..bytes).map(|_| random.random::<u32>().trailing_zeros() as u8).collect(),
        (0..bytes).map(|_| random.random::<u8>() & random.random::<u8>()).collect(),
        text(random, bytes / 6),
        [&noise[..bytes / 2], &text(random, bytes / 60), &noise[..bytes / 2], &vec![0; bytes / 3]].concat(),
        noise,
        rising,
        records,
    ]
}

fn streams_of_every_texture_and_level(device: Arc<Device>) {
    let (random, mut lane) = (&mut StdRng::seed_from_u64(1), lane(device));
    let mut inputs = [textures(random, 140_000), textures(random, 900), textures(random, 70)].concat();
    inputs.push(vec![1]);
    for level in [-3, 1, 19] {
        let streams =
            Vec::from_iter(inputs.iter().map(|input| (zstd::bulk::compress(input, level).unwrap(), input.len())));
        assert!(decompress(&mut lane, Codec::Zstd, &streams).unwrap() == inputs, "ZSTD at {level}");
    }
    for level in [0, 1, 9] {
        let streams = Vec::from_iter(inputs.iter().map(|input| (gzip(input, usize::MAX, level), input.len())));
        assert!(decompress(&mut lane, Codec::Gzip, &streams).unwrap() == inputs, "gzip at {level}");
    }
}

fn frames_and_members_of_every_kind(device: Arc<Device>) {
    let (random, mut lane) = (&mut StdRng::seed_from_u64(2), lane(device));
    let inputs = textures(random, 30_011);
    let skipped = [0x5a, 0x2a, 0x4d, 0x18, 3, 0, 0, 0, 1, 2, 3].to_vec();
    let frames = |input: &Vec<u8>| {
        let (head, tail) = input.split_at(29);
        // Short blocks repeat the trees, tables and offsets of those before them.
        let short_blocks = zstd(tail, 2500, &[CParameter::ChecksumFlag(true), CParameter::CompressionLevel(9)]);
        (
            [zstd(head, 99, &[CParameter::ChecksumFlag(true)]), skipped.clone(), zstd(&[], 1, &[]), short_blocks]
                .concat(),
            input.len(),
        )
    };
    assert!(decompress(&mut lane, Codec::Zstd, &Vec::from_iter(inputs.iter().map(frames))).unwrap() == inputs);
    let members = |input: &Vec<u8>| {
        ([gzip(&input[..29], 99, 6), gzip(&[], 1, 6), gzip(&input[29..], 4000, 6)].concat(), input.len())
    };
    assert!(decompress(&mut lane, Codec::Gzip, &Vec::from_iter(inputs.iter().map(members))).unwrap() == inputs);
}

fn is_left_to_the_host<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Refused { fault: Fault::NeedsHost, .. }))
}

fn checksums_are_checked(device: Arc<Device>) {
    let (data, mut lane) = (textures(&mut StdRng::seed_from_u64(3), 5000).swap_remove(6), lane(device));
    let checked = zstd(&data, usize::MAX, &[CParameter::ChecksumFlag(true)]);
    for (codec, mut stream) in [(Codec::Zstd, checked), (Codec::Gzip, gzip(&data, usize::MAX, 0))] {
        assert!(is_left_to_the_host(decompress(&mut lane, codec, &[(stream.clone(), 4999)])));
        assert!(is_left_to_the_host(decompress(&mut lane, codec, &[(stream.clone(), 5001)])));
        // Noise is stored as it is, so nothing else could notice.
        stream[2500] ^= 1;
        assert!(is_left_to_the_host(decompress(&mut lane, codec, &[(stream, 5000)])), "{codec:?}");
    }
}

fn a_flood_of_tiny_blocks_is_left_to_the_host(device: Arc<Device>) {
    let (data, mut lane) = (text(&mut StdRng::seed_from_u64(4), 300), lane(device));
    for (codec, stream) in [(Codec::Zstd, zstd(&data, 5, &[])), (Codec::Gzip, gzip(&data, 5, 6))] {
        assert!(is_left_to_the_host(decompress(&mut lane, codec, &[(stream, data.len())])), "{codec:?}");
    }
}

/// One literal, and then copies of three bytes whose two codes are each the bit 0. `padding` more literals shift them.
fn copies_of_two_bits(copies: usize, padding: usize) -> (Vec<u8>, usize) {
    let mut bits = Vec::new();
    let mut put = |value: u32, count: u32| bits.extend((0..count).map(|at| value >> at & 1));
    // The last block, with its own codes for 258 lengths and one distance, and 18 lengths of the code for those.
    [(1, 1), (2, 2), (1, 5), (0, 5), (14, 4)].into_iter().for_each(|(value, count)| put(value, count));
    // In that code, the lengths 1, 2 and 3 and a run of zeros are 00, 01, 10 and 11.
    [0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 2, 0, 2].into_iter().for_each(|length| put(length, 3));
    // The bytes 0 and 1 get 110 and 111, the end 10, and the copy and its distance 0. Codes are written top bit first.
    [(1, 2), (1, 2), (3, 2), (127, 7), (3, 2), (105, 7), (2, 2), (0, 2), (0, 2)]
        .into_iter()
        .for_each(|(value, count)| put(value, count));
    (0..=padding).for_each(|_| put(3, 3));
    (0..copies).for_each(|_| put(0, 2));
    put(1, 2);
    let body = bits.chunks(8).map(|byte| byte.iter().rfold(0, |all, &bit| all << 1 | bit as u8));
    let bytes = 1 + padding + 3 * copies;
    let sound = gzip(&vec![0; bytes], usize::MAX, 1);
    ([&sound[..10], &Vec::from_iter(body), &sound[sound.len() - 8..]].concat(), bytes)
}

/// Threads guess that an element starts at an even bit. At an odd one, none ever falls into step.
fn so_is_gzip_that_only_one_thread_could_walk(device: Arc<Device>) {
    let mut lane = lane(device);
    let refused = [0, 1].map(|padding| {
        let (stream, bytes) = copies_of_two_bits(220_000, padding);
        assert_eq!(flate2::read::GzDecoder::new(&*stream).read_to_end(&mut Vec::new()).unwrap(), bytes);
        is_left_to_the_host(decompress(&mut lane, Codec::Gzip, &[(stream, bytes)]))
    });
    assert_ne!(refused[0], refused[1]);
}

const SEEDS: Range<u64> = 0..4;

#[test]
fn damage_stays_in_bounds_under_the_sanitizer() {
    testing::run_sanitized(&["zstd_and_gzip::damage_on_the_emulator"]);
}

#[test]
fn damage_on_the_emulator() {
    damage_is_refused_or_decoded_alike(testing::emulated_for_fuzzing());
}

#[test]
#[ignore = "needs a GPU"]
fn damage_on_a_gpu() {
    damage_is_refused_or_decoded_alike(testing::gpu());
}

/// Half of the damage is near the start, where the sizes and tables are.
fn damage(random: &mut StdRng, stream: &mut Vec<u8>) {
    let reach = if random.random() { stream.len().min(80) } else { stream.len() };
    let (at, any) = (random.random_range(0..reach), random.random::<u8>());
    match random.random_range(0..8) {
        0 => stream.truncate(at),
        1 => stream.insert(at, any),
        2 => stream[at..].iter_mut().take(9).for_each(|byte| *byte = if any < 128 { 0 } else { 0xff }),
        3 => stream[at] = any,
        _ => stream[at] ^= 1 << (any % 8),
    }
}

/// The kernels may leave to the host what it accepts, but never accept what it refuses, or give other bytes.
fn damage_is_refused_or_decoded_alike(device: Arc<Device>) {
    let (mut lane, mut outcomes) = (lane(device), [0, 0]);
    for seed in testing::fuzz_seeds(SEEDS) {
        let random = &mut StdRng::seed_from_u64(seed);
        let bytes = *[200, 2000, 6000].choose(random).unwrap();
        for data in textures(random, bytes) {
            let (level, flush) = (random.random_range(0..10), *[1500, usize::MAX].choose(random).unwrap());
            let frame = zstd(&data, flush, &[CParameter::CompressionLevel(2 * level as i32 - 1)]);
            for (codec, clean, rounds) in [(Codec::Zstd, frame, 12), (Codec::Gzip, gzip(&data, flush, level), 6)] {
                for round in 0..rounds {
                    let mut stream = clean.clone();
                    damage(random, &mut stream);
                    let mut inflated = Vec::new();
                    let expected = match codec {
                        Codec::Zstd => zstd::bulk::decompress(&stream, data.len()).ok(),
                        _ => flate2::bufread::MultiGzDecoder::new(&*stream)
                            .read_to_end(&mut inflated)
                            .ok()
                            .map(|_| inflated),
                    };
                    let outcome = decompress(&mut lane, codec, &[(stream, data.len())]);
                    outcomes[usize::from(outcome.is_ok())] += 1;
                    match outcome {
                        Ok(mut outputs) => assert!(outputs.pop() == expected, "{codec:?}, seed {seed}, round {round}"),
                        refusal => assert!(is_left_to_the_host(refusal), "{codec:?}, seed {seed}, round {round}"),
                    }
                }
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count * 10 > outcomes[0] + outcomes[1]), "{outcomes:?}");
}
