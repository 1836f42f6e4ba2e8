// RLE booleans: a length, then a hybrid stream of width 1.

struct RleBooleanValues {
    using State = HybridState;

    HybridStream& bits;

    DEVICE void open(const PageTask&, const u8* data, u32 bytes) {
        const bool whole = bytes >= 4 && load_u32(data) <= bytes - 4;
        if (threadIdx.x == 0) bits.open(data + 4, whole ? load_u32(data) : 0, 1);
    }

    DEVICE u32 next(const PageTask&, State& state, u32 count) {
        return bits.read(state, count) ? 0 : Fault::ShortValues;
    }

    DEVICE u32 skip(const PageTask&, State&, u32 count) { return bits.skip(count) ? 0 : Fault::ShortValues; }

    DEVICE u32 store(const PageTask&, const State& state, u32 at, u8* target) const {
        *target = state.values[at] != 0;
        return 0;
    }
};

CROWDED_KERNEL(decode_rle_boolean, DecodeArgs, 5) {
    SHARED PageState<RleBooleanValues> state;
    SHARED HybridStream bits;
    decode_page(args, state, RleBooleanValues{bits});
}
