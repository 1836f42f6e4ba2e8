// PLAIN values of a fixed size: numbers, INT96, fixed-length byte arrays, and booleans at one bit each.

struct PlainValues {
    const u8* data;
    u64 bits;
    u32 first, end;

    DEVICE void open(const PageTask&, const u8* from, u32 bytes) {
        data = from;
        bits = (u64)bytes * 8;
        first = end = 0;
    }

    DEVICE u32 next(const PageTask& task, HybridState&, u32 count) {
        first = end;
        end += count;
        const u64 width = task.layout.conversion == Conversion::Bool ? 1 : (u64)task.layout.source_bytes * 8;
        return end * width > bits ? Fault::ShortValues : 0;
    }

    DEVICE u32 store(const PageTask& task, const HybridState&, u32 at, u8* target) const {
        const Layout& layout = task.layout;
        if (layout.conversion != Conversion::Bool) {
            return convert(layout, data + (u64)(first + at) * layout.source_bytes, layout.source_bytes, target);
        }
        *target = load_bits(data, first + at, 1);
        return 0;
    }
};

KERNEL(decode_plain, DecodeArgs) {
    SHARED PageState state;
    decode_page<PlainValues>(args, state);
}
