// The rows of the tables that flows write and read. A row is some words of 64 bits:
//
//   [ a bit for each column, set unless it is null ][ column 0 ][ column 1 ] ...
//
// A value takes one word, or two for a wide integer and for text, which is an address and a length. A null is all zeros.

DEVICE bool is_set(const u64* row, u32 column) { return row[column / 64] >> column % 64 & 1; }

DEVICE i128 wide_at(const u64* cell) { return slot_int({cell[0], cell[1]}); }
DEVICE double double_at(const u64* cell) { return __longlong_as_double(cell[0]); }
DEVICE View text_at(const u64* cell) { return {(const u8*)cell[0], cell[1]}; }

DEVICE void put(u64* cell, i64 value) { cell[0] = value; }
DEVICE void put(u64* cell, u64 value) { cell[0] = value; }
DEVICE void put(u64* cell, double value) { cell[0] = __double_as_longlong(value); }

DEVICE void put(u64* cell, i128 value) {
    cell[0] = (u64)value;
    cell[1] = (u64)(value >> 64);
}

DEVICE void put(u64* cell, const View& value) {
    cell[0] = (u64)value.data;
    cell[1] = value.length;
}

// As keys, the two zeros are one.
DEVICE double one_zero(double value) { return value == 0 ? 0.0 : value; }

DEVICE u64 mix_value(u64 hash, u64 value) { return mix(hash, value); }
DEVICE u64 mix_value(u64 hash, double value) { return mix(hash, __double_as_longlong(value)); }

// Every bit of the result depends on every bit of the keys.
DEVICE u64 finish_hash(u64 hash) { return mix(hash, hash >> 32); }

// `hash` is called only if the keys have been divided.
template <class Hash> DEVICE bool is_in(const Part& part, Hash hash) { return !part.mask || (finish_hash(hash()) >> 16 & part.mask) == part.value; }

// Up to four bytes of text, from `at` on.
DEVICE u32 word_of(const View& text, u32 at) { return load_bits(text.data + at, 0, 8 * lesser((u32)text.length - at, 4u)); }

// The same, through words that may be volatile.
template <class Word> DEVICE u32 word_through(const u8* data, u32 bytes) {
    const Word* word = (const Word*)((u64)data & ~3ull);
    const u32 lead = (u32)(u64)data & 3, low = word[0], high = lead + bytes > 4 ? word[1] : 0;
    return __funnelshift_r(low, high, 8 * lead) & 0xffffffffu >> (32 - 8 * bytes);
}

template <class Word> DEVICE bool same_bytes(const u8* data, u64 length, const View& value) {
    if (length != value.length) return false;
#pragma unroll 1
    for (u32 at = 0; data != value.data && at < (u32)length; at += 4) {
        if (word_through<Word>(data + at, lesser((u32)length - at, 4u)) != word_of(value, at)) return false;
    }
    return true;
}

// Whether a cell has a key. One that another block has only just written must be read as volatile.
template <class Word> DEVICE bool holds(const Word* cell, i64 value) { return cell[0] == (u64)value; }
template <class Word> DEVICE bool holds(const Word* cell, u64 value) { return cell[0] == value; }
template <class Word> DEVICE bool holds(const Word* cell, double value) { return one_zero(__longlong_as_double(cell[0])) == value || cell[0] == (u64)__double_as_longlong(value); }
template <class Word> DEVICE bool holds(const Word* cell, i128 value) { return cell[0] == (u64)value && cell[1] == (u64)(value >> 64); }
DEVICE bool holds(const u64* cell, const View& value) { return same_bytes<u32>((const u8*)cell[0], cell[1], value); }
DEVICE bool holds(const volatile u64* cell, const View& value) { return same_bytes<volatile u32>((const u8*)cell[0], cell[1], value); }

// Negative if `left` sorts first.
template <class T> DEVICE i32 order_of(T left, T right) { return left < right ? -1 : left > right; }
DEVICE i32 order_of(double left, double right) { return order_of(total_order(left), total_order(right)); }
DEVICE i32 order_of(const View& left, const View& right) { return compare_bytes(left, right); }

DEVICE i32 sort_order(i32 of_values, bool left_valid, bool right_valid, bool descending, bool nulls_first) {
    if (left_valid != right_valid) return left_valid == nulls_first ? 1 : -1;
    return descending ? -of_values : of_values;
}

// Numbers that sort as the values do. That of text tells only its first eight bytes apart.
constexpr u64 SIGN = 1ull << 63;

DEVICE u64 sortable(i64 value) { return value ^ SIGN; }
DEVICE u64 sortable(u64 value) { return value; }
DEVICE u64 sortable(double value) { return total_order(value) ^ SIGN; }
DEVICE u64 sortable(i128 value) { return is_small(value) ? sortable((i64)value) : value < 0 ? 0 : ~0ull; }

DEVICE u64 sortable(const View& text) {
    const u32 first = text.length ? word_of(text, 0) : 0, second = text.length > 4 ? word_of(text, 4) : 0;
    return (u64)__byte_perm(first, 0, 0x0123) << 32 | __byte_perm(second, 0, 0x0123);
}

// For the kernels that learn a column's type only when they run. `visit` gets the values of two rows.
template <class Visit> DEVICE auto with_cells(const KeyColumn& key, const u64* left, const u64* right, Visit visit) {
    left += key.word;
    right += key.word;
    switch (key.cell) {
        case Cell::Signed: return visit((i64)*left, (i64)*right);
        case Cell::Unsigned: return visit(*left, *right);
        case Cell::Double: return visit(double_at(left), double_at(right));
        case Cell::Wide: return visit(wide_at(left), wide_at(right));
        default: return visit(text_at(left), text_at(right));
    }
}

template <class T> DEVICE T as_key(T value) { return value; }
DEVICE double as_key(double value) { return one_zero(value); }

// Each addition carries for itself, so the sum is exact once all have ended. If it changes the upper word, it returns
// what that was.
DEVICE u64 add_wide(u64* low, u64* high, i128 value) {
    const u64 own = (u64)value, before = atomicAdd(low, own), carried = (u64)(value >> 64) + (before + own < before);
    return carried ? atomicAdd(high, carried) : 0;
}

// Merges one word of a state into another copy of it. Each copy's next word lies so far on. It returns what `add_wide` does.
DEVICE u64 fold_word(u32 fold, const u64* from, u32 from_stride, u64* to, u32 to_stride) {
    if (fold == Fold::AddWide && (*from || from[from_stride])) return add_wide(to, to + to_stride, slot_int({*from, from[from_stride]}));
    if (*from == 0) return 0;
    if (fold == Fold::Add) atomicAdd(to, *from);
    if (fold == Fold::AddDouble) atomicAdd((double*)to, double_at(from));
    if (fold == Fold::Max) atomicMax(to, *from);
    return 0;
}
