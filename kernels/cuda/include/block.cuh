// Steps that a whole block takes together, unaligned loads, and the report of a fault.

constexpr u32 WARP = 32;
constexpr u32 WARPS = THREADS / WARP;
constexpr u32 PER_THREAD = TILE / THREADS;
constexpr u32 ALL_LANES = 0xffffffffu;
// In place of a position or a count.
constexpr u32 BROKEN = 0xffffffffu;

template <class T> DEVICE T lesser(T left, T right) { return left < right ? left : right; }

// The first fault reported is the one that stays.
DEVICE void report(u64* status, u32 tag, u32 fault) { atomicCAS(status, 0ull, (u64)tag << 32 | fault); }

// After a fault, earlier kernels have left memory unwritten, so no kernel may follow the pointers in it.
DEVICE bool already_failed(const u64* status) {
    return __syncthreads_or(threadIdx.x == 0 && *(const volatile u64*)status != 0);
}

// Copies a struct to shared memory. A barrier must follow.
template <class T> DEVICE void share(T& shared, const T& source) {
    if (threadIdx.x < sizeof(T) / 4) ((u32*)&shared)[threadIdx.x] = ((const u32*)&source)[threadIdx.x];
}

// How many bits of a mask are set before this one, given that count for each word.
DEVICE u32 rank(const u32* mask, const u32* ranks, u32 bit) {
    return ranks[bit / 32] + __popc(mask[bit / 32] & ((1u << bit % 32) - 1));
}

// Loads `count` bits, 1 to 32. It touches only aligned words that hold one of them, and every
// allocation is a whole number of words.
DEVICE u32 load_bits(const u8* base, u64 bit, u32 count) {
    const u64 address = (u64)base + (bit >> 3);
    const u32* word = (const u32*)(address & ~3ull);
    const u32 shift = (u32)(address & 3) * 8 + (u32)(bit & 7);
    u64 bits = word[0];
    if (shift + count > 32) bits |= (u64)word[1] << 32;
    return (u32)(bits >> shift) & (0xffffffffu >> (32 - count));
}

DEVICE u32 load_u32(const u8* at) { return load_bits(at, 0, 32); }
DEVICE u64 load_u64(const u8* at) { return load_u32(at) | (u64)load_u32(at + 4) << 32; }

// For a warp that is about to walk from header to header, and would otherwise wait for memory at each.
DEVICE void fetch_ahead(const u8* data, u32 bytes, u32 from) {
    if (const u32 at = from + threadIdx.x % WARP * 32; at < bytes) PREFETCH(data + at);
}

// The top bit of each byte of the word that is zero.
DEVICE u32 zero_bytes(u32 word) { return ~(((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080; }

struct Plus {
    template <class T> DEVICE T operator()(T left, T right) const { return left + right; }
};

struct Greatest {
    template <class T> DEVICE T operator()(T left, T right) const { return left < right ? right : left; }
};

// Over the warp's threads up to this one, and with it.
template <class T, class Combine> DEVICE T warp_scan(T value, Combine combine) {
    for (u32 step = 1; step < WARP; step *= 2) {
        const T below = __shfl_up_sync(ALL_LANES, value, step);
        if (threadIdx.x % WARP >= step) value = combine(below, value);
    }
    return value;
}

// Another lane's value of any type that is a whole number of words.
template <class T> DEVICE T shuffled(T value, u32 lane) {
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (u32& word : words) word = __shfl_sync(ALL_LANES, word, lane);
    memcpy(&value, words, sizeof(T));
    return value;
}

// The lowest lanes get the value of one of the highest.
template <class T> DEVICE T shuffled_up(T value, u32 distance) { return shuffled(value, (threadIdx.x - distance) % WARP); }

template <class T> struct Scanned {
    T before;  // Over the threads below this one.
    T total;
};

template <class T> struct ScanState { T warps[WARPS]; };

// Zero must be the identity of `combine`. The state is free for use again on return.
template <class T, class Combine> DEVICE Scanned<T> block_scan(ScanState<T>& state, T value, Combine combine) {
    const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    value = warp_scan(value, combine);
    const T below = __shfl_up_sync(ALL_LANES, value, 1);
    if (lane == WARP - 1) state.warps[warp] = value;
    __syncthreads();
    Scanned<T> result = {lane ? below : (T)0, 0};
    for (u32 other = 0; other < WARPS; other++) {
        const T sum = state.warps[other];
        if (other < warp) result.before = combine(result.before, sum);
        result.total = combine(result.total, sum);
    }
    __syncthreads();
    return result;
}
