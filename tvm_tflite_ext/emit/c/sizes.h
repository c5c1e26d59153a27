/* The arithmetic of sizes that vary. */

/* The divisor is positive. */
static inline long long floor_quotient(long long a, long long b) { return a / b - (a % b < 0); }

static inline long long least(long long a, long long b) { return a < b ? a : b; }
static inline long long greatest(long long a, long long b) { return a > b ? a : b; }
