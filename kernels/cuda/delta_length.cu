// DELTA_LENGTH_BYTE_ARRAY: all the lengths, and then all the bytes.

// In shared memory.
struct LengthsAndBytes {
    DeltaStream<u32> lengths;
    const u8* data;
    u32 bytes;

    // For one thread.
    DEVICE void open(const u8* from, u32 length, u32 most) {
        lengths.open_and_pass(from, length, most);
        data = from;
        bytes = length;
    }
};

struct DeltaLengthValues {
    struct State {
        u32 ends[TILE];
        DeltaStream<u32>::Table table;
        ScanState<u64> scan;
    };

    LengthsAndBytes& page;
    u32 start, end;

    DEVICE void open(const PageTask& task, const u8* data, u32 bytes) {
        if (threadIdx.x == 0) page.open(data, bytes, task.level_count);
    }

    DEVICE u32 skip(const PageTask& task, State& state, u32 count) { return skip_by_tiles(*this, task, state, count); }

    DEVICE u32 next(const PageTask&, State& state, u32 count) {
        u32 lengths[PER_THREAD];
        if (!page.lengths.read(state.table, count, lengths)) return Fault::BadDeltas;
        start = end;
        end = lengths_to_ends(state.scan, lengths, start, page.bytes, state.ends);
        return end == BROKEN ? Fault::ShortValues : 0;
    }

    DEVICE u32 store(const PageTask& task, const State& state, u32 at, u8* target) const {
        const u32 first = at ? state.ends[at - 1] : start;
        return convert_bytes(task.layout, page.data + first, state.ends[at] - first, target);
    }
};

CROWDED_KERNEL(decode_delta_length, DecodeArgs, 4) {
    SHARED PageState<DeltaLengthValues> state;
    SHARED LengthsAndBytes page;
    decode_page(args, state, DeltaLengthValues{page, 0, 0});
}
