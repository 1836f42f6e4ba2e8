// A table of groups, which the threads of many launches fill at once. A group is a row of keys and states. The rows lie
// side by side in the order of their arrival, and a hash table of slots finds them:
//
//   slot = [ 32 bits of the hash ][ the row's number plus 1, or PENDING while its first thread writes it ]
//
// A multiprocessor's cache may hold what a row's memory had before, so keys are read past it. That is slow where all
// threads want the same few rows. So a block lists the first groups in shared memory, once it has fenced for them.
// It also lists that of each thread's first row, which catches any key that has much of the table.
//
// Very many keys that are integers close together need no slots. Each has its row, and the first word says if it is used.

constexpr u64 IS_USED = 1ull << 63;
constexpr u32 KNOWN_GROUPS = 2048;
constexpr u32 PENDING = 0xffffffffu, ABANDONED = 0xfffffffeu;
// Far more than a table with room ever takes. They only make sure that a kernel ends.
constexpr u32 MAX_PROBES = 1 << 14, MAX_WAITS = 1 << 22;

struct Group {
    // Null if the stage has halted.
    u64* row;
    u32 number;
    // Whether its first word has this thread's bits already. In a hash table, that means that this thread has made it.
    bool is_new;
    // Whether ordinary loads of the row are safe. They may still miss the latest changes.
    bool is_known;

    DEVICE u64 load(u32 word) const { return is_known ? row[word] : *(const volatile u64*)(row + word); }
};

// `matches` tests a row's keys, and `write` gives a new row all its words. `known` may be null.
template <u32 WORDS, class Matches, class Write>
DEVICE Group find_group(Thread& self, const GroupTable& table, u64* known, u64 hash, Matches matches, Write write) {
    hash = finish_hash(hash);
    const u64 tag = hash << 32;
    const auto row_of = [&](u64 slot) { return table.rows + (u64)((u32)slot - 1) * WORDS; };
    volatile u64* listed = known ? known + (hash >> 32) % KNOWN_GROUPS : nullptr;
    const u64 entry = known ? *listed : ~tag;
    if (entry && (entry ^ tag) >> 32 == 0 && matches((const u64*)row_of(entry))) return {row_of(entry), (u32)entry - 1, false, true};

    Group group = {};
    u32 at = (hash >> 32) * table.slot_count >> 32, probes = 0, waits = 0;
    while (!group.row && !self.has_halted) {
        u64 slot = *(const volatile u64*)(table.slots + at);
        if (slot == 0 && (slot = atomicCAS(table.slots + at, 0ull, tag | PENDING)) == 0) {
            const u32 number = atomicAdd(table.count, 1u);
            if (number < table.capacity) write((group = {row_of(number + 1), number, true, false}).row);
            else self.halt(Halt::GroupsFull);
            __threadfence();
            *(volatile u64*)(table.slots + at) = tag | (group.row ? number + 1 : ABANDONED);
        } else if ((slot ^ tag) >> 32 == 0 && (u32)slot >= ABANDONED) {
            if ((u32)slot == ABANDONED || ++waits == MAX_WAITS) self.halt(Halt::GroupsFull);
        } else if ((slot ^ tag) >> 32 == 0 && matches((const volatile u64*)row_of(slot))) {
            group = {row_of(slot), (u32)slot - 1, false, false};
        } else {
            at = at + 1 == table.slot_count ? 0 : at + 1;
            if (++probes == MAX_PROBES) self.halt(Halt::GroupsFull);
        }
    }
    if (group.row && known && !entry && (group.number < KNOWN_GROUPS || self.last_group == BROKEN)) {
        __threadfence();
        *listed = tag | (group.number + 1);
    }
    return group;
}

// For a table without slots, whose rows start as zeros. The first is for the null key.
template <u32 WORDS> DEVICE Group place_group(Thread& self, const GroupTable& table, i64 key, bool is_valid, u64 header) {
    const u64 distance = key - table.least;
    if (is_valid && distance >= table.capacity - 1) return self.halt(Halt::OutOfRange), Group{};
    const u32 number = is_valid ? distance + 1 : 0;
    u64* row = table.rows + (u64)number * WORDS;
    if (header & ~*(const volatile u64*)row) {
        row[1] = key;
        atomicOr(row, header);
    }
    return {row, number, true, false};
}

// A thread's changes to one group's states. They go to its place in `Near`, if it has one.
template <u32 WORDS, class Near> struct States {
    const Group& group;
    const Copy copy;
    u64* near;
    u32 place;

    DEVICE States(Thread& self, const GroupTable& table, const Group& own)
        : group(own), copy(Copy::of<WORDS>(table, own.number)), near(self.near), place(Near::place_of(self, table, own.number)) {}

    DEVICE bool is_near() const { return Near::PLACES && place != BROKEN; }

    // `apply` gets the word, and how far on the next lies. It is written twice, since each kind of memory has its atomics.
    template <class Apply> DEVICE auto change(u32 word, Apply apply) const {
        return is_near() ? apply(Near::word_at(near, place, word), Near::PLACES) : apply(copy.word_at(word), copy.stride);
    }

    // For a word that only the row itself has: a value that it has had. A multiprocessor's cache would keep an old one for
    // as long as it is used, so the place holds the latest that the block has seen.
    DEVICE u64 recall(u32 word) const { return is_near() ? *(const volatile u64*)Near::word_at(near, place, word) : group.load(word); }

    DEVICE u64 look_up(u32 word) const {
        const u64 value = *(const volatile u64*)(group.row + word);
        if (is_near()) *(volatile u64*)Near::word_at(near, place, word) = value;
        return value;
    }

    // Notes which totals have a value.
    DEVICE void set_valid(u64 bits) const {
        if (!group.is_new && bits & ~group.load(0)) atomicOr(group.row, bits);
    }

    // Shared memory adds 32 bits fastest, and a block has fewer rows than they hold.
    DEVICE void count(u32 word) const {
        if (is_near()) atomicAdd((u32*)Near::word_at(near, place, word), 1u); else atomicAdd(copy.word_at(word), 1ull);
    }

    DEVICE void add(u32 word, double value) const { change(word, [&](u64* at, u32) { atomicAdd((double*)at, value); }); }

    // No copy may come near 128 bits, so that their sum cannot wrap either.
    DEVICE void add_exactly(u32 word, i128 value, bool& needs_cpu) const {
        const i128 before = (u128)change(word, [&](u64* at, u32 apart) { return add_wide(at, at + apart, value); }) << 64;
        needs_cpu |= !is_within(value, 116) || !is_within(before, 116);
    }

    // The least value is kept as its complement.
    template <bool GREATEST> DEVICE void extend(u32 word, u64 number) const {
        change(word, [&](u64* at, u32) { atomicMax(at, GREATEST ? number : ~number); });
    }

    // For text, the row itself has the best start so far, and the address of a view of the best text.
    template <bool GREATEST, bool COPIES> DEVICE void extend_text(Thread& self, u32 word, const View& text) const {
        const u64 start = GREATEST ? sortable(text) : ~sortable(text);
        if (start < recall(word)) return;
        const u64 best = look_up(word);
        if (start < best || (start > best && start < atomicMax(group.row + word, start))) return;
        u64* own = nullptr;
        for (u64 held = *(const volatile u64*)(group.row + word + 1);;) {
            if (held && !beats<GREATEST>(text, (const volatile u64*)held)) return;
            if (!own) {
                if (!(own = self.lasting(sizeof(View)))) return;
                put(own, COPIES ? self.keep(text) : text);
                __threadfence();
            }
            const u64 found = atomicCAS(group.row + word + 1, held, (u64)own);
            if (found == held) return;
            held = found;
        }
    }

    template <bool GREATEST> static DEVICE bool beats(const View& text, const volatile u64* view) {
        const volatile u8* bytes = (const volatile u8*)view[0];
        const u32 length = view[1];
        i32 order = 0;
#pragma unroll 1
        for (u32 at = 0; at < lesser(length, (u32)text.length) && order == 0; at++) order = (i32)text.data[at] - bytes[at];
        if (order == 0) order = (i32)text.length - (i32)length;
        return GREATEST ? order > 0 : order < 0;
    }

    // A value's distance from the first that the group has met. Sums of squares of the values themselves would lose a
    // small spread around a large mean. The origin is kept as its complement, which no finite number makes zero.
    DEVICE double from_origin(u32 word, double value, bool& needs_cpu) const {
        needs_cpu |= value - value != 0;
        u64 origin = recall(word);
        if (origin == 0) origin = look_up(word);
        if (origin == 0) origin = atomicCAS(group.row + word, 0ull, ~(u64)__double_as_longlong(value));
        return origin ? value - __longlong_as_double(~origin) : 0.0;
    }
};

// The totals, from their states.

// `limit` is the first magnitude that the result's type does not hold.
DEVICE i128 sum_at(const u64* cell, i128 limit, bool& needs_cpu) {
    const i128 sum = wide_at(cell);
    needs_cpu |= sum >= limit || sum <= -limit;
    return sum;
}

template <bool GREATEST> DEVICE u64 extreme_at(const u64* cell) { return GREATEST ? *cell : ~*cell; }
DEVICE double sorted_double(u64 number) { return __longlong_as_double(total_order(__longlong_as_double(number ^ SIGN))); }
DEVICE View extreme_text_at(const u64* cell) { return cell[1] ? text_at((const u64*)cell[1]) : View{}; }

// From the two origins on: the count, the sums of both distances, and the sum of their products.
DEVICE double comoment_at(const u64* cell, bool is_square, bool& needs_cpu) {
    if (cell[2] == 0) return 0;
    const double sum = double_at(cell + 5) - double_at(cell + 3) * double_at(cell + (is_square ? 3 : 4)) / cell[2];
    needs_cpu |= sum - sum != 0;
    return is_square && sum < 0 ? 0 : sum;
}
