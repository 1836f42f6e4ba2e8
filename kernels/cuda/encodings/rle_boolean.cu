// RLE booleans: a length, then a hybrid stream of width 1. Several tiles at a time are unpacked into a ring of bits,
// a word by each thread.

struct RleBooleanValues {
    using State = HybridState;

    // However the bits lie, this many touch no word of the ring twice.
    static constexpr u32 ROOM = (THREADS - 1) * 32;

    HybridStream& stream;
    u32 (&ring)[THREADS];
    u32 first, end, unpacked;

    DEVICE void open(const PageTask&, const u8* data, u32 bytes) {
        const bool whole = bytes >= 4 && load_u32(data) <= bytes - 4;
        if (threadIdx.x == 0) stream.open(data + 4, whole ? load_u32(data) : 0, 1);
    }

    DEVICE u32 next(const PageTask&, State& state, u32 count) {
        first = end;
        end += count;
        while (unpacked < end) {
            if (threadIdx.x < WARP) fetch_ahead(stream.data, stream.bytes, stream.next_header), __syncwarp();
            const u32 covered = stream.read_runs(state, ROOM - (unpacked - first));
            if (covered == 0) return Fault::ShortValues;
            unpack_word(state, unpacked / 32 + threadIdx.x);
            unpacked += covered;
            __syncthreads();
        }
        return 0;
    }

    DEVICE u32 skip(const PageTask&, State&, u32 count) { return stream.skip(count) ? 0 : Fault::ShortValues; }

    DEVICE u32 store(const PageTask&, const State&, u32 at, u8* target) const {
        *target = ring[(first + at) / 32 % THREADS] >> (first + at) % 32 & 1;
        return 0;
    }

private:
    DEVICE void unpack_word(const State& state, u32 word) {
        u32 at = Greatest()(word * 32, unpacked) - unpacked;
        const u32 stop = lesser(word * 32 + 32 - unpacked, state.covered);
        if (at >= stop) return;
        u32 bits = word * 32 < unpacked ? ring[word % THREADS] : 0;
#pragma unroll 1
        for (u32 run = state.run_at(at); at < stop; run++) {
            const u64 source = state.sources[run];
            const u32 count = lesser(state.end_of(run), stop) - at, place = (unpacked + at) % 32;
            if (source < State::REPEATED) bits |= load_bits(stream.data, source + (at - state.starts[run]), count) << place;
            else if (source > State::REPEATED) bits |= 0xffffffffu >> (32 - count) << place;
            at += count;
        }
        ring[word % THREADS] = bits;
    }
};

CROWDED_KERNEL(decode_rle_boolean, DecodeArgs, 6) {
    SHARED PageState<RleBooleanValues> state;
    SHARED HybridStream stream;
    SHARED u32 ring[THREADS];
    decode_page(args, state, RleBooleanValues{stream, ring, 0, 0, 0});
}
