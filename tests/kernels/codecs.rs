//! The Snappy and LZ4 kernels against the `snap` and `lz4_flex` crates.

use std::sync::Arc;

use pagescan_kernels::abi::{CompressedPage, Fault, Form};
use pagescan_kernels::{Codec, Device, Error, Lane, LaneMemory, Result, on_each_device};
use rand::prelude::*;

on_each_device!(
    streams_of_every_texture,
    elements_that_compressors_rarely_write,
    damage_is_refused_or_decoded_alike,
    large_pages_are_shared_or_else_taken_whole,
    lz4_in_hadoops_frames,
);

pub fn lane(device: Arc<Device>) -> Lane {
    Lane::new(device, LaneMemory { device_bytes: 64 << 20, piece_bytes: 50_000, separate_allocations: true }).unwrap()
}

pub fn decompress(lane: &mut Lane, codec: Codec, streams: &[(Vec<u8>, usize)]) -> Result<Vec<Vec<u8>>> {
    decompress_as(lane, codec, Form::Whole, streams)
}

fn decompress_as(lane: &mut Lane, codec: Codec, form: Form, streams: &[(Vec<u8>, usize)]) -> Result<Vec<Vec<u8>>> {
    lane.begin()?;
    let mut tasks = Vec::new();
    for (tag, (stream, size)) in streams.iter().enumerate() {
        let (input, output) = (lane.upload(stream)?, lane.allocate(*size)?);
        let (input_bytes, output_bytes) = (stream.len() as u32, *size as u32);
        tasks.push(CompressedPage {
            input,
            output,
            input_bytes,
            output_bytes,
            tag: tag as u32,
            form: form as u32,
            ..Default::default()
        });
    }
    let regions: Vec<_> = tasks.iter().map(|task| (task.output, task.output_bytes as usize)).collect();
    // SAFETY: everything was allocated above, at these sizes.
    let outputs = unsafe {
        lane.decompress(codec, tasks)?;
        lane.download(&regions)?
    };
    Ok(outputs.iter().map(|output| output.typed().to_vec()).collect())
}

fn compress(codec: Codec, data: &[u8]) -> (Vec<u8>, usize) {
    match codec {
        Codec::Snappy => (snap::raw::Encoder::new().compress_vec(data).unwrap(), data.len()),
        _ => (lz4_flex::compress(data), data.len()),
    }
}

pub fn text(random: &mut StdRng, words: usize) -> Vec<u8> {
    let choices = ["carefully ", "final ", "deposits ", "sleep ", "é", "above the ", "x"];
    (0..words).flat_map(|_| choices.choose(random).unwrap().bytes()).collect()
}

fn streams_of_every_texture(device: Arc<Device>) {
    let mut random = StdRng::seed_from_u64(1);
    let noise: Vec<u8> = (0..140_000).map(|_| random.random()).collect();
    let mut inputs = vec![
        vec![0; 200_000],
        (0..20_000_i64).flat_map(|value| (value / 4).to_le_bytes()).collect(),
        (0..20_000).flat_map(|_| random.random_range(0..6_000_000_i64).to_le_bytes()).collect(),
        text(&mut random, 30_000),
        [&noise[..3000], &text(&mut random, 500), &noise[..9000], &[7; 9000], &noise[5000..5070]].concat(),
        noise.clone(),
    ];
    inputs.extend([0, 1, 19, 20, 21, 60, 61, 4351, 4352, 4353, 5116, 5117, 5120].map(|size| noise[..size].to_vec()));
    let mut lane = lane(device);
    for codec in [[Codec::Snappy; 3], [Codec::Lz4; 3]].concat() {
        let streams: Vec<_> = inputs.iter().map(|input| compress(codec, input)).collect();
        assert!(decompress(&mut lane, codec, &streams).unwrap() == inputs, "{codec:?}");
    }
}

fn elements_that_compressors_rarely_write(device: Arc<Device>) {
    let mut random = StdRng::seed_from_u64(2);
    let (mut body, mut size) = (vec![0, 42], 1_u32);
    for _ in 0..6000 {
        let length = random.random_range(1..=64_u32);
        if random.random() {
            let length_bytes = random.random_range(1..=4);
            body.push((59 + length_bytes) << 2);
            body.extend(&(length - 1).to_le_bytes()[..length_bytes as usize]);
            body.extend((0..length).map(|_| random.random::<u8>()));
        } else {
            body.push(((length - 1) << 2 | 3) as u8);
            let furthest = if random.random() { size } else { size.min(3) };
            body.extend(random.random_range(1..=furthest).to_le_bytes());
        }
        size += length;
    }
    let stream = [&[size as u8 | 0x80, (size >> 7) as u8 | 0x80, (size >> 14) as u8], body.as_slice()].concat();
    let expected = snap::raw::Decoder::new().decompress_vec(&stream).unwrap();
    assert!(decompress(&mut lane(device), Codec::Snappy, &[(stream, size as usize)]).unwrap() == [expected]);
}

fn damage_is_refused_or_decoded_alike(device: Arc<Device>) {
    let (mut random, mut lane) = (StdRng::seed_from_u64(3), lane(device));
    for (codec, verdict) in [(Codec::Snappy, Fault::BadSnappy), (Codec::Lz4, Fault::BadLz4)] {
        let (clean, mut refusals) = (compress(codec, &text(&mut random, 4000)), 0);
        for round in 0..150 {
            let (mut stream, size) = clean.clone();
            let at = random.random_range(0..stream.len());
            match round % 3 {
                0 => stream.truncate(at),
                1 => stream[at] = random.random(),
                _ => stream[at..].iter_mut().take(6).for_each(|byte| *byte = 0xfc | random.random::<u8>()),
            }
            let expected = match codec {
                Codec::Snappy => snap::raw::Decoder::new().decompress_vec(&stream).ok(),
                _ => lz4_flex::decompress(&stream, size).ok(),
            };
            match (
                decompress(&mut lane, codec, &[clean.clone(), (stream, size)]),
                expected.filter(|data| data.len() == size),
            ) {
                (Ok(outputs), Some(expected)) => assert!(outputs[1] == expected, "{codec:?} round {round}"),
                (Err(Error::Refused { tag: 1, fault }), None) if fault == verdict => refusals += 1,
                (outcome, _) => panic!("{codec:?} round {round}: only the kernel gave {:?}", outcome.map(|_| "data")),
            }
        }
        assert!((100..150).contains(&refusals), "{codec:?}: {refusals} refusals");
    }
}

fn large_pages_are_shared_or_else_taken_whole(device: Arc<Device>) {
    let (mut random, mut lane) = (StdRng::seed_from_u64(4), lane(device));
    let noise: Vec<u8> = (0..1_500_000).map(|_| random.random()).collect();
    let data = [&text(&mut random, 60_000), &noise[..], &text(&mut random, 20_000), &noise[..700_000]].concat();
    let inputs = [data.clone(), text(&mut random, 100), data[..1_700_001].to_vec()];
    let streams = inputs.each_ref().map(|input| compress(Codec::Snappy, input));
    assert!(decompress(&mut lane, Codec::Snappy, &streams).unwrap() == inputs);

    // One literal and one copy, which ignore every boundary.
    let size = 1_700_000_u32;
    let literal = [&[63 << 2], (size - 65).to_le_bytes().as_slice(), &data[..size as usize - 64]].concat();
    let preamble = [size as u8 | 0x80, (size >> 7) as u8 | 0x80, (size >> 14) as u8];
    let stream = [&preamble, literal.as_slice(), &[63 << 2 | 3], &(size - 64).to_le_bytes()].concat();
    let expected = [&data[..size as usize - 64], &data[..64]].concat();
    assert!(decompress(&mut lane, Codec::Snappy, &[(stream, size as usize)]).unwrap() == [expected]);

    let (mut cut_short, size) = streams[0].clone();
    cut_short.truncate(cut_short.len() - 9);
    let refusal = decompress(&mut lane, Codec::Snappy, &[(cut_short, size)]).map(drop);
    assert!(matches!(refusal, Err(Error::Refused { tag: 0, fault: Fault::BadSnappy })), "{refusal:?}");
}

fn lz4_in_hadoops_frames(device: Arc<Device>) {
    let (data, mut lane) = (text(&mut StdRng::seed_from_u64(5), 9000), lane(device));
    let size = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes().to_vec();
    let block = |part: &[u8]| [size(&lz4_flex::compress(part)), lz4_flex::compress(part)].concat();
    let frame = |part: &[u8]| [size(part), part.chunks(15_000).flat_map(block).collect()].concat();
    let framed: Vec<u8> = data.chunks(20_000).flat_map(frame).collect();
    let streams = [(framed.clone(), data.len()), compress(Codec::Lz4, &data)];
    assert!(decompress_as(&mut lane, Codec::Lz4, Form::MaybeFramed, &streams).unwrap() == [data.clone(), data.clone()]);
    let refusal = decompress_as(&mut lane, Codec::Lz4, Form::MaybeFramed, &[(framed, data.len() - 1)]).map(drop);
    assert!(matches!(refusal, Err(Error::Refused { fault: Fault::NeedsHost, .. })), "{refusal:?}");
}
