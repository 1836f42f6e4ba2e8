// Where threads change the states of groups, which start as zeros.

// In the GPU's memory. Atomics queue up for an address, so the first groups have a copy for each thread of a block.
struct Copy {
    u64* first;
    u32 stride;

    template <u32 WORDS> static DEVICE Copy of(const GroupTable& table, u32 group) {
        if (group >= table.hot) return {table.rows + (u64)group * WORDS, 1};
        return {table.copies + (u64)group * WORDS * THREADS + threadIdx.x, THREADS};
    }

    DEVICE u64* word_at(u32 word) const { return first + word * stride; }
};

// Some groups' states, as a block keeps them in shared memory until it ends. A warp's rows are of many groups, and
// atomics on the GPU's memory would take them one at a time.
//
// Threads that change one word at once must try again. So the very first groups, which may be the only ones, have the
// most copies. A place holds one copy of one group:
//
//   places   [ 8 groups of MANY copies ][ 32 groups of SOME ][ the first others that the block meets, of one ]
//
// A key that has much of the table is nearly always among those others. Their places have one more word, which says whose
// they are.
//
// The states are the words from FIRST to WORDS of a group's row, and have at most ROOM words for all their places.
template <u32 FIRST, u32 WORDS, u32 ROOM> struct NearStates {
    static constexpr u32 FITTING = WORDS > FIRST ? ROOM / (WORDS - FIRST + 1) : 0;
    static constexpr u32 MANY = FITTING >= 512 ? 32 : FITTING >= 256 ? 16 : FITTING >= 128 ? 8 : 4, SOME = MANY >= 16 ? MANY / 8 : 1;
    static constexpr u32 SECOND_TIER = 8 * MANY, THIRD_TIER = SECOND_TIER + 32 * SOME, MAX_PLACES = THIRD_TIER + 512;
    static constexpr u32 PLACES = FITTING <= THIRD_TIER ? 0 : FITTING < MAX_PLACES ? FITTING : MAX_PLACES;
    // An array cannot be empty.
    static constexpr u32 SIZE = PLACES ? PLACES * (WORDS - FIRST + 1) : 1, OTHERS = PLACES ? PLACES - THIRD_TIER : 1;

    static DEVICE u64* word_at(u64* near, u32 place, u32 word) { return near + (word - FIRST) * PLACES + place; }

    // This thread's place for a group, or BROKEN.
    static DEVICE u32 place_of(Thread& self, const GroupTable& table, u32 group) {
        const bool repeats = group == self.last_group;
        self.last_group = group;
        if (PLACES == 0) return BROKEN;
        if (group < 8) return group * MANY + threadIdx.x % MANY;
        // Where rows come sorted, a warp would fight over few copies, and the table has one for each thread.
        if (repeats && group < table.hot) return BROKEN;
        if (group < 40) return SECOND_TIER + (group - 8) * SOME + threadIdx.x % SOME;
        for (u32 attempt = 0; attempt < 2; attempt++) {
            const u32 place = THIRD_TIER + (group + attempt) % OTHERS;
            u32* owner = (u32*)word_at(self.near, place, WORDS);
            const u32 found = *(const volatile u32*)owner;
            if (found == group || (found == 0 && is_either(atomicCAS(owner, 0u, group), 0, group))) return place;
        }
        return BROKEN;
    }

    static DEVICE bool is_either(u32 value, u32 one, u32 other) { return value == one || value == other; }

    static DEVICE u32 group_at(u64* near, u32 place) {
        return place < SECOND_TIER ? place / MANY : place < THIRD_TIER ? 8 + (place - SECOND_TIER) / SOME : *word_at(near, place, WORDS);
    }

    // For all threads of the block, after their last row. `fold_of` gives each word's `Fold`.
    template <class FoldOf> static DEVICE void hand_over(Thread& self, FoldOf fold_of) {
        if (PLACES == 0) return;
        __syncthreads();
        const GroupTable& table = self.args.groups[0];
#pragma unroll 1
        for (u32 place = threadIdx.x; place < PLACES; place += THREADS) {
            const Copy copy = Copy::of<WORDS>(table, group_at(self.near, place));
#pragma unroll 1
            for (u32 word = FIRST; word < WORDS; word++) {
                const u64 upper = fold_word(fold_of(word), word_at(self.near, place, word), PLACES, copy.word_at(word), copy.stride);
                if (!is_within((i128)((u128)upper << 64), 116)) self.halt(Halt::NeedsCpu);
            }
        }
    }
};
