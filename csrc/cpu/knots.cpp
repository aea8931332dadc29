// Least squares with free knots. A vector's lanes hold different places for one knot.
#include "cpu/knots.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/simd.hpp"

namespace pylann::knots {
namespace {

using Lanes = simd::Vector<double>;
constexpr int lanes = simd::lanes<double>;

// So many places are tried at once on every instruction set, so that all find the same knots.
constexpr int trials = 8;
constexpr int sweeps = 8;
// A knot's move hardly matters to knots further away than this.
constexpr int reach = 2;
constexpr double rounding = 1e-14;
constexpr double infinity = std::numeric_limits<double>::infinity();

// a·d² + 2b·d + c, for a fit that lies d above φ at a knot.
template <class T>
struct Quadratic {
    T a, b, c;
};

// Holds a knot on the curve where no weight lies near it.
constexpr Quadratic<double> free_end{1e-11, 0, 0};

// An edge, with the running weighted sums of 1, z, z², φ, zφ and φ².
template <class T>
struct Edge {
    T z, phi, sums[6];
};

// Adds the piece from `start` to `end`, which lies in that Direction, and minimises over its start.
template <int Direction, class T>
PYLANN_INLINE Quadratic<T> carry(const Quadratic<double>& cost, const Edge<double>& start,
                                 const Edge<T>& end) {
    const auto sum = [&](int m) {
        return Direction > 0 ? end.sums[m] - start.sums[m] : start.sums[m] - end.sums[m];
    };
    const double z0 = start.z, phi0 = start.phi;
    const T inverse = 1 / (end.z - z0), rise = end.phi - phi0;
    const T w = sum(0), z = sum(1), phi = sum(3), offset = z - z0 * w;
    // Sums of u, which runs from 0 to 1 along the piece, and of v = φ − φ(start).
    const T u = offset * inverse, uu = (sum(2) - z0 * (z + offset)) * inverse * inverse;
    const T v = phi - phi0 * w, vv = sum(5) - phi0 * (phi + v);
    const T uv = (sum(4) - z0 * phi - phi0 * offset) * inverse;
    // The chord misses φ by rise·u − v.
    const T at_end = rise * uu - uv, at_start = cost.b + (rise * u - v - at_end);
    const T coupling = u - uu, share = 1 / (cost.a + simd::max(w - u - coupling, T{}));
    return {simd::max(uu - coupling * coupling * share, T{}) + free_end.a,
            at_end - coupling * at_start * share,
            cost.c + (rise * (at_end - uv) + vv) - at_start * at_start * share};
}

// A knot, and the least cost of all that lies on its left and on its right.
struct Knot {
    int edge;
    bool is_loose;  // A knot nearby has moved since this one was last slid.
    Quadratic<double> left, right;
};

// Edges for a knot, and the whole fit's cost with each.
struct Trials {
    Lanes edges, costs;
};

template <class Function, int... Lane>
PYLANN_INLINE Lanes lanes_of(Function function, std::integer_sequence<int, Lane...>) {
    return Lanes{static_cast<double>(function(Lane))...};
}

template <class Function>
PYLANN_INLINE Lanes lanes_of(Function function) {
    return lanes_of(function, std::make_integer_sequence<int, lanes>{});
}

template <int N = lanes>
PYLANN_INLINE double smallest(simd::Vector<double, N> values) {
    if constexpr (N == 2) {
        return simd::min(values[0], values[1]);
    } else {
        const auto halves = bit_cast<std::array<simd::Vector<double, N / 2>, 2>>(values);
        return smallest<N / 2>(simd::min(halves[0], halves[1]));
    }
}

// The cheapest of many trials; of equal ones, the lowest.
class Cheapest {
public:
    PYLANN_INLINE void add(const Trials& more) {
        best.edges = more.costs < best.costs ? more.edges : best.edges;
        best.costs = simd::min(more.costs, best.costs);
    }

    PYLANN_INLINE double cost() const { return smallest(best.costs); }

    PYLANN_INLINE int edge() const {
        return static_cast<int>(
            smallest(best.costs == cost() ? best.edges : simd::splat(infinity)));
    }

private:
    Trials best{Lanes{}, simd::splat(infinity)};
};

// One neuron's current fit.
class Fitter {
public:
    Fitter(Matrix<const double> edges, Size room)
        : edges(static_cast<int>(edges.columns)),
          stride(edges.columns + 2 * trials),
          curve(8 * stride) {
        for (int row = 0; row < 2; ++row) std::copy(edges[row], edges[row + 1], column(row));
        knots.reserve(room + 1);
    }

    // Takes up the neuron with these weights, at its fit with so many pieces, if it has one.
    void resume(Matrix<const double> moments, const double* weights, const std::int32_t* fit,
                int pieces) {
        knots.clear();
        int first = 0, last = edges - 1;
        while (first + 1 < last && weights[first] == 0) ++first;
        while (first + 1 < last && weights[last - 1] == 0) --last;
        add_up(moments, weights, first, last);
        for (int i = 0; i <= std::max(pieces, 1); ++i)
            knots.push_back({pieces ? fit[i] : i ? last : first, false, free_end, free_end});
        sweep<1>(false);
        sweep<-1>(false);
    }

    // Adds the best of a few knots in each piece, if there is an edge left, and slides it to rest.
    bool add_knot() {
        Cheapest cheapest;
        for (int i = 1; i < count(); ++i) {
            const Knot &low = knots[i - 1], &high = knots[i];
            const int inside = high.edge - low.edge - 1;
            for (int t = 0; t < std::min(trials, inside); t += lanes)
                cheapest.add(inside <= trials ? try_adjacent(low, low.edge + 1 + t, high)
                                              : try_spread(low, t, high));
        }
        if (cheapest.cost() == infinity) return false;
        const int edge = cheapest.edge();
        int place = 1;
        while (knots[place].edge <= edge) ++place;
        knots.insert(knots.begin() + place, {edge, true, free_end, free_end});
        for (int i = place; i > std::max(place - reach, 0); --i)
            knots[i].right =
                carry<-1>(knots[i + 1].right, at(knots[i + 1].edge), at(knots[i].edge));
        loosen_around(place);
        settle();
        return true;
    }

    // Writes the fit, and returns its error.
    double write(std::int32_t* fit, double* values) const {
        for (const auto& [edge, is_loose, left, right] : knots) {
            *fit++ = edge;
            *values++ = column(1)[edge] - (left.b + right.b) / (left.a + right.a - free_end.a);
        }
        const auto& all = knots.back().left;
        return all.c - all.b * all.b / all.a;
    }

    double mean_square() const { return column(7)[knots.back().edge] - column(7)[knots[0].edge]; }

private:
    int count() const { return static_cast<int>(knots.size()); }

    // Trials may overhang either end.
    double* column(int row) { return curve.data() + row * stride + trials; }
    const double* column(int row) const { return curve.data() + row * stride + trials; }

    template <class Read>
    PYLANN_INLINE auto read(Read from) const -> Edge<decltype(from(nullptr))> {
        return {from(column(0)),
                from(column(1)),
                {from(column(2)), from(column(3)), from(column(4)), from(column(5)),
                 from(column(6)), from(column(7))}};
    }

    PYLANN_INLINE Edge<double> at(int edge) const {
        return read([=](const double* row) { return row[edge]; });
    }

    // The sums run outward from the middle edge, so that far tails do not swamp near cells' digits.
    void add_up(Matrix<const double> moments, const double* weights, int first, int last) {
        const int middle = std::clamp((edges - 1) / 2, first, last);
        double up[6] = {}, down[6] = {};
        for (int m = 0; m < 6; ++m) column(2 + m)[middle] = 0;
        for (int cell = middle; cell < last; ++cell) {
            const double weight = weights[cell];
            for (int m = 0; m < 6; ++m)
                column(2 + m)[cell + 1] = up[m] += weight * moments[m][cell];
        }
        for (int cell = middle - 1; cell >= first; --cell) {
            const double weight = weights[cell];
            for (int m = 0; m < 6; ++m) column(2 + m)[cell] = down[m] -= weight * moments[m][cell];
        }
    }

    PYLANN_INLINE Lanes cost_between(const Knot& low, const Edge<Lanes>& places,
                                     const Knot& high) const {
        const auto left = carry<1>(low.left, at(low.edge), places);
        const auto right = carry<-1>(high.right, at(high.edge), places);
        const Lanes b = left.b + right.b;
        return left.c + right.c - b * b / (left.a + right.a);
    }

    // Consecutive edges for a knot between two others. Those that are not between cost infinity.
    PYLANN_INLINE Trials try_adjacent(const Knot& low, int first, const Knot& high) const {
        const auto places = read([=](const double* row) { return simd::load(row + first); });
        const Lanes where = lanes_of([](int lane) { return lane; }) + static_cast<double>(first);
        const auto is_between = (where > 1.0 * low.edge) & (where < 1.0 * high.edge);
        return {where, is_between ? cost_between(low, places, high) : simd::splat(infinity)};
    }

    // Of the trials that are spread evenly between two knots, those from the `first` on.
    PYLANN_INLINE Trials try_spread(const Knot& low, int first, const Knot& high) const {
        const auto edge = [&](int lane) {
            return low.edge + 1 +
                   (high.edge - low.edge - 1) * (2 * (first + lane) + 1) / (2 * trials);
        };
        const auto gather = [&](const double* row) {
            return lanes_of([&](int lane) { return row[edge(lane)]; });
        };
        return {lanes_of(edge), cost_between(low, read(gather), high)};
    }

    // The best edge for knot i among those around it, and beyond them while the cost still falls.
    PYLANN_INLINE int downhill(int i) const {
        int edge = knots[i].edge, first = edge - trials / 2, heading = 0;
        for (;;) {
            double costs[trials];
            Cheapest cheapest;
            for (int t = 0; t < trials; t += lanes) {
                const Trials some = try_adjacent(knots[i - 1], first + t, knots[i + 1]);
                cheapest.add(some);
                simd::store(costs + t, some.costs);
            }
            if (!(cheapest.cost() < costs[edge - first])) return edge;
            edge = cheapest.edge();
            const int rim = (edge == first + trials - 1) - (edge == first);
            if (rim == 0 || rim == -heading) return edge;
            heading = rim, first += rim * (trials - 1);
        }
    }

    void loosen_around(int i) {
        for (int near = std::max(i - reach, 0); near <= std::min(i + reach, count() - 1); ++near)
            knots[near].is_loose = true;
    }

    // Renews the costs behind each knot, after sliding it if it is loose. Says whether any moved.
    template <int Direction>
    bool sweep(bool slides) {
        constexpr auto behind = Direction > 0 ? &Knot::left : &Knot::right;
        const int last = Direction > 0 ? count() - 1 : 0;
        bool moved = false;
        for (int i = count() - 1 - last; i != last;) {
            const Knot& before = knots[i];
            Knot& knot = knots[i += Direction];
            if (slides && knot.is_loose && i != last) {
                const int edge = downhill(i);
                if (edge != knot.edge) knot.edge = edge, moved = true, loosen_around(i);
                knot.is_loose = false;
            }
            knot.*behind = carry<Direction>(before.*behind, at(before.edge), at(knot.edge));
        }
        return moved;
    }

    // Each sweep leaves the costs that the next one, in the other direction, needs ahead of it.
    void settle() {
        sweep<1>(true);
        for (int done = 1;; ++done)
            if (!(done % 2 ? sweep<-1>(done < sweeps) : sweep<1>(done < sweeps))) break;
        for (Knot& knot : knots) knot.is_loose = false;
    }

    const int edges;
    const Size stride;
    std::vector<double> curve;
    std::vector<Knot> knots;
};

}  // namespace

int Fits::made(Size neuron) const {
    const auto is_unknown = [](double error) { return std::isnan(error); };
    return static_cast<int>(std::find_if(errors[neuron], errors[neuron + 1], is_unknown) -
                            errors[neuron]);
}

}  // namespace pylann::knots

namespace pylann::cpu {

void add_fits(Matrix<const double> edges, Matrix<const double> moments, int most_pieces,
              Matrix<const double> weights, const double* least_gains, knots::Fits fits) {
    using knots::first_knot;
    const auto room = static_cast<int>(fits.errors.columns);
    knots::Fitter fitter(edges, room);
    for (Size j = 0; j < weights.rows; ++j) {
        double *errors = fits.errors[j], *gains = fits.gains[j];
        std::int32_t* pieces = fits.pieces[j];
        const auto write = [&](int k) {
            return fitter.write(fits.knots[j] + first_knot(k), fits.values[j] + first_knot(k));
        };
        int round = 0;
        while (round < room && !std::isnan(gains[round])) ++round;
        if (round == room || (round && gains[round - 1] < least_gains[j])) continue;
        int made = fits.made(j);
        fitter.resume(moments, weights[j], fits.knots[j] + first_knot(std::max(made, 1)), made);
        if (made == 0) errors[made++] = write(1);
        const double noise = knots::rounding * fitter.mean_square();
        for (int k = pieces[round]; std::min(k + 2, most_pieces) <= room; k = pieces[++round]) {
            for (; made < std::min(k + 2, room); ++made)
                errors[made] = simd::min(fitter.add_knot() ? write(made + 1) : knots::infinity,
                                         errors[made - 1]);
            const double one = k < room ? errors[k - 1] - errors[k] : 0;
            const double two = k + 1 < room ? (errors[k - 1] - errors[k + 1]) / 2 : 0;
            const double gain = std::max(one, two);
            if (!(gain > noise && gain > 0) || round + 1 == room) {
                std::fill(gains + round, gains + room, 0);
                std::fill(pieces + round, pieces + room, k);
                break;
            }
            gains[round] = gain, pieces[round + 1] = k + 1 + (two > one && k + 1 < room);
            if (gain < least_gains[j]) break;
        }
    }
}

}  // namespace pylann::cpu
