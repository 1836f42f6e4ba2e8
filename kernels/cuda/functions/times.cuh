// The Gregorian calendar, on days since 1970. Years are counted from March, which puts the leap day last, in eras of 400.

enum class TimePart { Year, Quarter, Month, Day, DayOfYear, IsoYear, IsoWeek };

constexpr u32 ERA_DAYS = 146097;
// So many eras are added to keep all numbers positive. The engine's own calendar ends soon after 260,000 years.
constexpr i32 ERAS_BEFORE = 700, MAX_DAYS = 90000000, MARCH_OF_YEAR_0 = -719468;

struct Date {
    i32 year;
    u32 month, day;
};

DEVICE Date date_of(i64 days, bool& needs_cpu) {
    if (days < -MAX_DAYS || days > MAX_DAYS) return {needs_cpu = true, 1, 1};
    const u32 since = (i32)days - MARCH_OF_YEAR_0 + ERAS_BEFORE * ERA_DAYS, of_era = since % ERA_DAYS;
    const u32 year = (of_era - of_era / 1460 + of_era / 36524 - of_era / (ERA_DAYS - 1)) / 365;
    const u32 of_year = of_era - (365 * year + year / 4 - year / 100), month = (5 * of_year + 2) / 153;
    return {(i32)(since / ERA_DAYS * 400 + year + (month >= 10)) - 400 * ERAS_BEFORE, (month + 2) % 12 + 1, of_year - (153 * month + 2) / 5 + 1};
}

// The month may be 13.
DEVICE i32 first_day_of(i32 year, u32 month) {
    const u32 years = year - (month <= 2) + 400 * ERAS_BEFORE, from_march = month <= 2 ? month + 9 : month - 3;
    return (i32)(365 * years + years / 4 - years / 100 + years / 400 + (153 * from_march + 2) / 5 - ERAS_BEFORE * ERA_DAYS) + MARCH_OF_YEAR_0;
}

template <TimePart PART> DEVICE i64 calendar_part(i64 days, bool& needs_cpu) {
    // A week belongs to the year of its Thursday.
    if (PART == TimePart::IsoYear || PART == TimePart::IsoWeek) days = (u64)days + 3 - (remainder_of(days, 7) + 3) % 7;
    const Date date = date_of(days, needs_cpu);
    const i32 of_year = (u32)days - first_day_of(date.year, 1);
    switch (PART) {
        case TimePart::Quarter: return (date.month + 2) / 3;
        case TimePart::Month: return date.month;
        case TimePart::Day: return date.day;
        case TimePart::DayOfYear: return (i64)of_year + 1;
        case TimePart::IsoWeek: return of_year / 7 + 1;
        default: return date.year;
    }
}

DEVICE i64 period_start(i64 days, u32 months, bool& needs_cpu) {
    const Date date = date_of(days, needs_cpu);
    return first_day_of(date.year, date.month - (date.month - 1) % months);
}

DEVICE i128 add_months(i64 time, i64 day_ticks, i64 months, bool& needs_cpu) {
    const Date date = date_of(quotient<Rounding::Down>(time, day_ticks), needs_cpu);
    const i64 month = (i64)date.year * 12 + date.month - 1 + months, year = rounded_quotient<Rounding::Down, i64>(month, 12);
    if (year < -240000 || year > 240000) return needs_cpu = true;
    const i32 first = first_day_of(year, month - 12 * year + 1), next = first_day_of(year, month - 12 * year + 2);
    return (i128)lesser<i32>(first + date.day - 1, next - 1) * day_ticks + remainder_of(time, day_ticks);
}
