// A hash table of groups that all blocks share. `table` starts as zeros, and the first of `counts` too. Each group has a
// record in `partials`: its keys, each with a count of 0 for a null, and then its aggregates as atomics leave them.
// More than `capacity` groups are a fault. It needs the generated `Keys` and `Aggregates`.

constexpr u32 RECORD = Keys::COUNT + Aggregates::COUNT;
// An entry is 0, one of these, or a group's number plus one.
constexpr u32 BEING_WRITTEN = 0xfffffffeu, NO_ROOM = BROKEN;

// Past the multiprocessor's own cache, which may hold the record from before it was written.
DEVICE Keys keys_in(const volatile Partial* record) {
    Keys keys;
    keys.each([&](auto& key) {
        from_slot({record->value.low, record->value.high}, key.value);
        key.valid = record++->count;
    });
    return keys;
}

// The aggregates of the group with these keys, or null after a fault.
DEVICE Partial* find_group(const QueryArgs& args, Keys keys) {
    u32 at = (u32)(mix(keys.hash(), 0) >> 32);
    // Waits count as probes, so that nothing can keep a thread here for long.
#pragma unroll 1
    for (u32 probes = 0; probes < 1 << 16; probes++) {
        u32* entry = args.table + (at & (args.table_size - 1));
        u32 held = *(volatile u32*)entry;
        if (held == 0 && (held = atomicCAS(entry, 0u, BEING_WRITTEN)) == 0) {
            const u32 group = atomicAdd(args.counts, 1u);
            held = group < args.capacity ? group + 1 : NO_ROOM;
            if (held != NO_ROOM) {
                Partial* record = args.partials + (u64)group * RECORD;
                keys.each([&](const auto& key) { *record++ = key.valid ? Partial{to_slot(key.value), 1} : Partial{}; });
#pragma unroll 1
                for (u32 part = 0; part < Aggregates::COUNT; part++) record[part] = {};
            }
            __threadfence();
            *(volatile u32*)entry = held;
        }
        if (held == NO_ROOM) break;
        if (held == BEING_WRITTEN) continue;
        Partial* record = args.partials + (u64)(held - 1) * RECORD;
        if (keys_in(record) == keys) return record + Keys::COUNT;
        at++;
    }
    report(args.status, 0, Fault::Overflow);
    return nullptr;
}
