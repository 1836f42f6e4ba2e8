// Decodes a block's sequences, as a job of `entropy.cu`.
//
// Only the three states must be found one after another. The walker notes them and does nothing else. From them the
// block's own warp finds each sequence's bits, its lengths and its offset, all by scans.

namespace zstd {

struct SequenceJob {
    // What the walker takes at a time, and what each thread then has to finish.
    static constexpr u32 TOGETHER = 4;
    static constexpr u32 ROUND = TOGETHER * WARP;
    static constexpr u32 WINDOW_WORDS = 111;
    static constexpr u32 MAX_SEQUENCE_BITS = 9 + 8 + 9 + 16 + 31 + 16;
    static constexpr u32 WALKERS = 1;

    struct Shared {
        Entry literal_lengths[512], offsets[256], match_lengths[512];
        union {
            // A read of no bits may start at its very end.
            u32 window[WINDOW_WORDS + 2];
            TableScratch scratch;
        };
        // Three states to a word.
        u32 visited[ROUND], states;
        u32 position;
        // How many sequences the walker is to pass, and then how many it has.
        u32 count;
        // What the rounds so far have left.
        u32 output_end, literal_end;
        History history;
    };

    Block* block;
    Backward stream;
    u32 done, window_position;

    // Moves past one table's description. With a `table`, it builds that, and sets `log`.
    static DEVICE bool read_table(u32 alphabet, u32 mode, Bytes& rest, Entry* table, u32& log, TableScratch& scratch) {
        if (mode == ONE_SYMBOL) {
            const u32 symbol = rest.peek(0) & 0xff;
            if (rest.count == 0 || symbol >= Distribution::symbols(alphabet)) return false;
            if (table && threadIdx.x % WARP == 0) *table = Entry::of(alphabet, symbol, 0, 0);
            rest = rest.after(1);
            log = 0;
        } else if (mode != REPEATED) {
            Distribution counts = Distribution::predefined(alphabet);
            if (mode == DESCRIBED && !counts.read(alphabet, rest)) return false;
            if (table) build_table(alphabet, counts, table, scratch);
            log = counts.log;
        }
        return true;
    }

    DEVICE bool open(Shared& shared, Block* opened) {
        *this = {opened};
        Bytes own = block->own.after(1);
        u32 logs = 0;
#pragma unroll 1
        for (u32 alphabet = 0; alphabet < ALPHABETS; alphabet++) {
            // A repeated table lies behind the other descriptions of an earlier block.
            const Bytes source = block->tables[alphabet];
            const bool is_own = source.data == block->own.data;
            Bytes rest = is_own ? own : source.after(1);
            Entry* table = alphabet == LITERAL_LENGTHS ? shared.literal_lengths : alphabet == OFFSETS ? shared.offsets : shared.match_lengths;
            u32 log = 0;
#pragma unroll 1
            for (u32 at = is_own ? alphabet : 0; at <= alphabet; at++) {
                if (!read_table(at, mode_of(*source.data, at), rest, at == alphabet ? table : nullptr, log, shared.scratch)) return false;
            }
            if (is_own) own = rest;
            logs |= log << 8 * alphabet;
        }
        if (!stream.open(own)) return false;
        u32 states = 0;
        for (u32 alphabet = 0; alphabet < ALPHABETS; alphabet++) states |= stream.read(logs >> 8 * alphabet & 0xff) << 9 * alphabet;
        if (threadIdx.x % WARP == 0) {
            shared.states = states;
            shared.output_end = shared.literal_end = 0;
            shared.history = History::inherited();
        }
        return true;
    }

    DEVICE void prepare(Shared& shared) {
        window_position = stream.load_window<WINDOW_WORDS>(shared.window);
        if (threadIdx.x % WARP > 0) return;
        shared.position = window_position;
        shared.count = lesser(block->sequence_count - done, ROUND);
    }

    // It may pass a few sequences more than the block has, which does no harm: every state is within its table.
    static DEVICE void walk(Shared& shared, u32) {
        u32 literals = shared.states & 511, offset = shared.states >> 9 & 511, match = shared.states >> 18;
        u32 position = shared.position, passed = 0;
        const u32 wanted = shared.count;
        for (; passed < wanted && position >= TOGETHER * MAX_SEQUENCE_BITS; passed += TOGETHER) {
#pragma unroll
            for (u32 step = 0; step < TOGETHER; step++) {
                const Entry of_literals = shared.literal_lengths[literals], of_offset = shared.offsets[offset], of_match = shared.match_lengths[match];
                const u32 states = literals + (offset << 9) + (match << 18);
                position -= Entry{of_literals.bits + of_offset.bits + of_match.bits}.all_bits();
                const u32 bits = bits_at(shared.window, position);
                shared.visited[passed + step] = states;
                offset = of_offset.next_state(bits);
                match = of_match.next_state(bits >> (of_offset.bits & 31));
                literals = of_literals.next_state(bits >> ((of_offset.bits + of_match.bits) & 31));
            }
        }
        shared.states = literals + (offset << 9) + (match << 18);
        shared.count = lesser(passed, wanted);
    }

    // Between the symbols that stand for themselves and those that double, both kinds of length take the same steps.
    static DEVICE u32 middle_step(u32 step) { return step < 4 ? 2 * step : (2 + step % 2) << step / 2; }

    static DEVICE u32 literal_length(u32 symbol, u32 extra) {
        return extra + (symbol < 16 ? symbol : symbol < 25 ? 16 + middle_step(symbol - 16) : 1 << (symbol - 19));
    }

    static DEVICE u32 match_length(u32 symbol, u32 extra) {
        return extra + 3 + (symbol < 32 ? symbol : symbol < 43 ? 32 + middle_step(symbol - 32) : 1 << (symbol - 36));
    }

    // The history after a sequence, whose own offset is then the first.
    static DEVICE History advanced(const History& before, u32 code, bool has_literals) {
        const u32 named = code > 3 ? 4 : code - has_literals;
        const u32 offset = named == 0 ? before.first : named == 1 ? before.second : named == 2 ? before.third : named == 3 ? before.first - 1 : code - 3;
        return {offset, named == 0 ? before.second : before.first, named < 2 ? before.third : before.second};
    }

    DEVICE Progress collect(Shared& shared) {
        const u32 lane = threadIdx.x % WARP, count = shared.count, first = lane * TOGETHER;
        // Looking them up twice costs less than the registers to keep them in.
        Entry of_literals, of_offset, of_match;
        const auto look_up = [&](u32 at) {
            const u32 states = shared.visited[at];
            of_literals = shared.literal_lengths[states & 511];
            of_offset = shared.offsets[states >> 9 & 511];
            of_match = shared.match_lengths[states >> 18];
            return Entry{of_literals.bits + of_offset.bits + of_match.bits};
        };
        u32 bits = 0;
#pragma unroll 1
        for (u32 at = first; at < lesser(first + TOGETHER, count); at++) bits += look_up(at).all_bits();
        const u32 bits_through = warp_scan(bits, Plus());

        // Each thread first counts from its own first sequence.
        u32 position = window_position - (bits_through - bits);
        Sequence own[TOGETHER];
        Sequence last = {};
        History changes = History::inherited();
        bool bad = false;
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) {
            if (first + step >= count) break;
            const auto extra = [&](Entry entry) {
                const u32 width = entry.all_bits() - entry.state_bits();
                return low_bits(bits_at(shared.window, position -= width), width);
            };
            const Entry all = look_up(first + step);
            const u32 code = (1u << of_offset.symbol()) + extra(of_offset);
            const u32 match = match_length(of_match.symbol(), extra(of_match));
            const u32 literals = literal_length(of_literals.symbol(), extra(of_literals));
            position -= all.state_bits();
            bad |= code >= INHERITED;
            changes = advanced(changes, code, literals > 0);
            own[step] = last = {last.output_end + literals + match, last.literal_end + literals, changes.first};
        }
        const u32 output_through = shared.output_end + warp_scan(last.output_end, Plus());
        const u32 literals_through = shared.literal_end + warp_scan(last.literal_end, Plus());
        for (u32 step = 1; step < WARP; step *= 2) {
            const History below = shuffled_up(changes, step);
            if (lane >= step) changes = below.then(changes);
        }
        const History history = shared.history;
        changes = history.then(changes);
        const History below = shuffled_up(changes, 1), before = lane ? below : history;
        bad |= output_through > block->max_bytes || literals_through > block->literal_count;
#pragma unroll
        for (u32 step = 0; step < TOGETHER; step++) {
            if (first + step >= count) break;
            const Sequence sequence = {output_through - last.output_end + own[step].output_end,
                                       literals_through - last.literal_end + own[step].literal_end, before.resolve(own[step].offset)};
            bad |= sequence.offset == 0;
            block->sequences[done + first + step] = sequence.packed();
        }
        if (__any_sync(ALL_LANES, bad)) return Progress::Failed;

        __syncwarp();
        if (lane == WARP - 1) {
            shared.output_end = output_through;
            shared.literal_end = literals_through;
            block->history = shared.history = changes;
        }
        stream.position -= __shfl_sync(ALL_LANES, bits_through, WARP - 1);
        if ((done += count) < block->sequence_count) return Progress::Going;
        // No state follows the last sequence.
        const i32 unread = look_up(count - 1).state_bits();
        return stream.position + unread == stream.start ? Progress::Done : Progress::Failed;
    }
};

}  // namespace zstd
