// DELTA_BINARY_PACKED integers. A page that blocks share has its marks in `task.scratch`.

struct DeltaBinaryValues {
    struct State {
        u64 values[TILE];
        DeltaStream<u64>::Table table;
    };

    DeltaStream<u64>& stream;

    DEVICE void open(const PageTask& task, const u8* data, u32 bytes) {
        if (threadIdx.x < WARP) stream.open(data, bytes, task.level_count);
    }

    DEVICE u32 skip(const PageTask& task, State& state, u32 count) {
        if (task.scratch) {
            const DeltaMarks marked(task);
            const u32 stretch = marked.stretch_of(count);
            marked.seek(stream, state.table.scan, stretch);
            count -= stretch * marked.stretch_values;
        }
        return skip_by_tiles(*this, task, state, count);
    }

    DEVICE u32 next(const PageTask&, State& state, u32 count) {
        u64 own[PER_THREAD];
        if (!stream.read(state.table, count, own)) return Fault::BadDeltas;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; step++) state.values[threadIdx.x * PER_THREAD + step] = own[step];
        __syncthreads();
        return 0;
    }

    DEVICE u32 store(const PageTask& task, const State& state, u32 at, u8* target) const {
        convert_number(task.layout, state.values[at], target);
        return 0;
    }
};

CROWDED_KERNEL(decode_delta_binary, DecodeArgs, 5) {
    SHARED PageState<DeltaBinaryValues> state;
    SHARED DeltaStream<u64> stream;
    decode_page(args, state, DeltaBinaryValues{stream});
}
