//! The Snappy kernel against the `snap` crate.

use std::sync::Arc;

use pagescan_kernels::abi::{CompressedPage, Fault};
use pagescan_kernels::{Codec, Device, Error, Lane, LaneMemory, Result, on_each_device};
use rand::prelude::*;

on_each_device!(streams_of_every_texture, elements_that_compressors_rarely_write, damage_is_refused_or_decoded_alike);

fn lane(device: Arc<Device>) -> Lane {
    Lane::new(device, LaneMemory { device_bytes: 64 << 20, piece_bytes: 50_000, separate_allocations: true }).unwrap()
}

fn decompress(lane: &mut Lane, streams: &[(Vec<u8>, usize)]) -> Result<Vec<Vec<u8>>> {
    lane.begin()?;
    let mut tasks = Vec::new();
    for (tag, (stream, size)) in streams.iter().enumerate() {
        let (input, output) = (lane.upload(stream)?, lane.allocate(*size)?);
        let (input_bytes, output_bytes) = (stream.len() as u32, *size as u32);
        tasks.push(CompressedPage { input, output, input_bytes, output_bytes, tag: tag as u32, unused: 0 });
    }
    let regions: Vec<_> = tasks.iter().map(|task| (task.output, task.output_bytes as usize)).collect();
    // SAFETY: everything was allocated above, at these sizes.
    let outputs = unsafe {
        lane.decompress(Codec::Snappy, &tasks)?;
        lane.download(&regions)?
    };
    Ok(outputs.iter().map(|output| output.typed().to_vec()).collect())
}

fn compress(data: &[u8]) -> (Vec<u8>, usize) {
    (snap::raw::Encoder::new().compress_vec(data).unwrap(), data.len())
}

fn text(random: &mut StdRng, words: usize) -> Vec<u8> {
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
    let streams: Vec<_> = inputs.iter().map(|input| compress(input)).collect();
    let mut lane = lane(device);
    for _ in 0..3 {
        assert!(decompress(&mut lane, &streams).unwrap() == inputs);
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
    assert!(decompress(&mut lane(device), &[(stream, size as usize)]).unwrap() == [expected]);
}

fn damage_is_refused_or_decoded_alike(device: Arc<Device>) {
    let mut random = StdRng::seed_from_u64(3);
    let clean = compress(&text(&mut random, 4000));
    let (mut lane, mut refusals) = (lane(device), 0);
    for round in 0..150 {
        let (mut stream, size) = clean.clone();
        let at = random.random_range(0..stream.len());
        match round % 3 {
            0 => stream.truncate(at),
            1 => stream[at] = random.random(),
            _ => stream[at..].iter_mut().take(6).for_each(|byte| *byte = 0xfc | random.random::<u8>()),
        }
        let expected = snap::raw::Decoder::new().decompress_vec(&stream).ok().filter(|data| data.len() == size);
        match (decompress(&mut lane, &[clean.clone(), (stream, size)]), expected) {
            (Ok(outputs), Some(expected)) => assert!(outputs[1] == expected, "round {round}"),
            (Err(Error::Refused { tag: 1, fault: Fault::BadSnappy }), None) => refusals += 1,
            (outcome, _) => panic!("round {round}: the kernel gave {:?}, and snap disagrees", outcome.map(|_| "data")),
        }
    }
    assert!((100..150).contains(&refusals), "{refusals} refusals");
}
