// PLAIN values of a fixed size: numbers, INT96, fixed-length byte arrays, and booleans at one bit each.

struct PlainValues {
    struct State {};

    const u8* data;
    u64 bits;
    u32 first, end;

    DEVICE void open(const PageTask&, const u8* from, u32 bytes) {
        data = from;
        bits = (u64)bytes * 8;
        first = end = 0;
    }

    DEVICE u32 next(const PageTask& task, State&, u32 count) {
        first = end;
        end += count;
        const u64 width = task.layout.conversion == Conversion::Bool ? 1 : (u64)task.layout.source_bytes * 8;
        return end * width > bits ? Fault::ShortValues : 0;
    }

    DEVICE u32 skip(const PageTask& task, State& state, u32 count) { return next(task, state, count); }

    DEVICE u32 store(const PageTask& task, const State&, u32 at, u8* target) const {
        const Layout& layout = task.layout;
        const u8* source = data + (u64)(first + at) * layout.source_bytes;
        if (is_number(layout)) convert_number(layout, layout.source_bytes == 4 ? load_u32(source) : load_u64(source), target);
        else if (layout.conversion == Conversion::Bool) *target = load_bits(data, first + at, 1);
        else if (layout.conversion == Conversion::Int96) return convert_int96(layout, source, target);
        else return convert_bytes(layout, source, layout.source_bytes, target);
        return 0;
    }
};

CROWDED_KERNEL(decode_plain, DecodeArgs, 5) {
    SHARED PageState<PlainValues> state;
    decode_page(args, state, PlainValues());
}
