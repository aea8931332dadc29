// The errors of many versions of a dense chain. A tile of rows goes through all of them, and only
// what differs from the version before is worked out again.
#include <algorithm>
#include <vector>

#include "cpu/lann.hpp"
#include "cpu/piecewise.hpp"

namespace pylann::cpu {

namespace {

// Taking a term out of a sum that it dwarfs would leave only its rounding error.
constexpr int greatest_cancellation = 64;

template <class T, int Rows>
class Tile {
    using V = simd::Vector<T>;
    static constexpr int lanes = simd::lanes<T>, vectors = Rows / lanes;
    // A panel's sums stay in registers, of which only AVX-512 has enough for two vectors each.
    static constexpr int abreast = sizeof(V) == 64 ? vectors : 1;

    // One neuron's values on the tile's rows.
    struct alignas(64) Values {
        T on[Rows];
    };

    struct Layer {
        Size width;
        const T* panels;  // Those that lead out of it.
        std::vector<Values> z, outputs;
    };

public:
    explicit Tile(const Chain<T>& chain) : chain(chain), layers(chain.sites + 1) {
        const T* panels = chain.panels;
        for (Size site = 0; site <= chain.sites; ++site) {
            Layer& layer = layers[site];
            layer.width = chain.widths[site];
            layer.panels = panels;
            layer.z.resize(in_panels(layer.width));
            layer.outputs.resize(layer.width);
            if (site < chain.sites) panels += (layer.width + 1) * in_panels(chain.widths[site + 1]);
        }
    }

    // Fills the columns of `errors` from `first` on, and returns the largest term.
    T run(Matrix<const T> z, Matrix<const T> targets, const T* scale, Matrix<T> errors,
          Size first) {
        load(z, first, layers.front().z);
        load(targets, first, layers.back().outputs);
        V largest = {};
        // Early versions can have huge values, whose rounding must not reach the later ones.
        for (Size version = errors.rows - 1; version >= 0; --version) {
            const std::int32_t* which = chain.which[version];
            bool is_new = version == errors.rows - 1;
            for (Size site = 0; site < chain.sites; which += layers[site++].width)
                is_new = is_new ? redo(site, which) : amend(site, which);
            Values total;
            for (int v = 0; v < Rows; v += lanes) {
                const Layer& last = layers.back();
                V sum = {};
                for (Size c = 0; c < last.width; ++c) {
                    const V g = simd::load(last.z[c].on + v),
                            f = simd::load(last.outputs[c].on + v);
                    const V term = scale[c] * simd::abs(g - f);
                    sum += term;
                    largest = simd::max(term, largest);
                }
                simd::store(total.on + v, sum);
            }
            std::copy_n(total.on, std::min<Size>(Rows, z.columns - first), errors[version] + first);
        }
        T most = 0;
        for (int lane = 0; lane < lanes; ++lane) most = std::max(most, +largest[lane]);
        return most;
    }

private:
    // The last row repeats to fill a tile.
    static void load(Matrix<const T> from, Size first, std::vector<Values>& to) {
        const Size rows = from.columns - first;
        for (Size j = 0; j < from.rows; ++j) {
            if (rows >= Rows) {
                std::memcpy(to[j].on, from[j] + first, sizeof(Values));
                continue;
            }
            for (Size i = 0; i < Rows; ++i) to[j].on[i] = from[j][first + std::min(i, rows - 1)];
        }
    }

    PYLANN_INLINE void apply(std::int32_t function, const Values& z, Values& out) const {
        const std::int64_t* start = chain.table.starts + function;
        const Piecewise<T> f{chain.table.lines[start[0]], static_cast<int>(start[1] - start[0])};
        evaluate<std::min(vectors, 4)>(f, z.on, out.on, Rows);
    }

    // These two bring the next layer's z up to date, and return whether it may have changed.
    bool redo(Size site, const std::int32_t* which) {
        Layer& layer = layers[site];
        for (Size j = 0; j < layer.width; ++j) apply(which[j], layer.z[j], layer.outputs[j]);
        multiply<false>(site);
        return true;
    }

    bool amend(Size site, const std::int32_t* which) {
        Layer& layer = layers[site];
        const std::int32_t* before = which + chain.which.columns;
        changed.clear();
        changes.clear();
        int cancels = 0;
        for (Size j = 0; j < layer.width; ++j) {
            if (which[j] == before[j]) continue;
            Values change = layer.outputs[j];
            apply(which[j], layer.z[j], layer.outputs[j]);
            int differs = 0;
            for (int i = 0; i < Rows; ++i) {
                const T was = change.on[i], is = layer.outputs[j].on[i];
                cancels |= !(std::fabs(was) < greatest_cancellation * (std::fabs(is) + 1));
                differs |= is != was;
                change.on[i] = is - was;
            }
            if (!differs) continue;
            changed.push_back(j);
            changes.push_back(change);
        }
        if (changed.empty()) return false;
        if (cancels || 2 * static_cast<Size>(changed.size()) > layer.width)
            multiply<false>(site);
        else
            multiply<true>(site);
        return true;
    }

    // The next layer's z: afresh from this one's outputs, or by adding their changes.
    template <bool Amending>
    void multiply(Size site) {
        const Layer& layer = layers[site];
        const Size terms = Amending ? static_cast<Size>(changed.size()) : layer.width;
        const Values* inputs = Amending ? changes.data() : layer.outputs.data();
        const Size size = (layer.width + 1) * panel;
        const T* weights = layer.panels;
        for (Size first = 0; first < layers[site + 1].width; first += panel) {
            Values* z = &layers[site + 1].z[first];
            const T* biases = weights + layer.width * panel;
            // A wide layer's changed weights lie far apart, and not in cache.
            if (Amending && first + 2 * panel < layers[site + 1].width)
                for (const Size j : changed) __builtin_prefetch(weights + 2 * size + j * panel);
            for (int row = 0; row < Rows; row += abreast * lanes) {
                V sums[panel][abreast] = {};
                for (Size term = 0; term < terms; ++term) {
                    const T* weight = weights + (Amending ? changed[term] : term) * panel;
#pragma GCC unroll 8
                    for (int i = 0; i < panel; ++i)
#pragma GCC unroll 2
                        for (int v = 0; v < abreast; ++v)
                            sums[i][v] += weight[i] * simd::load(inputs[term].on + row + v * lanes);
                }
#pragma GCC unroll 8
                for (int i = 0; i < panel; ++i)
#pragma GCC unroll 2
                    for (int v = 0; v < abreast; ++v) {
                        T* to = z[i].on + row + v * lanes;
                        simd::store(to, sums[i][v] + (Amending ? simd::load(to) : V{} + biases[i]));
                    }
            }
            weights += size;
        }
    }

    const Chain<T>& chain;
    // The last one's outputs are the targets.
    std::vector<Layer> layers;
    std::vector<Size> changed;
    std::vector<Values> changes;
};

template <class T, int Rows>
T in_tiles(const Chain<T>& chain, Matrix<const T> z, Matrix<const T> targets, const T* scale,
           Matrix<T> errors, Size first, Size end) {
    T largest = 0;
    if (first >= end) return largest;
    for (Tile<T, Rows> tile(chain); first < end; first += Rows)
        largest = std::max(largest, tile.run(z, targets, scale, errors, first));
    return largest;
}

}  // namespace

template <class T>
T chain_errors(Chain<T> chain, Matrix<const T> z, Matrix<const T> targets, const T* scale,
               Matrix<T> errors) {
    constexpr int rows = 128 / sizeof(T), half = rows / 2;
    const Size whole = (z.columns + half - 1) / rows * rows;
    return std::max(in_tiles<T, rows>(chain, z, targets, scale, errors, 0, whole),
                    in_tiles<T, half>(chain, z, targets, scale, errors, whole, z.columns));
}

template float chain_errors(Chain<float>, Matrix<const float>, Matrix<const float>, const float*,
                            Matrix<float>);
template double chain_errors(Chain<double>, Matrix<const double>, Matrix<const double>,
                             const double*, Matrix<double>);

}  // namespace pylann::cpu
