// The activations' Gaussian expectations, for one pair. They follow `running/moments.py` and its neighbours, which
// give the formulas. `source.py` puts the types, the constants and the polynomials before this file.

constexpr real PI = 3.14159265358979323846;

struct alignas(2 * sizeof(real)) Summary {  // of one variance
    real size, inverse;
};

struct Position {  // of one image
    Summary summary;
    const real* factors;
    int stride;  // from one factor to the next
    __device__ real factor(int index) const { return factors[index * stride]; }
};

struct Moments {
    real value, slope;  // E phi(a) phi(b), and E phi'(a) phi'(b)
};

struct Numbers {  // of one node
    real weight, bias, own_weight, own_bias, shortcut_gain, kink, at_zero;
};

template <int SIZE>
__device__ inline real polynomial(const real (&coefficients)[SIZE], real x) {
    real total = coefficients[SIZE - 1];
    for (int power = SIZE - 2; power >= 0; power--) total = fma(total, x, coefficients[power]);
    return total;
}

// The library's square root takes a branch for tiny and huge numbers, which keeps pairs from overlapping. These two
// are for the range from 0 to a few, and are right to a unit in the last place.
__device__ inline float root(float x) {
#ifdef __CUDA_ARCH__
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return sqrtf(x);
#endif
}

// Comparisons of doubles would compete with the arithmetic, so these look at the upper word.
__device__ inline float at_least_tiny(float x) { return __saturatef(x); }  // free, and x is at most 1
__device__ inline double at_least_tiny(double x) {
    return __hiloint2double(max(__double2hiint(x), 0x00100000), __double2loint(x));
}
__device__ inline bool is_negative(float x) { return x < 0.0f; }
__device__ inline bool is_negative(double x) { return __double2hiint(x) < 0; }
__device__ inline float positive_part(float x) { return fmaxf(x, 0.0f); }
__device__ inline double positive_part(double x) { return is_negative(x) ? 0.0 : x; }

__device__ inline double rough_inverse_root(double x) {  // right to 20 bits
#ifdef __CUDA_ARCH__
    asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
    return x;
#else
    return (1 + 1e-6) / sqrt(x);
#endif
}

__device__ inline double root(double x) {
    double inverse = rough_inverse_root(at_least_tiny(x));
    double guess = x * inverse;
    double error = fma(-guess, inverse, 1.0);
    return fma(guess * error, fma(error, 0.375, 0.5), guess);  // a step of third order
}

// sqrt(u) times the EXCESS at u, which must be at least tiny. The same step takes one product fewer with its square
// completed, and its factor of 3 / 8 in the coefficients.
__device__ inline float bend(float u) { return root(u) * polynomial(EXCESS, u); }
__device__ inline double bend(double u) {
    double inverse = rough_inverse_root(u);
    double guess = u * inverse;
    double shifted = fma(guess, inverse, -5.0 / 3);
    return guess * fma(shifted, shifted, 20.0 / 9) * polynomial(EXCESS_BY_THREE_EIGHTHS, u);
}

struct Angle {  // between the two, or between one and the other's negative if that is smaller
    real u, sine, ratio;  // 1 - cos t, sin t, and t / (pi sin t)

    __device__ Angle(real k, Summary a, Summary b) {
        u = fma(-fabs(k), a.inverse * b.inverse, real(1));
        u = u > PARALLEL ? u : 0;
        sine = root(u * (2 - u));
        ratio = polynomial(ANGLE_PER_SINE, u);
    }
};

struct WithDeviations {  // the summaries are sqrt(v) and 1 / sqrt(v)
    __device__ static Summary summarise(real v, const Numbers&) {
        real deviation = sqrt(v);
        return {deviation, v > TINY ? 1 / deviation : 0};
    }
    __device__ void record_factors(real deviation, real* factors, int stride) const {}
};

template <bool IS_RELU>
struct Rectifying : WithDeviations {
    __device__ Moments operator()(real k, Position left, Position right, const Numbers& numbers) const {
        Summary a = left.summary, b = right.summary;
        real kink = IS_RELU ? 1 : numbers.kink;
        real linear = IS_RELU ? positive_part(k) : is_negative(k) ? (1 - kink) * k : k;
        if (!HAS_NTK) {
            real u = at_least_tiny(fma(-fabs(k), a.inverse * b.inverse, real(1)));
            return {fma(bend(u), fma(a.size, b.size, -fabs(k)) * kink, linear), 0};
        }
        Angle angle(k, a, b);
        real ratio = angle.ratio * kink;
        real value = fma(angle.sine * (a.size * b.size), fma(angle.u - 1, ratio, kink * (1 / PI)), linear);
        return {value, is_negative(k) ? fma(angle.sine, ratio, 1 - kink) : fma(-angle.sine, ratio, real(1))};
    }
};

using Relu = Rectifying<true>;
using Rectifier = Rectifying<false>;

struct Sign : WithDeviations {
    __device__ Moments operator()(real k, Position left, Position right, const Numbers&) const {
        Angle angle(k, left.summary, right.summary);
        bool is_zero = fabs(k) * (left.summary.inverse * right.summary.inverse) == 0;
        return {is_zero ? 0 : copysign(fma(angle.sine * angle.ratio, real(-2), real(1)), k), 0};
    }
};

struct Normalise : WithDeviations {  // its `kink` is eps
    __device__ static Summary summarise(real v, const Numbers& numbers) {
        return {v, v + numbers.kink > TINY ? 1 / sqrt(v + numbers.kink) : 0};
    }
    __device__ Moments operator()(real k, Position left, Position right, const Numbers&) const {
        real gain = left.summary.inverse * right.summary.inverse;
        return {k * gain, gain};
    }
};

struct DampedAngle {
    real r, cosine, arcsine;

    __device__ DampedAngle(real k, Summary a, Summary b, real noise1, real noise2) {
        r = k * (a.inverse * b.inverse);
        real signal = a.size * b.size;
        real apart = signal - r * r;
        apart = apart > signal * PARALLEL ? apart : 0;
        real rest = fma(b.inverse * b.inverse * noise2, a.size, fma(a.inverse * a.inverse, noise1, apart));
        real size = fabs(r);
        bool is_far = size > real(0.5);
        real near_zero = is_far ? sqrt(rest / fma(size, real(2), real(2))) : size;
        real angle = near_zero * polynomial(ARCSINE_RATIO, near_zero * near_zero);
        cosine = sqrt(rest);
        arcsine = copysign(is_far ? fma(angle, real(-2), PI / 2) : angle, r);
    }
};

__device__ inline Summary damped(real v, real spread) { return {v / (v + spread), 1 / sqrt(v + spread)}; }

__device__ inline Moments erf_of_spreads(real k, Summary a, Summary b, real spread1, real spread2) {
    DampedAngle angle(k, a, b, spread1, spread2);
    return {angle.arcsine * (2 / PI), a.inverse * b.inverse / angle.cosine * (2 / PI)};
}

struct Erf : WithDeviations {
    __device__ static Summary summarise(real v, const Numbers&) { return damped(v, 0.5); }
    __device__ Moments operator()(real k, Position left, Position right, const Numbers&) const {
        return erf_of_spreads(k, left.summary, right.summary, 0.5, 0.5);
    }
};

struct Gelu : WithDeviations {
    __device__ static Summary summarise(real v, const Numbers&) { return damped(v, 1); }
    __device__ Moments operator()(real k, Position left, Position right, const Numbers&) const {
        Summary a = left.summary, b = right.summary;
        DampedAngle angle(k, a, b, 1, 1);
        real inverse = a.inverse * b.inverse;
        real tangent = angle.r / angle.cosine;
        real opening = fma(angle.arcsine, 1 / (2 * PI), real(0.25));
        real curved = fma(inverse * angle.r, tangent, a.size * b.size * angle.cosine / inverse);
        real both = inverse / angle.cosine;
        real steep = tangent * fma(both, both, fma(a.inverse, a.inverse, b.inverse * b.inverse));
        return {fma(curved, 1 / (2 * PI), k * opening), fma(steep, 1 / (2 * PI), opening)};
    }
};

template <int TERMS>
struct Mixture : WithDeviations {
    const real* weights;  // and then the spreads

    __device__ Mixture(const real* weights) : weights(weights) {}
    __device__ __noinline__ Moments operator()(real k, Position left, Position right, Numbers) const {
        const real* spreads = weights + TERMS;
        Moments total = {0, 0};
#pragma unroll 1
        for (int i = 0; i < TERMS; i++) {
            Summary a = damped(left.summary.size * left.summary.size, spreads[i]);
#pragma unroll 1
            for (int j = 0; j < TERMS; j++) {
                Summary b = damped(right.summary.size * right.summary.size, spreads[j]);
                Moments term = erf_of_spreads(k, a, b, spreads[i], spreads[j]);
                total.value = fma(term.value, weights[i] * weights[j], total.value);
                total.slope = fma(term.slope, weights[i] * weights[j], total.slope);
            }
        }
        return total;
    }
};

template <int FACTORS>
struct Expanded : WithDeviations {
    const double* pieces;  // each is its two ends, and then every factor's Chebyshev series

    __device__ Expanded(const double* pieces) : pieces(pieces) {}
    __device__ __noinline__ void record_factors(real deviation, real* factors, int stride) const {
        const double* piece = pieces;
        while (deviation < piece[0]) piece += 2 + FACTORS * COEFFICIENTS;
        double x = (2.0 * deviation - piece[0] - piece[1]) / (piece[1] - piece[0]);
        double basis[COEFFICIENTS] = {1, deviation <= piece[1] ? x : nan("")};  // beyond the plan must not pass unseen
        for (int n = 2; n < COEFFICIENTS; n++) basis[n] = 2 * x * basis[n - 1] - basis[n - 2];
        for (int factor = 0; factor < FACTORS; factor++) {
            double total = 0;
            for (int n = 0; n < COEFFICIENTS; n++) total = fma(piece[2 + factor * COEFFICIENTS + n], basis[n], total);
            factors[factor * stride] = total;
        }
    }
};

template <int ODD, int EVEN>
struct Hermite : Expanded<FIRST_DEGREE + ODD + EVEN> {
    using Expanded<FIRST_DEGREE + ODD + EVEN>::Expanded;

    // The sums of G_n z^j and of n G_n z^j, for n = lowest + 2 j, over the `count` factors before `end`.
    __device__ static Moments horner(Position left, Position right, int end, int count, int lowest, real z) {
        Moments total = {0, 0};
        real degree = lowest + 2 * count;
#pragma unroll 2
        for (int at = end - count; at < end; at += 2) {
            real higher = left.factor(at) * right.factor(at) * z;
            real both = fma(left.factor(at + 1), right.factor(at + 1), higher);
            degree -= 4;
            total = {fma(total.value, z * z, both), fma(total.slope, z * z, fma(both, degree, 2 * higher))};
        }
        return total;
    }

    __device__ static int count(real recorded, int room) { return room && recorded <= room ? int(recorded) : 0; }

    __device__ Moments operator()(real k, Position left, Position right, const Numbers& numbers) const {
        real rho = fmax(real(-1), fmin(real(1), k * (left.summary.inverse * right.summary.inverse)));
        Moments odd = horner(left, right, FIRST_DEGREE + ODD, count(left.factor(ODD_COUNT), ODD), 1, rho * rho);
        Moments even = horner(left, right, FIRST_DEGREE + ODD + EVEN, count(left.factor(EVEN_COUNT), EVEN), 2, rho * rho);
        real mean1 = fma(left.summary.size, left.factor(MEAN), numbers.at_zero);
        real mean2 = fma(right.summary.size, right.factor(MEAN), numbers.at_zero);
        return {fma(k, fma(rho, even.value, odd.value), mean1 * mean2), fma(rho, even.slope, odd.slope)};
    }
};

template <int FACTORS>
struct Angular : Expanded<FACTORS> {
    const int* sizes;
    const real* matrices;

    __device__ Angular(const double* pieces, const int* sizes, const real* matrices)
        : Expanded<FACTORS>(pieces), sizes(sizes), matrices(matrices) {}

    __device__ __noinline__ static real clenshaw(const int* size, const real* entry, real x, Position a, Position b) {
        real last = 0, before_last = 0;
        for (int degree = *size++ - 1; degree >= 0; degree--) {
            real term = 0;
            for (int r = 1, rows = *size++; r <= rows; r++) {
                real row = 0;
                for (int s = 1, length = *size++; s <= length; s++) row = fma(b.factor(2 * s), *entry++, row);
                term = fma(a.factor(2 * r), row, term);
            }
            real next = fma(degree ? 2 * x : x, last, term - before_last);
            before_last = last;
            last = next;
        }
        return last;
    }

    __device__ Moments operator()(real k, Position left, Position right, const Numbers& numbers) const {
        Summary a = left.summary, b = right.summary;
        Angle angle(k, a, b);
        real x = fma(2 * angle.sine, angle.ratio, real(-1));
        x = is_negative(k) ? -x : x;
        real series = clenshaw(sizes + FIRST_RANK, matrices, x, left, right);
        real slope = HAS_NTK ? clenshaw(sizes + sizes[SLOPE_SIZES], matrices + sizes[SLOPE_MATRICES], x, left, right) : 0;
        real means = fma(a.size, left.factor(0), b.size * right.factor(0));
        return {fma(a.size * b.size, series, (means + numbers.at_zero) * numbers.at_zero), slope};
    }
};
