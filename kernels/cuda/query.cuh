// What a query's generated code calls. It follows DataFusion: floats in total order with both zeros
// equal, bytes unsigned, integers wrapping. Where a decimal may have overflowed, the CPU decides.

DEVICE i128 slot_int(const Slot& slot) { return (i128)((u128)slot.high << 64 | slot.low); }
DEVICE double slot_float(const Slot& slot) { return __longlong_as_double(slot.low); }
DEVICE View slot_bytes(const Slot& slot) { return {(const u8*)slot.low, slot.high}; }

// A column's slot holds its values and its validity, which is absent where no row can be null.
template <class T> DEVICE T column_value(const Slot& slot, u32 row) { return ((const T*)slot.low)[row]; }
DEVICE bool column_valid(const Slot& slot, u32 row) { return !slot.high || ((const u8*)slot.high)[row]; }

// The hardware need not keep the sign of a NaN, and the sign decides where it sorts.
DEVICE double widen_float(u32 bits) {
    if ((bits & 0x7fffffff) <= 0x7f800000) return __uint_as_float(bits);
    return __longlong_as_double((u64)(bits >> 31) << 63 | 0x7ff8ull << 48 | (u64)(bits & 0x7fffff) << 29);
}

DEVICE i64 float_key(double value) {
    const i64 bits = __double_as_longlong(value);
    if ((u64)bits << 1 == 0) return 0;
    return bits < 0 ? bits ^ 0x7fffffffffffffffll : bits;
}

DEVICE i32 compare_bytes(const View& left, const View& right) {
    const u32 shared = (u32)lesser(left.length, right.length);
    for (u32 at = 0; at < shared; at++) {
        if (const i32 difference = (i32)left.data[at] - right.data[at]) return difference;
    }
    return (i32)left.length - (i32)right.length;
}

DEVICE i64 characters(const View& text) {
    u32 count = 0;
    for (u32 at = 0; at < (u32)text.length; at++) count += (text.data[at] & 0xc0) != 0x80;
    return count;
}

// A pattern's slot holds 16-bit tokens: a byte, 256 for `_`, or 257 for `%`. After a mismatch only the
// last `%` need take more.
DEVICE bool like(const View& text, const Slot& pattern) {
    const u16* tokens = (const u16*)pattern.low;
    const u32 count = (u32)pattern.high / 2, length = (u32)text.length;
    const auto after_character = [&](u32 at) {
        do at++; while (at < length && (text.data[at] & 0xc0) == 0x80);
        return at;
    };
    u32 token = 0, resume_token = 0, resume_at = 0;
    for (u32 at = 0; at < length;) {
        const u32 wanted = token < count ? tokens[token] : 0xffff;
        if (wanted == 257) {
            resume_token = ++token;
            resume_at = at;
            if (token == count) return true;
        } else if (wanted == 256 || wanted == text.data[at]) {
            at = wanted == 256 ? after_character(at) : at + 1;
            token++;
        } else if (resume_token) {
            token = resume_token;
            at = resume_at = after_character(resume_at);
        } else {
            return false;
        }
    }
    while (token < count && tokens[token] == 257) token++;
    return token == count;
}

DEVICE i32 compare_slot(const Slot& slot, i128 key) { return slot_int(slot) < key ? -1 : slot_int(slot) > key; }
DEVICE i32 compare_slot(const Slot& slot, const View& key) { return compare_bytes(slot_bytes(slot), key); }

// A list's slot holds the address and length of a sorted array of slots.
template <class Key> DEVICE bool in_list(const Slot& list, const Key& key) {
    for (u32 first = 0, end = (u32)list.high; first < end;) {
        const u32 middle = (first + end) / 2;
        const i32 order = compare_slot(((const Slot*)list.low)[middle], key);
        if (order == 0) return true;
        if (order < 0) first = middle + 1; else end = middle;
    }
    return false;
}

// No value of this many bits, and no fewer, has a magnitude above 2^bits.
DEVICE u32 magnitude_bits(i128 value) {
    const u128 magnitude = value < 0 ? ~value : value;
    const u64 high = (u64)(magnitude >> 64);
    return high ? 128 - __clzll(high) : 64 - __clzll((u64)magnitude);
}

DEVICE i128 decimal_add(i128 left, i128 right, bool& overflow) {
    overflow |= magnitude_bits(left) > 125 || magnitude_bits(right) > 125;
    return (u128)left + (u128)right;
}

DEVICE i128 decimal_subtract(i128 left, i128 right, bool& overflow) {
    overflow |= magnitude_bits(left) > 125 || magnitude_bits(right) > 125;
    return (u128)left - (u128)right;
}

DEVICE i128 decimal_multiply(i128 left, i128 right, bool& overflow) {
    overflow |= magnitude_bits(left) + magnitude_bits(right) > 126;
    return (u128)left * (u128)right;
}

struct Sum {
    DEVICE i128 operator()(i128 left, i128 right) const { return (u128)left + (u128)right; }
    DEVICE double operator()(double left, double right) const { return left + right; }
};

struct Least {
    template <class T> DEVICE T operator()(T left, T right) const { return lesser(left, right); }
};

DEVICE Slot to_slot(i128 value) { return {(u64)value, (u64)(value >> 64)}; }
DEVICE Slot to_slot(double value) { return {(u64)__double_as_longlong(value), 0}; }

struct ReduceState {
    alignas(16) u8 values[THREADS * 16];
    u32 counts[THREADS];
};

template <class T, class Combine> struct Accumulator {
    T value = 0;
    u32 count = 0;

    DEVICE void add(T other, u32 other_count) {
        if (other_count == 0) return;
        value = count ? Combine()(value, other) : other;
        count += other_count;
    }

    // Merges the block's accumulators, in the same order on every run.
    DEVICE void finish(ReduceState& state, Partial& partial) {
        T* values = (T*)state.values;
        for (u32 half = THREADS / 2; half > 0; half /= 2) {
            if (threadIdx.x >= half && threadIdx.x < 2 * half) {
                values[threadIdx.x] = value;
                state.counts[threadIdx.x] = count;
            }
            __syncthreads();
            if (threadIdx.x < half) add(values[threadIdx.x + half], state.counts[threadIdx.x + half]);
        }
        if (threadIdx.x == 0) partial = {to_slot(value), count};
        __syncthreads();
    }
};
