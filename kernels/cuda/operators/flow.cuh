// What a thread of a flow carries from row to row. The generated `consume` takes one row of the source through
// filters and probes to the sink.
//
// Nothing grows while kernels run. A thread that finds no room halts the stage, and the host starts it again with more.

// A thread that has followed links for this many cycles, or this many links, has run for seconds. The CPU can be
// cancelled, so it takes such a join.
constexpr i64 MAX_CYCLES = 1ll << 34;
constexpr u32 MAX_LINKS = 1 << 23;

struct Thread {
    const FlowArgs& args;
    // See `groups.cuh` and `near.cuh`.
    u64 *known_groups, *near;
    u32 last_group = BROKEN;
    u64 valid_totals = 0;
    // In units of 2^16 cycles, which saves a register.
    u32 began = clock64() >> 16;
    u32 scratch_used = 0, links = 0;
    bool has_halted = false;

    DEVICE void halt(u32 reason) {
        if (!has_halted) atomicOr(&args.tally->halts, reason);
        has_halted = true;
    }

    DEVICE bool sees_halt() const { return *(const volatile u32*)&args.tally->halts; }

    // For a whole warp, after its first thread has come this far. Returns whether to go on.
    DEVICE bool has_read(u32 rows, bool needs_cpu) {
        if (needs_cpu) halt(Halt::NeedsCpu);
        if (threadIdx.x % WARP == 0) atomicAdd(&args.tally->rows, (u64)rows);
        return !__any_sync(ALL_LANES, sees_halt());
    }

    // Before each row of a chain. What the last row has built in the scratch memory is let go.
    DEVICE bool follows_link(u32 scratch_before) {
        scratch_used = scratch_before;
        if (++links % 1024 == 0) {
            if (links >= MAX_LINKS || (u32)(clock64() >> 16) - began > MAX_CYCLES >> 16) halt(Halt::TooManyPairs);
            has_halted |= sees_halt();
        }
        return !has_halted;
    }

    // A new row of the target, or null.
    DEVICE u64* append(u32 words) {
        const u32 at = atomicAdd(args.target_count, 1u);
        if (at < args.capacity) return args.target + (u64)at * words;
        halt(Halt::RowsFull);
        return nullptr;
    }

    // Words that last as long as the tables, or null. A count that all threads shared would make them queue, so they
    // share only what their own parts have no room for.
    DEVICE u64* lasting(u64 bytes) {
        bytes = (bytes + 7) / 8 * 8;
        u64 at = bytes <= args.text_room ? atomicAdd(args.text_used + threadIdx.x, bytes) : 0;
        if (at + bytes <= args.text_room) return (u64*)(args.text + threadIdx.x * args.text_room + at);
        at = atomicAdd(args.text_used + THREADS, bytes);
        if (at + bytes <= SHARED_TEXT_PARTS * args.text_room) return (u64*)(args.text + THREADS * args.text_room + at);
        halt(Halt::TextFull);
        return nullptr;
    }

    // A copy of text that lies in a page or in the scratch memory.
    DEVICE View keep(const View& text) {
        u32* words = text.length ? (u32*)lasting(text.length) : nullptr;
        if (!words) return {};
#pragma unroll 1
        for (u32 at = 0; at < (u32)text.length; at += 4) words[at / 4] = word_of(text, at);
        return {(const u8*)words, text.length};
    }

    DEVICE u8* free_scratch() const { return args.scratch + ((u64)blockIdx.x * THREADS + threadIdx.x) * args.scratch_room + scratch_used; }

    DEVICE void lacks_scratch(u64 bytes) {
        atomicMax(&args.tally->scratch_wanted, (u32)lesser<u64>(scratch_used + bytes, BROKEN));
        halt(Halt::ScratchFull);
    }
};

// Builds one text in the thread's scratch memory, where it lasts until the next row.
struct TextBuilder {
    Thread& self;
    u8* data;
    u64 length = 0, room;

    DEVICE TextBuilder(Thread& own) : self(own), data(own.free_scratch()), room(own.args.scratch_room - own.scratch_used) {}

    DEVICE void push(u8 byte) {
        if (length < room) data[length] = byte;
        length++;
    }

    DEVICE void push(const u8* bytes, u64 count) {
#pragma unroll 1
        for (u32 at = 0; length + count <= room && at < count; at++) data[length + at] = bytes[at];
        length += count;
    }

    DEVICE View finish() {
        if (length <= room) {
            self.scratch_used += length;
            return {data, length};
        }
        self.lacks_scratch(length);
        return {};
    }
};
