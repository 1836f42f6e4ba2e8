// Dictionary codes: a byte that gives their width, then a hybrid stream. The dictionary is already
// decoded, in the layout of the output.

struct DictionaryValues {
    using State = HybridState;

    HybridStream& codes;

    DEVICE void open(const PageTask&, const u8* data, u32 bytes) {
        if (threadIdx.x > 0) return;
        // A page of nulls may lack even the width. Any width but 0 then fails on the first read.
        if (bytes == 0) codes.open(data, 0, 1);
        else codes.open(data + 1, bytes - 1, data[0]);
    }

    DEVICE u32 next(const PageTask&, State& state, u32 count) {
        if (codes.width > 32) return Fault::BadBitWidth;
        return codes.read(state, count) ? 0 : Fault::ShortValues;
    }

    DEVICE u32 skip(const PageTask&, State&, u32 count) {
        if (codes.width > 32) return Fault::BadBitWidth;
        // The compiler loads the width together with fields that are about to change.
        __syncthreads();
        return codes.skip(count) ? 0 : Fault::ShortValues;
    }

    DEVICE u32 store(const PageTask& task, const State& state, u32 at, u8* target) const {
        const u32 code = state.values[at], bytes = task.layout.target_bytes;
        if (code >= task.dictionary_entries) return Fault::BadCode;
        copy_element(target, task.dictionary + (u64)code * bytes, bytes);
        return 0;
    }
};

CROWDED_KERNEL(decode_dictionary, DecodeArgs, 6) {
    SHARED PageState<DictionaryValues> state;
    SHARED HybridStream codes;
    decode_page(args, state, DictionaryValues{codes});
}
