// From a stored value to its place in an array.

struct alignas(16) Bytes16 { u64 low, high; };

DEVICE void store_int(u8* target, u32 bytes, u64 low, u64 high) {
    switch (bytes) {
    case 1: *target = (u8)low; break;
    case 2: *(u16*)target = (u16)low; break;
    case 4: *(u32*)target = (u32)low; break;
    case 8: *(u64*)target = low; break;
    default: *(Bytes16*)target = {low, high};
    }
}

// Both ends are elements of arrays, and so aligned where the size is a power of two.
DEVICE void copy_element(u8* target, const u8* source, u32 bytes) {
    switch (bytes) {
    case 4: *(u32*)target = *(const u32*)source; break;
    case 8: *(u64*)target = *(const u64*)source; break;
    case 16: *(Bytes16*)target = *(const Bytes16*)source; break;
    default: for (u32 at = 0; at < bytes; at++) target[at] = source[at];
    }
}

DEVICE void clear_element(u8* target, u32 bytes) {
    if (bytes == 4 || bytes == 8 || bytes == 16) return store_int(target, bytes, 0, 0);
    for (u32 at = 0; at < bytes; at++) target[at] = 0;
}

// For the conversions Signed and Unsigned.
DEVICE void convert_number(const Layout& layout, u64 stored, u8* target) {
    const u32 unused = 64 - layout.parameter;
    const u64 raised = stored << unused;
    if (layout.conversion == Conversion::Unsigned) store_int(target, layout.target_bytes, raised >> unused, 0);
    else store_int(target, layout.target_bytes, (i64)raised >> unused, (i64)raised >> 63);
}

// For the conversions that a byte array can have. Returns a fault, or 0.
DEVICE u32 convert_bytes(const Layout& layout, const u8* source, u32 bytes, u8* target) {
    switch (layout.conversion) {
    case Conversion::WideBigEndian: {
        if (bytes > 32) return Fault::LongDecimal;
        const u8 sign = bytes && source[0] >= 0x80 ? 0xff : 0;
#pragma unroll 1
        for (u32 at = 0; at < 32; at++) target[at] = at < bytes ? source[bytes - 1 - at] : sign;
        return 0;
    }
    case Conversion::BigEndian: {
        if (bytes > 16) return Fault::LongDecimal;
        if (bytes - 1 < 8) {
            const u32 first = load_bits(source, 0, 8 * lesser(bytes, 4u)), second = bytes > 4 ? load_bits(source, 32, 8 * bytes - 32) : 0;
            const i64 value = (i64)((u64)__byte_perm(first, 0, 0x0123) << 32 | __byte_perm(second, 0, 0x0123)) >> (64 - 8 * bytes);
            store_int(target, layout.target_bytes, value, value >> 63);
            return 0;
        }
        u128 value = bytes && source[0] >= 0x80 ? ~(u128)0 : 0;
        for (u32 at = 0; at < bytes; at++) value = value << 8 | source[at];
        store_int(target, layout.target_bytes, (u64)value, (u64)(value >> 64));
        return layout.target_bytes == 8 && (i128)value != (i64)value ? Fault::Overflow : 0;
    }
    case Conversion::View:
        *(Bytes16*)target = {(u64)source, bytes};
        return 0;
    default:
        for (u32 at = 0; at < bytes; at++) target[at] = source[at];
        return 0;
    }
}

DEVICE u32 convert_int96(const Layout& layout, const u8* source, u8* target) {
    constexpr i64 JULIAN_DAY_OF_1970 = 2440588, DAY_NANOSECONDS = 86400000000000;
    const i64 days = (i32)load_u32(source + 8) - JULIAN_DAY_OF_1970, tick = layout.parameter;
    *(u64*)target = (u64)days * (u64)(DAY_NANOSECONDS / tick) + (u64)((i64)load_u64(source) / tick);
    const i128 exact = (i128)days * DAY_NANOSECONDS + (i64)load_u64(source);
    return tick == 1 && exact != (i64)exact ? Fault::Overflow : 0;
}

DEVICE bool is_number(const Layout& layout) {
    return layout.conversion == Conversion::Signed || layout.conversion == Conversion::Unsigned;
}
