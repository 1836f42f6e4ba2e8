// Functions of UTF-8 text. A result is a part of its argument where it can be, and is otherwise built in scratch memory.

DEVICE View part_of(const View& text, u32 start, u32 end) { return {text.data + start, end - start}; }

DEVICE bool continues_character(const View& text, u32 at) { return at < text.length && (text.data[at] & 0xc0) == 0x80; }

// The place so many characters on, or the end.
DEVICE u32 skip_characters(const View& text, u32 at, i64 count) {
#pragma unroll 1
    for (; count > 0 && at < text.length; count--) {
        do at++; while (continues_character(text, at));
    }
    return at;
}

DEVICE bool is_at(const View& text, u32 at, const View& part) {
#pragma unroll 1
    for (u32 byte = 0; byte < part.length; byte++) {
        if (text.data[at + byte] != part.data[byte]) return false;
    }
    return true;
}

// The first place from `at` on, or BROKEN.
DEVICE u32 find(const View& text, u32 at, const View& part) {
#pragma unroll 1
    for (; at + part.length <= text.length; at++) {
        if (is_at(text, at, part)) return at;
    }
    return BROKEN;
}

// The last place at which it ends by `end`, or BROKEN.
DEVICE u32 find_last(const View& text, u32 end, const View& part) {
#pragma unroll 1
    for (; end >= part.length; end--) {
        if (is_at(text, end - part.length, part)) return end - part.length;
    }
    return BROKEN;
}

// Places before the first character count towards the length.
DEVICE View substring(const View& text, i64 position, i64 length, bool& needs_cpu) {
    needs_cpu |= length < 0 || position < -(1ll << 62);
    const i128 before = (i128)position - 1, count = before < 0 ? before + length : length;
    const u32 start = skip_characters(text, 0, before < 0 ? 0 : before);
    return part_of(text, start, count >= (i64)text.length ? text.length : skip_characters(text, start, count < 0 ? 0 : count));
}

DEVICE i64 position(const View& text, const View& part) {
    const u32 at = find(text, 0, part);
    return at == BROKEN ? 0 : characters(part_of(text, 0, at)) + 1;
}

template <bool START, bool END> DEVICE View trim(const View& text, const View& unwanted) {
    u32 start = 0, end = text.length;
    while (START && start < end) {
        const u32 next = skip_characters(text, start, 1);
        if (find(unwanted, 0, part_of(text, start, next)) == BROKEN) break;
        start = next;
    }
    while (END && start < end) {
        u32 last = end - 1;
        while (last > start && continues_character(text, last)) last--;
        if (find(unwanted, 0, part_of(text, last, end)) == BROKEN) break;
        end = last;
    }
    return part_of(text, start, end);
}

// A negative number counts from the end.
DEVICE View split_part(const View& text, const View& separator, i64 number, bool& needs_cpu) {
    needs_cpu |= number == 0 || number < -(1ll << 62);
    if (separator.length == 0) return number == 1 || number == -1 ? text : View();
    for (u32 start = 0; number > 0; number--) {
        const u32 at = find(text, start, separator);
        if (number == 1) return part_of(text, start, at == BROKEN ? text.length : at);
        if (at == BROKEN) return {};
        start = at + separator.length;
    }
    for (u32 end = text.length; number < 0; number++) {
        const u32 at = find_last(text, end, separator);
        if (number == -1) return part_of(text, at == BROKEN ? 0 : at + separator.length, end);
        if (at == BROKEN) return {};
        end = at;
    }
    return {};
}

template <class... Parts> DEVICE View concatenate(Thread& self, const Parts&... parts) {
    TextBuilder built(self);
    (built.push(parts.data, parts.length), ...);
    return built.finish();
}

DEVICE View replace(Thread& self, const View& text, const View& old, const View& fresh) {
    u32 at = old.length ? find(text, 0, old) : BROKEN, done = 0;
    if (at == BROKEN) return text;
    TextBuilder built(self);
    for (; at != BROKEN; at = find(text, done, old)) {
        built.push(text.data + done, at - done);
        built.push(fresh.data, fresh.length);
        done = at + old.length;
    }
    built.push(text.data + done, text.length - done);
    return built.finish();
}

struct CaseEntry {
    u32 character;
    u8 length, bytes[11];
};

// Whether this letter is lower-cased as the end of a word depends on the letters around it.
constexpr u32 CAPITAL_SIGMA = 0x3a3;

// `table` has the characters beyond ASCII that change, in order.
template <bool UPPER> DEVICE View recase(Thread& self, const View& text, const View& table, bool& needs_cpu) {
    TextBuilder built(self);
#pragma unroll 1
    for (u32 at = 0, next; at < text.length; at = next) {
        const u8 first = text.data[at];
        next = at + 1;
        if (first < 0x80) {
            built.push((u8)(first - (UPPER ? 'a' : 'A')) < 26 ? first ^ 0x20 : first);
            continue;
        }
        u32 character = first & (first < 0xe0 ? 0x1f : first < 0xf0 ? 0x0f : 0x07);
        for (; continues_character(text, next); next++) character = character << 6 | (text.data[next] & 0x3f);
        needs_cpu |= !UPPER && character == CAPITAL_SIGMA;
        const CaseEntry* entry = (const CaseEntry*)table.data;
        for (u32 count = table.length / sizeof(CaseEntry); count > 1; count -= count / 2) {
            if (entry[count / 2].character <= character) entry += count / 2;
        }
        if (entry->character == character) built.push(entry->bytes, entry->length); else built.push(text.data + at, next - at);
    }
    return built.finish();
}

// For an integer of up to 64 bits.
DEVICE View digits(Thread& self, i128 value) {
    TextBuilder built(self);
    if (value < 0) built.push('-');
    const u64 size = magnitude(value);
    u64 place = 1;
    while (place <= size / 10) place *= 10;
    for (; place; place /= 10) built.push('0' + size / place % 10);
    return built.finish();
}
