// The pieces that `source.py` joins into the kernel of a stage. It puts the constants before this file.

constexpr int PAIRS = LEFTS * RIGHTS;
constexpr int WORDS = HAS_NTK ? 2 * PAIRS : PAIRS;
constexpr int PADDING = -1;

struct alignas(16) Entry {  // the kernel of each pair of a bundle, and then its tangent kernel
    real at[WORDS];

    __device__ void operator+=(Entry other) {
        for (int word = 0; word < WORDS; word++) at[word] += other.at[word];
    }
    __device__ void add(Entry other, real weight) {
        for (int word = 0; word < WORDS; word++) at[word] = fma(other.at[word], weight, at[word]);
    }
};

// Nothing that a kernel reads in this way is written while it runs, so loads may pass stores.
template <class Value>
__device__ inline Value fetch(const Value* address) {
    union {
        int4 words;
        Value value;
    } both = {__ldg(reinterpret_cast<const int4*>(address))};
    return both.value;
}

struct Arguments {  // as `source.arguments_type` lays them out
    const real *left_pixels, *right_pixels;
    real *left_profiles, *right_profiles;
    const real* products;  // of flattened images, from cuBLAS
    Entry* arenas;
    const int* indices;
    const real* weights;
    const double* doubles;
    int bundles, bundles_across;
    Numbers numbers[MOST_NODES];
};

struct alignas(16) Place {  // of a row or a column
    int index;              // in its table, or PADDING
    int left, right;        // each image's share of the position
    int ended_line;         // the line whose last row this is, or PADDING

    __device__ explicit operator bool() const { return index != PADDING; }
};

// The sum of SIZE rows that are DILATION steps apart, the last of which came LATE steps ago.
template <int SIZE, int DILATION, int LATE>
struct Down {
    static constexpr int HELD = (SIZE - 1) * DILATION + LATE;
    Entry held[HELD + 1] = {};  // partial sums, of which held[i] is due in i steps

    __device__ Entry operator()(Entry row) {
        for (int i = 0; i < HELD; i++) {
            held[i] = held[i + 1];
            if (i >= LATE && (HELD - i) % DILATION == 0) held[i] += row;
        }
        held[HELD] = row;
        return held[0];
    }
};

template <bool IS_RANDOM>
__device__ inline Entry weighed(Entry sum, const Numbers& numbers) {
    for (int pair = 0; pair < PAIRS; pair++) {
        real k = sum.at[pair] = fma(sum.at[pair], numbers.weight, numbers.bias);
        if constexpr (HAS_NTK) sum.at[PAIRS + pair] = fma(sum.at[PAIRS + pair], numbers.weight, IS_RANDOM ? k : 0);
    }
    return sum;
}

struct Summaries {
    Summary left[PAIRS], right[PAIRS];
};

// A block takes one group of columns and one chunk of rows, for some bundles of pairs.
template <class Stage>
struct Thread {
    static constexpr int COUNT = Stage::GROUP_SIZE * Stage::BUNDLES;
    const Arguments& arguments;
    Entry* shared;
    int group, first_left, first_right;
    const Place* rows;
    Place column;
    Entry* arena;
    int side = 0;  // of the shared memory; trades take turns, so that one barrier is enough for each

    __device__ Thread(const Arguments& arguments, Entry* shared) : arguments(arguments), shared(shared) {
        group = blockIdx.x % Stage::GROUPS;
        int chunk = blockIdx.x / Stage::GROUPS % Stage::CHUNKS;
        int bundle = blockIdx.x / (Stage::GROUPS * Stage::CHUNKS) * Stage::BUNDLES;
        if (Stage::BUNDLES > 1) bundle = min(bundle + int(threadIdx.y), arguments.bundles - 1);  // the last, again
        first_left = WITH_ITSELF ? bundle * PAIRS : bundle / arguments.bundles_across * LEFTS;
        first_right = WITH_ITSELF ? first_left : bundle % arguments.bundles_across * RIGHTS;
        rows = places(Stage::ROWS) + chunk * (Stage::STEPS + Stage::LAG) + Stage::LAG;
        column = fetch(places(Stage::COLUMNS) + slot());
        arena = arguments.arenas + bundle * ARENA_SIZE;
        if (Stage::SHARED > 1) {
            for (int at = number(); at < Stage::SHARED; at += COUNT) shared[at] = Entry{};
            __syncthreads();
        }
    }

    __device__ int number() const { return threadIdx.y * Stage::GROUP_SIZE + threadIdx.x; }
    __device__ int slot() const { return group * Stage::GROUP_SIZE + threadIdx.x; }
    __device__ int index(int at) const { return __ldg(arguments.indices + at); }
    __device__ const Place* places(int at) const { return reinterpret_cast<const Place*>(arguments.indices + at); }
    __device__ Place row(int step) const { return fetch(rows + step); }

    __device__ static int left_of(int pair) { return WITH_ITSELF ? pair : pair / RIGHTS; }
    __device__ static int right_of(int pair) { return WITH_ITSELF ? pair : pair % RIGHTS; }
    __device__ real* left_profile(int pair) const {
        return arguments.left_profiles + first_left * PROFILE_SIZE + left_of(pair) * PROFILE_SIZE;
    }
    __device__ real* right_profile(int pair) const {
        return arguments.right_profiles + first_right * PROFILE_SIZE + right_of(pair) * PROFILE_SIZE;
    }
    __device__ const real* left_pixels(int pair) const {
        return arguments.left_pixels + first_left * PIXELS + left_of(pair) * PIXELS;
    }
    __device__ const real* right_pixels(int pair) const {
        return arguments.right_pixels + first_right * PIXELS + right_of(pair) * PIXELS;
    }

    // Inputs.

    __device__ Entry pixels(Place row, const Numbers& numbers) const {
        Entry out = {};
#pragma unroll 4
        for (int at = 0; at < PIXELS; at += Stage::POSITIONS) {
            for (int pair = 0; pair < PAIRS; pair++) {
                real left = __ldg(left_pixels(pair) + (row.left + column.left) + at);
                out.at[pair] = fma(left, __ldg(right_pixels(pair) + (row.right + column.right) + at), out.at[pair]);
            }
        }
        for (int pair = 0; pair < PAIRS; pair++) out.at[pair] *= numbers.weight;
        return out;
    }

    // Copies of an image get the very roundings that it has against itself, which the NTK's cusp would magnify.
    __device__ Entry products(const Numbers& numbers) const {
        Entry out = {};
        for (int pair = 0; pair < PAIRS; pair++) {
            int place = (first_left + left_of(pair)) * arguments.bundles_across * RIGHTS + first_right + right_of(pair);
            real product = WITH_ITSELF ? 0 : arguments.products[place];
            if (WITH_ITSELF || (HAS_NTK && fabs(product) > NEARLY_ONE * *left_profile(pair) * *right_profile(pair))) {
                double total = 0;
                for (int at = 0; at < PIXELS; at++) total += double(left_pixels(pair)[at]) * right_pixels(pair)[at];
                product = total;
            }
            if (WITH_ITSELF) *left_profile(pair) = sqrt(product);
            out.at[pair] = product * numbers.weight;
        }
        return out;
    }

    // Filters.

    template <int SIZE, int DILATION, int BEFORE>
    __device__ Entry across(Entry own) {
        if (SIZE == 1) return own;
        side = COUNT + 1 - side;
        shared[side + number()] = own;
        __syncthreads();
        Entry total;
        for (int tap = 0; tap < SIZE; tap++) {
            int shift = tap * DILATION - BEFORE;
            bool is_inside = column && min(column.left, column.right) + shift >= 0 &&
                             max(column.left, column.right) + shift < Stage::WIDTH;
            Entry value = shift ? shared[side + (is_inside ? number() + shift : COUNT)] : own;
            if (tap) total += value;
            else total = value;
        }
        return total;
    }

    template <int TAPS>
    __device__ Entry sum_of_rows(int taps, int place) const {
        Entry total = {};
#pragma unroll(TAPS <= 16 ? TAPS : 4)
        for (int tap = 0; tap < TAPS; tap++) {
            int address = index(taps + tap);
            if (address != PADDING && place != PADDING) total += fetch(arena + (address + place));
        }
        return total;
    }

    // From a table. Each row has its DOWN addresses at ROW_TAPS, and each thread its ACROSS places at COLUMN_TAPS.
    template <int DOWN, int ROW_TAPS, int ACROSS, int COLUMN_TAPS>
    __device__ Entry gather(Place row) const {
        Entry total = {};
#pragma unroll(ACROSS <= 4 ? ACROSS : 4)
        for (int tap = 0; tap < ACROSS; tap++) {
            int place = index(COLUMN_TAPS + tap * Stage::GROUPS * Stage::GROUP_SIZE + slot());
            total += sum_of_rows<DOWN>(ROW_TAPS + row.index * DOWN, place);
        }
        return total;
    }

    // The rows of each class are summed, and mixed into one term for each class of columns.
    template <int TERMS, int SIZE, int... OTHER_SIZES>
    __device__ void mix(Entry* terms, int taps, int place, const real* weights) const {
        Entry sum = sum_of_rows<SIZE>(taps, place);
        for (int term = 0; term < TERMS; term++) terms[term].add(sum, __ldg(weights + term));
        if constexpr (sizeof...(OTHER_SIZES) > 0) mix<TERMS, OTHER_SIZES...>(terms, taps + SIZE, place, weights + TERMS);
    }

    // The same through a buffer, which has those terms for the group's SOURCES columns, whose places are at PLACES.
    template <int DOWN, int ROW_TAPS, int ACROSS, int COLUMN_TAPS, int SOURCES, int PLACES, int WEIGHTS, int TERMS,
              int... CLASS_SIZES>
    __device__ Entry buffered(Place row) const {
        Entry* buffer = shared + threadIdx.y * (TERMS * SOURCES + 1);
        __syncthreads();
        for (int source = threadIdx.x; source < SOURCES; source += Stage::GROUP_SIZE) {
            Entry terms[TERMS] = {};
            int place = index(PLACES + group * SOURCES + source);
            mix<TERMS, CLASS_SIZES...>(terms, ROW_TAPS + row.index * DOWN, place, arguments.weights + WEIGHTS);
            for (int term = 0; term < TERMS; term++) buffer[term * SOURCES + source] = terms[term];
        }
        __syncthreads();
        Entry total = {};
#pragma unroll(ACROSS <= 25 ? ACROSS : 4)
        for (int tap = 0; tap < ACROSS; tap++) {
            total += buffer[index(COLUMN_TAPS + tap * Stage::GROUPS * Stage::GROUP_SIZE + slot())];
        }
        return total;
    }

    // Activations. Summaries are asked for before the filter's sums, which hides the wait for them.

    template <int START>
    __device__ Summaries summaries(Place row) const {
        Summaries found;
        for (int pair = 0; pair < PAIRS; pair++) {
            found.left[pair] = summary(left_profile(pair) + START, row.left + column.left);
            found.right[pair] = summary(right_profile(pair) + START, row.right + column.right);
        }
        return found;
    }

    __device__ static Summary summary(const real* start, int position) {
        const real2* address = reinterpret_cast<const real2*>(start) + position;
        real2 both = WITH_ITSELF ? *address : __ldg(address);
        return {both.x, both.y};
    }

    // Against itself an image's stage runs twice. The first run gets the variances right, as they need nothing of the
    // stage but each other, and records them for the second.
    template <int START, class Activation>
    __device__ Entry activate(Activation activation, Entry in, Summaries found, Place row, const Numbers& numbers) const {
        constexpr int FACTORS = START + 2 * Stage::POSITIONS;
        int left = row.left + column.left, right = row.right + column.right;
        for (int pair = 0; pair < PAIRS; pair++) {
            if (WITH_ITSELF && column && left == right) {
                Summary own = Activation::summarise(in.at[pair] < 0 ? 0 : in.at[pair]);
                found.left[pair] = found.right[pair] = own;
                reinterpret_cast<Summary*>(left_profile(pair) + START)[left] = own;
                activation.record_factors(own.size, left_profile(pair) + FACTORS + left, Stage::POSITIONS);
            }
            Position first = {found.left[pair], left_profile(pair) + FACTORS + left, Stage::POSITIONS};
            Position second = {found.right[pair], right_profile(pair) + FACTORS + right, Stage::POSITIONS};
            Moments moments = activation(in.at[pair], first, second, numbers);
            in.at[pair] = moments.value;
            if constexpr (HAS_NTK) in.at[PAIRS + pair] *= moments.slope;
        }
        return in;
    }

    // Outputs.

    template <int ADDRESS>
    __device__ void store(int row, Entry value) const {
        if (column) arena[ADDRESS + row * Stage::ROW_SIZE + column.index] = value;
    }

    template <int ADDRESS>
    __device__ void add_to_line(Entry& total, Place row, Entry value) const {
        total += value;
        if (row.ended_line != PADDING) {
            store<ADDRESS>(row.ended_line, total);
            total = Entry{};
        }
    }
};

// A block makes one weighted sum of a whole table, for one bundle. The sums are long, so they run in float64.
template <int THREADS, int SUMS, int DOWN, int ROWS, int ACROSS, int COLUMNS, int WEIGHTS, int ADDRESS>
__device__ void contract(const Arguments& arguments) {
    __shared__ double partial[WORDS][THREADS];
    int sum = blockIdx.x % SUMS;
    Entry* arena = arguments.arenas + blockIdx.x / SUMS * ARENA_SIZE;
    const double* weights = arguments.doubles + WEIGHTS + sum * (DOWN * ACROSS);
    double total[WORDS] = {};
    for (int at = threadIdx.x; at < DOWN * ACROSS; at += THREADS) {
        Entry value = arena[arguments.indices[ROWS + at / ACROSS] + arguments.indices[COLUMNS + at % ACROSS]];
        for (int word = 0; word < WORDS; word++) total[word] = fma(double(value.at[word]), weights[at], total[word]);
    }
    for (int word = 0; word < WORDS; word++) partial[word][threadIdx.x] = total[word];
    __syncthreads();
    if (threadIdx.x < WORDS) {
        double whole = 0;
        for (int at = 0; at < THREADS; at++) whole += partial[threadIdx.x][at];
        arena[ADDRESS + sum].at[threadIdx.x] = whole;
    }
}
