// What a query's generated code calls. It follows the engine: floats in total order with both zeros
// equal, and bytes unsigned. Where a result may be wrong, as when it overflows, it sets `needs_cpu`.

DEVICE i128 slot_int(const Slot& slot) { return (i128)((u128)slot.high << 64 | slot.low); }
DEVICE double slot_float(const Slot& slot) { return __longlong_as_double(slot.low); }
DEVICE View slot_bytes(const Slot& slot) { return {(const u8*)slot.low, slot.high}; }

// The hardware need not keep the sign of a NaN, and the sign decides where it sorts.
DEVICE double widen_float(u32 bits) {
    if ((bits & 0x7fffffff) <= 0x7f800000) return __uint_as_float(bits);
    return __longlong_as_double((u64)(bits >> 31) << 63 | 0x7ff8ull << 48 | (u64)(bits & 0x7fffff) << 29);
}

// Unlike a comparison, `min` and `max` tell the two zeros apart.
DEVICE i64 total_order(double value) {
    const i64 bits = __double_as_longlong(value);
    return bits < 0 ? bits ^ 0x7fffffffffffffffll : bits;
}

DEVICE i64 float_key(double value) { return value == 0 ? 0 : total_order(value); }

DEVICE i32 compare_bytes(const View& left, const View& right) {
    const u32 shared = (u32)lesser(left.length, right.length);
    for (u32 at = 0; at < shared; at++) {
        if (const i32 difference = (i32)left.data[at] - right.data[at]) return difference;
    }
    return (i32)left.length - (i32)right.length;
}

// Goes through bytes, of which there must be some, by aligned words. Bits of `inside` mark those that count.
struct Words {
    const u32* next;
    i32 at;  // Of the word's first byte, which may lie before the start.
    u32 inside;

    DEVICE Words(const u8* data, u32 from) {
        const u32 lead = (u32)(u64)(data + from) & 3;
        next = (const u32*)(data + from - lead);
        at = from - lead;
        inside = 0x80808080u << 8 * lead;
    }

    DEVICE void advance() {
        next++;
        at += 4;
        inside = 0x80808080u;
    }
};

DEVICE i64 characters(const View& text) {
    u32 count = (u32)text.length;
    if (count == 0) return 0;
    for (Words words(text.data, 0); words.at < (i32)text.length; words.advance()) {
        const u32 word = *words.next, left = (u32)text.length - words.at;
        count -= __popc(word & ~word << 1 & words.inside & (left < 4 ? (1u << 8 * left) - 1 : ~0u));
    }
    return count;
}

// Where two bytes next follow each other, from a place within the text. Otherwise no earlier than its last byte.
DEVICE u32 find_pair(const View& text, u32 from, u32 first, u32 second) {
    u32 carried = 0;
    for (Words words(text.data, from); words.at < (i32)text.length; words.advance()) {
        const u32 word = *words.next, firsts = zero_bytes(word ^ first * 0x01010101) & words.inside;
        const u32 pairs = (firsts << 8 | carried) & zero_bytes(word ^ second * 0x01010101);
        if (pairs) return words.at + __ffs(pairs) / 8 - 2;
        carried = firsts >> 24;
    }
    return (u32)text.length;
}

// A pattern's slot holds 16-bit tokens: a byte, 256 for `_`, or 257 for `%`. Each piece between two
// `%` takes the first place where it matches, and the last must end with the text.
DEVICE bool like(const View& text, const Slot& pattern) {
    const u16* tokens = (const u16*)pattern.low;
    const u32 count = (u32)pattern.high / 2, length = (u32)text.length;
    const auto after_character = [&](u32 at) {
        do at++; while (at < length && (text.data[at] & 0xc0) == 0x80);
        return at;
    };
    // Matches the tokens up to the next `%`, and moves past them if it can.
    const auto piece_matches = [&](u32& token, u32& at) {
        u32 next = token, end = at;
        for (; next < count && tokens[next] != 257; next++) {
            if (end >= length || (tokens[next] != 256 && tokens[next] != text.data[end])) return false;
            end = tokens[next] == 256 ? after_character(end) : end + 1;
        }
        if (next == count && end < length) return false;
        token = next;
        at = end;
        return true;
    };
    u32 token = 0, at = 0;
    if (!piece_matches(token, at)) return false;
    while (token < count) {
        if (++token == count) return true;
        const u32 first = tokens[token], second = token + 1 < count ? tokens[token + 1] : 257;
        for (;; at = after_character(at)) {
            if ((first | second) < 256 && at < length) at = find_pair(text, at, first, second);
            if (piece_matches(token, at)) break;
            if (at >= length) return false;
        }
    }
    return true;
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

DEVICE bool is_small(i128 value) { return value == (i64)value; }

// Whether the magnitude is at most 2^bits, for 64 bits or more.
DEVICE bool is_within(i128 value, u32 bits) { return ((u64)(value >> 64) + (1ull << (bits - 64))) >> (bits - 63) == 0; }

// Whether this many such values add up within 128 bits. A task has under 2^32 rows, so 28 digits always do.
DEVICE bool is_summable(i128 value, u32 rows) { return is_within(value, 63 + __clzll(rows)); }

// An integer result, computed in 128 bits.
template <class T> DEVICE T narrowed(u128 value, bool& needs_cpu) {
    needs_cpu |= (u128)(T)value != value;
    return (T)value;
}

// 2^126 has 38 digits, which is all that a decimal may have.
DEVICE i128 decimal_add(i128 left, i128 right, bool& needs_cpu) {
    const i128 sum = (u128)left + (u128)right;
    needs_cpu |= ((sum ^ left) & (sum ^ right)) < 0 || !is_within(sum, 126);
    return sum;
}

DEVICE i128 decimal_subtract(i128 left, i128 right, bool& needs_cpu) {
    const i128 difference = (u128)left - (u128)right;
    needs_cpu |= ((left ^ right) & (left ^ difference)) < 0 || !is_within(difference, 126);
    return difference;
}

DEVICE i128 decimal_multiply(i128 left, i128 right, bool& needs_cpu) {
    if (!is_small(left) || !is_small(right)) needs_cpu |= magnitude_bits(left) + magnitude_bits(right) > 126;
    return (u128)left * (u128)right;
}

// `least` is the one value of the operands' type that cannot be negated.
template <class T> DEVICE T divisor(T left, T right, T least, bool& needs_cpu) {
    const bool unfit = right == 0 || (right == -1 && left == least);
    needs_cpu |= unfit;
    return unfit ? 1 : right;
}

constexpr i128 MIN_DECIMAL = (i128)((u128)1 << 127);

DEVICE i128 decimal_divide(i128 left, i128 right, bool& needs_cpu) { return left / divisor(left, right, MIN_DECIMAL, needs_cpu); }
DEVICE i128 decimal_modulo(i128 left, i128 right, bool& needs_cpu) { return left % divisor(left, right, MIN_DECIMAL, needs_cpu); }

// Processors disagree on the sign of a NaN that they compute, and so on where it sorts.
DEVICE double ordered(double value, bool& needs_cpu) {
    needs_cpu |= value != value;
    return value;
}
