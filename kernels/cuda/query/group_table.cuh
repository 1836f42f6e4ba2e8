// A hash table of groups that all blocks share. `table` starts as zeros, and the first of `counts` too. Each group has a
// record in `partials`: its keys, each with a count of 0 for a null, and then its aggregates as atomics leave them.
// More than `capacity` groups are a fault. It needs the generated `Keys` and `Aggregates`.

constexpr u32 RECORD = Keys::COUNT + Aggregates::COUNT;
// An entry is 0, one of these, or a group's number plus one.
constexpr u32 BEING_WRITTEN = 0xfffffffeu, NO_ROOM = BROKEN;

// Keys as plain words. Two texts have the same words only if they are the same entry of one segment.
struct KeyWords {
    Partial parts[Keys::COUNT];

    static DEVICE KeyWords of(Keys keys) {
        KeyWords words;
        Partial* part = words.parts;
        keys.each([&](const auto& key) { *part++ = key.valid ? Partial{to_slot(key.value), 1} : Partial{}; });
        return words;
    }

    // Past the multiprocessor's own cache, which may hold the record from before it was written.
    static DEVICE KeyWords load(const volatile Partial* record) {
        KeyWords words;
#pragma unroll
        for (u32 at = 0; at < Keys::COUNT; at++) words.parts[at] = {{record[at].value.low, record[at].value.high}, record[at].count};
        return words;
    }

    DEVICE Keys keys() const {
        Keys keys;
        const Partial* part = parts;
        keys.each([&](auto& key) {
            from_slot(part->value, key.value);
            key.valid = part++->count;
        });
        return keys;
    }

    // Never 0.
    DEVICE u32 hash() const {
        u32 hash = 0;
#pragma unroll
        for (const Partial& part : parts) {
            hash = (hash + (u32)part.value.low + (u32)part.count) * 0x9e3779b1u;
            hash = (hash ^ hash >> 15 ^ ((u32)(part.value.low >> 32) + (u32)part.value.high)) * 0x85ebca6bu;
        }
        return hash | 1;
    }

    DEVICE bool operator==(const KeyWords& other) const {
        u64 difference = 0;
#pragma unroll
        for (u32 at = 0; at < Keys::COUNT; at++) {
            const Partial &left = parts[at], &right = other.parts[at];
            difference |= (left.value.low ^ right.value.low) | (left.value.high ^ right.value.high) | (u32)(left.count ^ right.count);
        }
        return difference == 0;
    }
};

// The aggregates of the group with these keys, or null after a fault.
DEVICE Partial* find_group(const QueryArgs& args, const KeyWords& words) {
    const Keys keys = words.keys();
    u32 at = (u32)(mix(keys.hash(), 0) >> 32);
    // Waits count as probes, so that nothing can keep a thread here for long.
    for (u32 probes = 0; probes < 1 << 16; probes++) {
        u32* entry = args.table + (at & (args.table_size - 1));
        u32 held = *(volatile u32*)entry;
        if (held == 0 && (held = atomicCAS(entry, 0u, BEING_WRITTEN)) == 0) {
            const u32 group = atomicAdd(args.counts, 1u);
            held = group < args.capacity ? group + 1 : NO_ROOM;
            if (held != NO_ROOM) {
                Partial* record = args.partials + (u64)group * RECORD;
                *(KeyWords*)record = words;
                for (u32 part = Keys::COUNT; part < RECORD; part++) record[part] = {};
            }
            __threadfence();
            *(volatile u32*)entry = held;
        }
        if (held == NO_ROOM) break;
        if (held == BEING_WRITTEN) continue;
        Partial* record = args.partials + (u64)(held - 1) * RECORD;
        if (KeyWords::load(record).keys() == keys) return record + Keys::COUNT;
        at++;
    }
    report(args.status, 0, Fault::Overflow);
    return nullptr;
}
