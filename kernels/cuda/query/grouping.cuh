// What generated code describes a query's keys and aggregates with.

// The leader of a row that the filter dropped.
constexpr u32 NO_LEADER = 0xffffffffu;

DEVICE u64 mix(u64 hash, u64 word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ull;
    return hash ^ hash >> 29;
}

DEVICE u64 mix_value(u64 hash, i64 value) { return mix(hash, value); }
DEVICE u64 mix_value(u64 hash, i128 value) { return mix(mix(hash, (u64)value), (u64)(value >> 64)); }

DEVICE u64 mix_value(u64 hash, const View& value) {
    const u32 length = (u32)value.length;
#pragma unroll 1
    for (u32 at = 0; at < length; at += 4) hash = mix(hash, load_bits(value.data + at, 0, 8 * lesser(length - at, 4u)));
    return mix(hash, length);
}

template <class T> DEVICE bool same_value(T left, T right) { return left == right; }

// Values from one dictionary entry share their bytes.
DEVICE bool same_value(const View& left, const View& right) {
    return left.length == right.length && (left.data == right.data || compare_bytes(left, right) == 0);
}

// A float is held as its bits. That may split a group of the engine's, which then merges the parts.
template <class T> struct Key {
    T value;
    bool valid;

    DEVICE u64 mixed_into(u64 hash) const { return valid ? mix_value(hash, value) : mix(hash, 0x6e756c6cull << 32); }

    DEVICE bool operator==(const Key& other) const {
        return valid == other.valid && (!valid || same_value(value, other.value));
    }
};

// Each kind of aggregate has a value's type, and combines two values in registers or one into memory that
// started as zeros.

struct Count {
    typedef u32 Value;
    static constexpr bool ZERO_IS_NEUTRAL = true;
    static DEVICE Value combine(Value, Value) { return 0; }
    static DEVICE void combine_into(Slot&, Value, bool&) {}
};

struct IntegerSum {
    typedef i128 Value;
    static constexpr bool ZERO_IS_NEUTRAL = true;
    static DEVICE Value combine(Value left, Value right) { return (u128)left + (u128)right; }

    // Each addition carries for itself, so the sum is exact once all have ended.
    static DEVICE void combine_into(Slot& state, Value value, bool&) {
        const u64 low = (u64)value, before = atomicAdd(&state.low, low);
        const u64 high = (u64)(value >> 64) + (before + low < before);
        if (high) atomicAdd(&state.high, high);
    }
};

// For values of up to 32 bits. No kernel has 2^31 rows.
struct SmallSum {
    typedef i64 Value;
    static constexpr bool ZERO_IS_NEUTRAL = true;
    static DEVICE Value combine(Value left, Value right) { return left + right; }
    static DEVICE void combine_into(Slot& state, Value value, bool& needs_cpu) { IntegerSum::combine_into(state, value, needs_cpu); }
};

struct FloatSum {
    typedef double Value;
    static constexpr bool ZERO_IS_NEUTRAL = false;
    static DEVICE Value combine(Value left, Value right) { return left + right; }
    static DEVICE void combine_into(Slot& state, Value value, bool&) { atomicAdd((double*)&state.low, value); }
};

// Atomics take 64 bits. In memory the state is its distance from the worst value of that size, which the host
// turns back into a value.
template <class T, bool greatest, bool is_signed> struct Extreme {
    typedef T Value;
    static constexpr bool ZERO_IS_NEUTRAL = false;
    static DEVICE Value combine(Value left, Value right) { return (left < right) == greatest ? right : left; }

    static DEVICE void combine_into(Slot& state, Value value, bool& needs_cpu) {
        const u128 above_least = (u128)(i128)value + (is_signed ? 1ull << 63 : 0);
        needs_cpu |= above_least >> 64 != 0;
        atomicMax(&state.low, greatest ? (u64)above_least : ~(u64)above_least);
    }
};

DEVICE Slot to_slot(i128 value) { return {(u64)value, (u64)(value >> 64)}; }
DEVICE Slot to_slot(i64 value) { return to_slot((i128)value); }
DEVICE Slot to_slot(u32 value) { return {value, 0}; }
DEVICE Slot to_slot(double value) { return {(u64)__double_as_longlong(value), 0}; }
DEVICE Slot to_slot(const View& value) { return {(u64)value.data, value.length}; }

DEVICE void from_slot(const Slot& slot, i64& value) { value = slot.low; }
DEVICE void from_slot(const Slot& slot, i128& value) { value = slot_int(slot); }
DEVICE void from_slot(const Slot& slot, View& value) { value = slot_bytes(slot); }

// One thread's share of an aggregate.
template <class Kind> struct Accumulator {
    typedef typename Kind::Value Value;

    Value value = 0;
    u32 count = 0;

    DEVICE void add(Value other, u32 other_count) {
        if (Kind::ZERO_IS_NEUTRAL) value = Kind::combine(value, other_count ? other : 0);
        else if (other_count) value = count ? Kind::combine(value, other) : other;
        count += other_count;
    }

    DEVICE void add_to(Partial& partial, bool& needs_cpu) const {
        if (count == 0) return;
        Kind::combine_into(partial.value, value, needs_cpu);
        atomicAdd(&partial.count, (u64)count);
    }
};

struct ReduceState {
    alignas(16) u8 values[THREADS * 16];
    u32 counts[THREADS];
};

// Merges the block's accumulators, in the same order on every run.
template <class Kind> DEVICE void finish(Accumulator<Kind>& own, ReduceState& state, Partial& partial) {
    auto* values = (typename Kind::Value*)state.values;
#pragma unroll 1
    for (u32 half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) {
            values[threadIdx.x] = own.value;
            state.counts[threadIdx.x] = own.count;
        }
        __syncthreads();
        if (threadIdx.x < half) own.add(values[threadIdx.x + half], state.counts[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) partial = {to_slot(own.value), own.count};
    __syncthreads();
}
