// The CRC-32 of a page or of a gzip member. Each thread takes a part of the bytes. A remainder is a polynomial, so it can
// be moved past the bytes that follow its part by one multiplication.

namespace crc32 {

// The coefficient of x^0 is the top bit.
constexpr u32 ONE = 0x80000000u;

DEVICE u32 times_x(u32 value) { return value >> 1 ^ (value & 1 ? 0xedb88320u : 0); }

DEVICE u32 product(u32 left, u32 right) {
    u32 sum = 0;
    for (; left; left <<= 1, right = times_x(right)) sum ^= left & ONE ? right : 0;
    return sum;
}

struct Xor {
    DEVICE u32 operator()(u32 left, u32 right) const { return left ^ right; }
};

// The whole block calls it. `table` is shared, with a word for each thread.
DEVICE u32 of(const u8* data, u32 bytes, u32* table, ScanState<u32>& scan) {
    static_assert(THREADS == 256, "each thread makes the entry of one byte");
    u32 entry = threadIdx.x;
    for (u32 bit = 0; bit < 8; bit++) entry = times_x(entry);
    table[threadIdx.x] = entry;
    __syncthreads();

    const u32 share = (bytes / THREADS + 4) & ~3u, end = lesser((threadIdx.x + 1) * share, bytes);
    u32 remainder = threadIdx.x ? 0 : 0xffffffffu, at = threadIdx.x * share;
    for (; at + 4 <= end; at += 4) {
        remainder ^= load_u32(data + at);
        for (u32 byte = 0; byte < 4; byte++) remainder = remainder >> 8 ^ table[remainder & 0xff];
    }
    for (; at < end; at++) remainder = remainder >> 8 ^ table[(remainder ^ data[at]) & 0xff];
    for (u32 after = bytes - end, power = ONE >> 8; after; after /= 2, power = product(power, power)) {
        if (after & 1) remainder = product(remainder, power);
    }
    return ~block_scan(scan, remainder, Xor()).total;
}

}  // namespace crc32
