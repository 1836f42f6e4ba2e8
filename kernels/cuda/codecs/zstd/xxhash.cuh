// XXH64 with a seed of 0, of which a ZSTD frame may keep the low half as its checksum.

namespace xxhash {

constexpr u64 PRIME_1 = 0x9e3779b185ebca87ull, PRIME_2 = 0xc2b2ae3d27d4eb4full, PRIME_3 = 0x165667b19e3779f9ull;
constexpr u64 PRIME_4 = 0x85ebca77c2b2ae63ull, PRIME_5 = 0x27d4eb2f165667c5ull;

DEVICE u64 rotated(u64 word, u32 bits) { return word << bits | word >> (64 - bits); }
DEVICE u64 stirred(u64 word) { return rotated(word, 31) * PRIME_1; }

// The whole block calls it. The hash has four serial sums, so the other threads only bring their input to `staged`.
template <u32 WORDS> DEVICE u64 of(const u8* data, u32 bytes, u64 (&staged)[WORDS]) {
    const u32 words = bytes / 32 * 4;
    u64 sum = threadIdx.x == 0 ? PRIME_1 + PRIME_2 : threadIdx.x == 1 ? PRIME_2 : threadIdx.x == 2 ? 0 : 0 - PRIME_1;
    for (u32 first = 0; first < words; first += WORDS) {
        const u32 count = lesser(words - first, WORDS);
        for (u32 at = threadIdx.x; at < count; at += THREADS) staged[at] = load_u64(data + 8 * (first + at)) * PRIME_2;
        __syncthreads();
        for (u32 at = threadIdx.x; threadIdx.x < 4 && at < count; at += 4) sum = stirred(sum + staged[at]);
        __syncthreads();
    }
    if (threadIdx.x < 4) staged[threadIdx.x] = sum;
    __syncthreads();
    u64 hash = PRIME_5;
    if (words) {
        hash = rotated(staged[0], 1) + rotated(staged[1], 7) + rotated(staged[2], 12) + rotated(staged[3], 18);
        for (u32 at = 0; at < 4; at++) hash = (hash ^ stirred(staged[at] * PRIME_2)) * PRIME_1 + PRIME_4;
    }
    __syncthreads();
    hash += bytes;
    u32 at = 8 * words;
    for (; at + 8 <= bytes; at += 8) hash = rotated(hash ^ stirred(load_u64(data + at) * PRIME_2), 27) * PRIME_1 + PRIME_4;
    for (; at + 4 <= bytes; at += 4) hash = rotated(hash ^ load_u32(data + at) * PRIME_1, 23) * PRIME_2 + PRIME_3;
    for (; at < bytes; at++) hash = rotated(hash ^ data[at] * PRIME_5, 11) * PRIME_1;
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}

}  // namespace xxhash
