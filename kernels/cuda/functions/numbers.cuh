// Functions of numbers. Like all functions they are also called for rows that are null, whose values may be anything.

enum class Rounding { Down, Up, TowardZero, Nearest };

// `least` and `greatest` are those of the result's type.
DEVICE i128 fitted(i128 value, i128 least, i128 greatest, bool& needs_cpu) {
    needs_cpu |= value < least || value > greatest;
    return value;
}

template <Rounding ROUNDING, class T> DEVICE T rounded_quotient(T value, T divisor) {
    const T whole = value / divisor, rest = value - whole * divisor;
    if (ROUNDING == Rounding::Down) return whole - (rest < 0);
    if (ROUNDING == Rounding::Up) return whole + (rest > 0);
    if (ROUNDING == Rounding::Nearest) return whole + (rest > 0 && rest >= divisor - rest) - (rest < 0 && -rest >= divisor + rest);
    return whole;
}

// Dividing takes much longer with each doubling of the bits.
template <Rounding ROUNDING> DEVICE i128 quotient(i128 value, i128 divisor) {
    if (value == (i32)value && divisor == (i32)divisor) return rounded_quotient<ROUNDING, i32>(value, divisor);
    if (is_small(value) && is_small(divisor)) return rounded_quotient<ROUNDING, i64>(value, divisor);
    return rounded_quotient<ROUNDING, i128>(value, divisor);
}

DEVICE i64 remainder_of(i64 value, i64 divisor) {
    const i64 rest = value % divisor;
    return rest < 0 ? rest + divisor : rest;
}

DEVICE i128 whole_part(double value, bool& needs_cpu) {
    if (fabs(value) < 9e18) return (i64)value;
    if (!(fabs(value) < 1e38)) return needs_cpu = true;
    const u64 bits = __double_as_longlong(value);
    const i128 size = (i128)(bits & 0xfffffffffffffull | 1ull << 52) << ((bits >> 52 & 0x7ff) - 1075);
    return value < 0 ? -size : size;
}

// To the nearest. Of a wide number, the bits that 64 have no room for only decide a tie.
DEVICE double to_double(i128 value) {
    if (is_small(value)) return (double)(i64)value;
    const u128 size = value < 0 ? -(u128)value : value;
    const u32 dropped = size >> 64 ? 64 - __clzll((u64)(size >> 64)) : 0;
    const u64 top = (u64)(size >> dropped) | (size >> dropped << dropped != size);
    return (double)top * __longlong_as_double((u64)(1023 + dropped) << 52 | (u64)(value < 0) << 63);
}

DEVICE float to_float(i128 value, bool& needs_cpu) {
    needs_cpu |= !is_small(value);
    return (float)(i64)value;
}

DEVICE float to_real(double value, bool& needs_cpu) {
    const float real = value;
    needs_cpu |= value != value || (real - real != 0 && value - value == 0);
    return real;
}

// By its bits, since the hardware need not keep the sign of a NaN.
DEVICE double magnitude(double value) { return __longlong_as_double(__double_as_longlong(value) & ~SIGN); }
DEVICE double negated(double value) { return __longlong_as_double(__double_as_longlong(value) ^ SIGN); }
template <class T> DEVICE i128 negated(T value) { return -(u128)(i128)value; }
template <class T> DEVICE i128 magnitude(T value) { return value < 0 ? negated(value) : value; }
