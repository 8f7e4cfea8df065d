// The pieces that `source.py` joins into the kernel of a stage. It puts the constants before this file.

constexpr int PAIRS = LEFTS * RIGHTS;
constexpr int WORDS = HAS_NTK ? 2 * PAIRS : PAIRS;
constexpr int PADDING = -1;

constexpr int CHUNK_WORDS = 16 / sizeof(real);
constexpr int CHUNKS = WORDS / CHUNK_WORDS;

template <int COUNT>
struct alignas(16) Words {
    real at[COUNT];

    __device__ void operator+=(const Words& other) {
        for (int word = 0; word < COUNT; word++) at[word] += other.at[word];
    }
    __device__ void add(const Words& other, real weight) {
        for (int word = 0; word < COUNT; word++) at[word] = fma(other.at[word], weight, at[word]);
    }
};

using Entry = Words<WORDS>;        // the kernel of each pair of a bundle, and then its tangent kernel
using Chunk = Words<CHUNK_WORDS>;  // in memory an entry's chunks lie apart, so that a warp's are side by side

// Nothing that a kernel reads in this way is written while it runs, so loads may pass stores.
template <class Value>
__device__ inline Value fetch(const Value* address) {
    union {
        int4 words;
        Value value;
    } both = {__ldg(reinterpret_cast<const int4*>(address))};
    return both.value;
}

template <int STRIDE, bool IS_READ_ONLY>
__device__ inline Entry read_entry(const Chunk* first) {
    Entry entry;
    for (int index = 0; index < CHUNKS; index++) {
        Chunk chunk = IS_READ_ONLY ? fetch(first + index * STRIDE) : first[index * STRIDE];
        for (int word = 0; word < CHUNK_WORDS; word++) entry.at[index * CHUNK_WORDS + word] = chunk.at[word];
    }
    return entry;
}

template <int STRIDE>
__device__ inline void write_entry(Chunk* first, const Entry& entry) {
    for (int index = 0; index < CHUNKS; index++) {
        Chunk chunk;
        for (int word = 0; word < CHUNK_WORDS; word++) chunk.at[word] = entry.at[index * CHUNK_WORDS + word];
        first[index * STRIDE] = chunk;
    }
}

struct Arguments {  // as `source.arguments_type` lays them out
    const real *left_pixels, *right_pixels;
    real *left_profiles, *right_profiles;
    const real* products;  // of flattened images, from cuBLAS
    Chunk* arenas;
    const int* indices;
    const real* weights;
    const double* doubles;
    int bundles, bundles_across;
    Numbers numbers[MOST_NODES];
};

struct alignas(16) Place {  // of a row or a column
    int index;              // in its table, or PADDING
    int left, right;        // each image's share of the position

    __device__ explicit operator bool() const { return index != PADDING; }
};

template <bool IS_RANDOM>
__device__ inline Entry weighed(Entry sum, const Numbers& numbers) {
    for (int pair = 0; pair < PAIRS; pair++) {
        real k = fma(sum.at[pair], numbers.weight, numbers.bias);
        real own = IS_RANDOM ? k : fma(sum.at[pair], numbers.own_weight, numbers.own_bias);
        if constexpr (HAS_NTK) sum.at[PAIRS + pair] = fma(sum.at[PAIRS + pair], numbers.weight, own);
        sum.at[pair] = k;
    }
    return sum;
}

// The sum of SIZE rows that are DILATION steps apart, the last of which came LATE steps ago, times a weight, plus a bias.
template <int SIZE, int DILATION, int LATE>
struct Down {
    static constexpr int HELD = (SIZE - 1) * DILATION + LATE;
    const real weight, bias;
    Entry held[HELD + 1];  // partial sums, of which held[i] is due in i steps

    __device__ Down(real weight, real bias) : weight(weight), bias(bias) {
        for (int i = 0; i <= HELD; i++) skip();
    }

    // In the place of a row of padding.
    __device__ Entry skip() {
        for (int i = 0; i < HELD; i++) held[i] = held[i + 1];
        for (int word = 0; word < WORDS; word++) held[HELD].at[word] = bias;
        return held[0];
    }

    __device__ Entry operator()(const Entry& row) {
        skip();
        for (int i = HELD; i >= LATE; i -= DILATION) held[i].add(row, weight);
        return held[0];
    }
};

// The compiler would otherwise work out each image's address afresh at every step, rather than add a constant.
template <class Value>
__device__ inline Value* kept(Value* address) {
#ifdef __CUDA_ARCH__
    asm("" : "+l"(address));
#endif
    return address;
}

struct Summaries {
    Summary left[PAIRS], right[PAIRS];
};

struct Running {  // a subtotal of rows
    Entry total;
    real goes_on;  // 1 or 0
};

// A block takes one group of columns and one band of rows, for some bundles of pairs.
template <class Stage>
struct Thread {
    static constexpr int COUNT = Stage::GROUP_SIZE * Stage::BUNDLES;
    const Arguments& arguments;
    Chunk* shared;
    int group, first_left, first_right;
    const Place* rows;
    Place column;
    Chunk* arena;
    const real *first_pixels[2];  // of the left images, and of the right ones
    real* first_profiles[2];
    int side = 0;  // of the shared memory; trades take turns, so that one barrier is enough for each

    __device__ Thread(const Arguments& arguments, Chunk* shared) : arguments(arguments), shared(shared) {
        group = blockIdx.x % Stage::GROUPS;
        int band = blockIdx.x / Stage::GROUPS % Stage::BANDS;
        int bundle = blockIdx.x / (Stage::GROUPS * Stage::BANDS) * Stage::BUNDLES;
        if (Stage::BUNDLES > 1) bundle = min(bundle + int(threadIdx.y), arguments.bundles - 1);  // the last, again
        first_left = WITH_ITSELF ? bundle * PAIRS : bundle / arguments.bundles_across * LEFTS;
        first_right = WITH_ITSELF ? first_left : bundle % arguments.bundles_across * RIGHTS;
        first_pixels[0] = kept(arguments.left_pixels + first_left * PIXELS);
        first_pixels[1] = kept(arguments.right_pixels + first_right * PIXELS);
        first_profiles[0] = kept(arguments.left_profiles + first_left * PROFILE_SIZE);
        first_profiles[1] = kept(arguments.right_profiles + first_right * PROFILE_SIZE);
        rows = kept(places(Stage::ROWS) + band * (Stage::STEPS + Stage::LAG) + Stage::LAG);
        column = fetch(places(Stage::COLUMNS) + slot());
        arena = kept(arguments.arenas + bundle * (1LL * CHUNKS * ARENA_SIZE));
        if (Stage::SHARED > 1) {
            for (int at = number(); at < Stage::SHARED; at += COUNT) shared[at] = Chunk{};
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
    __device__ real* left_profile(int pair) const { return first_profiles[0] + left_of(pair) * PROFILE_SIZE; }
    __device__ real* right_profile(int pair) const { return first_profiles[1] + right_of(pair) * PROFILE_SIZE; }
    __device__ const real* left_pixels(int pair) const { return first_pixels[0] + left_of(pair) * PIXELS; }
    __device__ const real* right_pixels(int pair) const { return first_pixels[1] + right_of(pair) * PIXELS; }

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

    // Shows an entry to the block. Each chunk has a row of the result, which ends in a zero.
    __device__ const Chunk* trade(const Entry& own) {
        side = CHUNKS * (COUNT + 1) - side;
        write_entry<COUNT + 1>(shared + side + number(), own);
        __syncthreads();
        return shared + side;
    }

    template <int SIZE, int DILATION, int BEFORE>
    __device__ Entry across(Entry own) {
        if (SIZE == 1) return own;
        const Chunk* traded = Stage::IN_WARPS ? nullptr : trade(own);
        Entry total = BEFORE % DILATION ? Entry{} : own;
        for (int tap = 0; tap < SIZE; tap++) {
            int shift = tap * DILATION - BEFORE;
            if (!shift) continue;
            bool is_inside = column && min(column.left, column.right) + shift >= 0 &&
                             max(column.left, column.right) + shift < Stage::WIDTH;
            if (Stage::IN_WARPS) {
                Entry value;
                int lane = number() + (is_inside ? shift : 0);
                for (int word = 0; word < WORDS; word++) value.at[word] = __shfl_sync(~0u, own.at[word], lane);
                total.add(value, is_inside);
            } else {
                total += read_entry<COUNT + 1, false>(traded + (is_inside ? number() + shift : COUNT));
            }
        }
        return total;
    }

    template <int TAPS>
    __device__ Entry sum_of_rows(int taps, int place) const {
        Entry total = {};
#pragma unroll(TAPS <= 16 ? TAPS : 4)
        for (int tap = 0; tap < TAPS; tap++) {
            int address = index(taps + tap);
            if (address != PADDING && place != PADDING) total += read_entry<ARENA_SIZE, true>(arena + (address + place));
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
        static_assert(TERMS > 0 && CHUNKS == 1);
        Entry* buffer = reinterpret_cast<Entry*>(shared) + threadIdx.y * (TERMS * SOURCES + 1);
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

    // If OWNERS is not 0, the position whose summary each position takes is listed there.
    template <int START, int OWNERS>
    __device__ Summaries summaries(Place row) const {
        int left = row.left + column.left, right = row.right + column.right;
        Summaries found;
        for (int pair = 0; pair < PAIRS; pair++) {
            found.left[pair] = summary(left_profile(pair) + START, OWNERS ? index(OWNERS + left) : left);
            found.right[pair] = summary(right_profile(pair) + START, OWNERS ? index(OWNERS + right) : right);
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
    template <int START, bool HAS_VARIANCES, class Activation>
    __device__ Entry activate(Activation activation, Entry in, Summaries found, Place row, const Numbers& numbers) const {
        constexpr int FACTORS = START + 2 * Stage::POSITIONS;
        int left = row.left + column.left, right = row.right + column.right;
        for (int pair = 0; pair < PAIRS; pair++) {
            if (WITH_ITSELF && HAS_VARIANCES && column && left == right) {
                Summary own = Activation::summarise(in.at[pair] < 0 ? 0 : in.at[pair], numbers);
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
        if (column) write_entry<ARENA_SIZE>(arena + (ADDRESS + row * Stage::ROW_SIZE + column.index), value);
    }

    // ENDS has the address of the subtotals that each row completes. A group makes SUMS of them, of SIZE MEMBERS each.
    template <int ENDS, int SUMS, int SIZE, int MEMBERS>
    __device__ void add_to_subtotals(Running& running, Place row, Entry value) {
        int address = index(ENDS + row.index);
        value.add(running.total, running.goes_on);
        running = {value, real(address == PADDING)};
        if (address == PADDING) return;
        const Chunk* traded = trade(value);
        // Few threads have work here, so the block's two halves take turns at it.
        int sum = (threadIdx.x + (side ? Stage::GROUP_SIZE / 2 : 0)) % Stage::GROUP_SIZE;
        if (sum >= SUMS) return;
        Entry whole;
#pragma unroll(SIZE <= 4 ? SIZE : 4)
        for (int member = 0; member < SIZE; member++) {
            int thread = index(MEMBERS + (group * SIZE + member) * SUMS + sum);
            int place = thread == PADDING ? COUNT : threadIdx.y * Stage::GROUP_SIZE + thread;
            Entry part = read_entry<COUNT + 1, false>(traded + place);
            if (member) whole += part;
            else whole = part;
        }
        write_entry<ARENA_SIZE>(arena + (address + group * SUMS + sum), whole);
    }
};

// A block makes one weighted sum of a whole table, for one bundle. The sums are long, so they run in float64.
template <int THREADS, int SUMS, int DOWN, int ROWS, int ACROSS, int COLUMNS, int WEIGHTS, int ADDRESS>
__device__ void contract(const Arguments& arguments) {
    __shared__ double partial[WORDS][THREADS];
    int sum = blockIdx.x % SUMS;
    Chunk* arena = arguments.arenas + blockIdx.x / SUMS * (1LL * CHUNKS * ARENA_SIZE);
    const double* weights = arguments.doubles + WEIGHTS + sum * (DOWN * ACROSS);
    double total[WORDS] = {};
    for (int at = threadIdx.x; at < DOWN * ACROSS; at += THREADS) {
        int address = arguments.indices[ROWS + at / ACROSS] + arguments.indices[COLUMNS + at % ACROSS];
        Entry value = read_entry<ARENA_SIZE, true>(arena + address);
        for (int word = 0; word < WORDS; word++) total[word] = fma(double(value.at[word]), weights[at], total[word]);
    }
    for (int word = 0; word < WORDS; word++) partial[word][threadIdx.x] = total[word];
    __syncthreads();
    if (threadIdx.x < WORDS) {
        double whole = 0;
        for (int at = 0; at < THREADS; at++) whole += partial[threadIdx.x][at];
        arena[threadIdx.x / CHUNK_WORDS * ARENA_SIZE + ADDRESS + sum].at[threadIdx.x % CHUNK_WORDS] = whole;
    }
}
