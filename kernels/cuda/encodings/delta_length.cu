// DELTA_LENGTH_BYTE_ARRAY. A page that blocks share has its marks in `task.scratch`.

struct DeltaLengthValues {
    struct State {
        Offsets offsets;
        DeltaStream<u32>::Table table;
        ScanState<u64> scan;
    };

    LengthsAndBytes& page;

    DEVICE void open(const PageTask& task, const u8* data, u32 bytes) {
        if (threadIdx.x < WARP) page.open(data, bytes, task.level_count, task.scratch ? &DeltaMarks(task).stream_end() : nullptr);
    }

    DEVICE u32 skip(const PageTask& task, State& state, u32 count) {
        if (task.scratch) {
            const DeltaMarks marked(task);
            if (marked.stream_end() == BROKEN) return Fault::BadDeltas;
            const u32 stretch = marked.stretch_of(count);
            const u64 before = marked.lengths_before(state.scan, stretch);
            if (before > page.bytes) return Fault::ShortValues;
            if (threadIdx.x == 0) page.taken = (u32)before;
            marked.seek(page.lengths, state.table.scan, stretch);
            count -= stretch * marked.stretch_values;
        }
        return skip_by_tiles(*this, task, state, count);
    }

    DEVICE u32 next(const PageTask&, State& state, u32 count) {
        u32 lengths[PER_THREAD];
        if (!page.lengths.read(state.table, count, lengths)) return Fault::BadDeltas;
        return page.take(state.offsets, state.scan, lengths) ? 0 : Fault::ShortValues;
    }

    DEVICE u32 store(const PageTask& task, const State& state, u32 at, u8* target) const {
        return convert_bytes(task.layout, page.data + state.offsets.starts[at], state.offsets.length(at), target);
    }
};

CROWDED_KERNEL(decode_delta_length, DecodeArgs, 4) {
    SHARED PageState<DeltaLengthValues> state;
    SHARED LengthsAndBytes page;
    decode_page(args, state, DeltaLengthValues{page});
}
