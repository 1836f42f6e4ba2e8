// BYTE_STREAM_SPLIT: the first byte of every value, then the second of every value, and so on.

struct SplitValues {
    struct State {};

    const u8* data;
    u32 stored;
    u32 first, end;

    DEVICE void open(const PageTask& task, const u8* from, u32 bytes) {
        data = from;
        stored = bytes % task.layout.source_bytes ? 0 : bytes / task.layout.source_bytes;
        first = end = 0;
    }

    DEVICE u32 next(const PageTask&, State&, u32 count) {
        first = end;
        end += count;
        return end > stored ? Fault::ShortValues : 0;
    }

    DEVICE u32 skip(const PageTask& task, State& state, u32 count) { return next(task, state, count); }

    // Anything but a number is put together in `task.scratch`, which is as large as the page.
    DEVICE u32 store(const PageTask& task, const State&, u32 at, u8* target) const {
        const u32 bytes = task.layout.source_bytes;
        const u8* source = data + first + at;
        if (is_number(task.layout)) {
            convert_number(task.layout, word(source) | (bytes == 8 ? (u64)word(source + 4 * stored) << 32 : 0), target);
            return 0;
        }
        u8* joined = task.scratch + (first + at) * bytes;
        for (u32 byte = 0; byte < bytes; byte++) joined[byte] = source[byte * stored];
        return convert_bytes(task.layout, joined, bytes, target);
    }

private:
    DEVICE u32 word(const u8* at) const { return at[0] | at[stored] << 8 | at[2 * stored] << 16 | (u32)at[3 * stored] << 24; }
};

CROWDED_KERNEL(decode_split, DecodeArgs, 6) {
    SHARED PageState<SplitValues> state;
    decode_page(args, state, SplitValues());
}
