// PLAIN byte arrays. Each follows its own length, so one thread must find them, while the others pull the
// bytes ahead of it into the cache.

struct ByteArrayValues {
    static constexpr u32 CACHE_LINE = 128;
    static constexpr u32 BROKEN = 0xffffffffu;

    const u8* data;
    u32 bytes;
    u32 start;  // Where the tile's first length lies.
    u32 end;

    DEVICE void open(const PageTask&, const u8* from, u32 length) {
        data = from;
        bytes = length;
        start = end = 0;
    }

    // Leaves in `state.values` where each value ends.
    DEVICE u32 next(const PageTask&, HybridState& state, u32 count) {
        start = end;
        if (threadIdx.x == 0) {
            u32 at = start, found = 0;
            while (found < count && bytes - at >= 4) {
                const u32 length = load_u32(data + at);
                if (length > bytes - at - 4) break;
                at += 4 + length;
                state.values[found++] = at;
            }
            state.covered = found == count ? at : BROKEN;
        } else if (const u32 ahead = start + threadIdx.x * CACHE_LINE; ahead < bytes) {
            prefetch(data + ahead);
        }
        __syncthreads();
        end = state.covered;
        return end == BROKEN ? Fault::ShortValues : 0;
    }

    DEVICE u32 store(const PageTask& task, const HybridState& state, u32 at, u8* target) const {
        const u32 first = (at ? state.values[at - 1] : start) + 4;
        return convert(task.layout, data + first, state.values[at] - first, target);
    }

private:
    static DEVICE void prefetch(const u8* address) {
#ifdef __CUDA_ARCH__
        asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
    }
};

KERNEL(decode_byte_array, DecodeArgs) {
    SHARED PageState state;
    decode_page<ByteArrayValues>(args, state);
}
