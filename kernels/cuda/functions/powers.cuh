// Powers and logarithms. CUDA's own may be two doubles off, so that `floor(log10(1000))` could be 2. These compute with
// twice a double's digits, and round once.

// The sum of two doubles, of which the first is the nearest to it.
struct Precise {
    double high, low;

    static DEVICE Precise of(double larger, double smaller) { return {larger + smaller, smaller - (larger + smaller - larger)}; }

    DEVICE Precise operator+(const Precise& other) const {
        const double sum = high + other.high, part = sum - high;
        return of(sum, (high - (sum - part)) + (other.high - part) + (low + other.low));
    }

    DEVICE Precise operator*(const Precise& other) const {
        const double product = high * other.high;
        return of(product, fma(high, other.high, -product) + (high * other.low + low * other.high));
    }

    DEVICE Precise operator/(const Precise& other) const {
        const double first = high / other.high;
        return of(first, (*this + other * Precise{-first, 0}).high / other.high);
    }
};

constexpr double LN_2 = 0.6931471805599453, LN_2_REST = 2.3190468138462996e-17;

// ln m = 2 (s + s^3 / 3 + s^5 / 5 + ...), where s = (m - 1) / (m + 1) is small for an m near 1.
DEVICE Precise logarithm(double value, bool& needs_cpu) {
    needs_cpu |= !(value > 1e-307 && value - value == 0);
    const i64 bits = __double_as_longlong(value) & ~SIGN, exponent = (bits - 0x3fe6a09e667f3bcdll) >> 52;
    const double near_one = __longlong_as_double(bits - ((u64)exponent << 52));
    const Precise s = Precise{near_one - 1, 0} / (Precise{near_one, 0} + Precise{1, 0}), square = s * s;
    Precise sum = {0, 0};
#pragma unroll
    for (i32 odd = 33; odd > 0; odd -= 2) sum = sum * square + Precise{2, 0} / Precise{(double)odd, 0};
    return sum * s + Precise{LN_2, LN_2_REST} * Precise{(double)exponent, 0};
}

DEVICE double exponential(const Precise& value, bool& needs_cpu) {
    if (value.high < -746) return 0;
    if (!(fabs(value.high) < 708)) return needs_cpu = true;
    const double doublings = round(value.high / LN_2);
    const Precise rest = value + Precise{LN_2, LN_2_REST} * Precise{-doublings, 0};
    Precise sum = {1, 0};
#pragma unroll
    for (i32 term = 19; term > 0; term--) sum = sum * rest * (Precise{1, 0} / Precise{(double)term, 0}) + Precise{1, 0};
    return sum.high * __longlong_as_double((u64)(1023 + (i32)doublings) << 52);
}

DEVICE double power(double base, double exponent, bool& needs_cpu) {
    if (exponent == 0) return 1;
    const bool is_whole = trunc(exponent) == exponent, is_odd = is_whole && trunc(exponent / 2) != exponent / 2;
    needs_cpu |= exponent - exponent != 0 || (base < 0 && !is_whole) || (base == 0 && exponent < 0);
    const double size = base == 0 ? 0 : exponential(logarithm(fabs(base), needs_cpu) * Precise{exponent, 0}, needs_cpu);
    return is_odd && __double_as_longlong(base) < 0 ? -size : size;
}
