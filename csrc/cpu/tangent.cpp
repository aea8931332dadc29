// Algorithm 1. A new tangent changes ℓ only between its two neighbours, so each round recomputes
// the gains of one gap, with one candidate in each lane.
#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/lann.hpp"
#include "cpu/simd.hpp"

namespace pylann::cpu {

namespace {

using tangent::Tangent;
using V = simd::Vector<double>;
constexpr int lanes = simd::lanes<double>;
constexpr double infinity = std::numeric_limits<double>::infinity();

class Search {
public:
    explicit Search(tangent::Curve curve)
        : curve(curve),
          gain(curve.size + lanes),
          before(curve.size + lanes),
          by_left(curve.size + lanes),
          by_right(curve.size + lanes) {}

    void start(const double* neuron_weights, std::int32_t* neuron_joined) {
        weights = neuron_weights;
        joined = neuron_joined;
        std::fill(gain.begin(), gain.end(), 0.0);
        for (int left = -1; left < curve.size; left = above(left)) score(left, above(left));
    }

    // Adds the best tangent, and returns its gain.
    double advance(std::int32_t round) {
        const auto [won, best] = greatest_gain();
        if (!(won > tangent::least_gain)) return 0;
        const int left = below(best), right = above(best), bend = absent_bend(left, right);
        add(best, round);
        if (bend >= 0 && (left < 0 ? best < bend : best > bend)) add(bend, round);
        for (int from = left; from < right; from = above(from)) score(from, above(from));
        return won;
    }

private:
    // And the first candidate that has it.
    std::pair<double, int> greatest_gain() const {
        V most = {}, start = {};
        for (int c = 0; c < curve.size; c += lanes) {
            const V some = simd::load(&gain[c]);
            start = some > most ? simd::splat<double>(c) : start;
            most = simd::max(some, most);
        }
        std::pair<double, int> best{0.0, 0};
        for (int lane = 0; lane < lanes; ++lane)
            best = std::max(best, {+most[lane], -lane - static_cast<int>(start[lane])});
        return {best.first, -best.second};
    }

    void add(int point, std::int32_t round) {
        joined[point] = round;
        gain[point] = 0;
    }

    // The nearest tangents; -1 and curve.size stand for none.
    int below(int point) const {
        while (--point >= 0 && joined[point] == tangent::absent) {
        }
        return point;
    }

    int above(int point) const {
        while (++point < curve.size && joined[point] == tangent::absent) {
        }
        return point;
    }

    // The inflection in an outermost gap, or -1.
    int absent_bend(int left, int right) const {
        if (left < 0) return curve.lower_bend < right ? curve.lower_bend : -1;
        return right == curve.size && curve.upper_bend > left ? curve.upper_bend : -1;
    }

    void score(int left, int right) {
        const int bend = absent_bend(left, right);
        if (bend < 0) return score(left, right, left + 1, right);
        const bool lower = left < 0;
        score(left, right, lower ? bend : left + 1, lower ? right : bend + 1);
        const int first = lower ? 0 : bend + 1, end = lower ? bend : right;
        score(first - 1, end, first, end);
        for (int c = first; c < end; ++c) gain[c] = (gain[bend] + gain[c]) / 2;
    }

    // The gains of candidates [first, end) between the tangents `left` and `right` (Eq. 21).
    void score(int left, int right, int first, int end) {
        if (first >= end) return;
        const bool has_left = left >= 0, has_right = right < curve.size;
        const auto a = at(has_left ? left : right), b = at(has_right ? right : left);
        const double old_joint = !has_left    ? -infinity
                                 : !has_right ? infinity
                                              : tangent::joint(a, b);
        const double *z = curve.points, *phi = curve.values;
        for (int p = left + 1; p < right; p += lanes) {
            const V point = padded(z, p), exact = padded(phi, p), weight = padded(weights, p);
            const V on_left = weight * simd::abs(a.slope * point + a.intercept - exact);
            const V on_right = weight * simd::abs(b.slope * point + b.intercept - exact);
            simd::store(&before[p], point <= old_joint ? on_left : on_right);
            simd::store(&by_left[p], point <= old_joint ? V{} : on_right - on_left);
            simd::store(&by_right[p], point <= old_joint ? on_left - on_right : V{});
        }
        for (int next = first, start = left + 1; next < end; next += lanes) {
            // The last vector overlaps the one before it, since a full one loads faster.
            const int c = std::max(first, std::min(next, end - lanes));
            const Tangent<V> added = candidates(c, end);
            const V from = has_left ? tangent::joint(spread(a), added) : simd::splat(-infinity);
            const V to = has_right ? tangent::joint(added, spread(b)) : simd::splat(infinity);
            double lowest = old_joint, highest = old_joint;
            for (int lane = 0; lane < lanes; ++lane) {
                lowest = std::min(lowest, from[lane]);
                highest = std::max(highest, to[lane]);
            }
            V total = {};
            // Neighbouring candidates begin to serve at nearby points.
            while (start > left + 1 && z[start - 1] > lowest) --start;
            while (start < right && z[start] <= lowest) ++start;
            for (int p = start; p < right && z[p] <= highest; ++p) {
                const V miss = simd::abs(added.slope * z[p] + added.intercept - phi[p]);
                const V by_added = before[p] - weights[p] * miss;
                total += z[p] <= from ? simd::splat(by_left[p])
                                      : (z[p] <= to ? by_added : simd::splat(by_right[p]));
            }
            for (int lane = 0; lane < lanes && c + lane < end; ++lane) gain[c + lane] = total[lane];
        }
    }

    // With zeros past the last point.
    V padded(const double* values, int first) const {
        if (first + lanes <= curve.size) return simd::load(values + first);
        V some = {};
        for (int p = first; p < curve.size; ++p) some[p - first] = values[p];
        return some;
    }

    Tangent<double> at(int p) const {
        return {curve.points[p], curve.slopes[p], curve.intercepts[p]};
    }

    static Tangent<V> spread(Tangent<double> t) {
        return {simd::splat(t.point), simd::splat(t.slope), simd::splat(t.intercept)};
    }

    // Lanes past `end` repeat the last candidate.
    Tangent<V> candidates(int first, int end) const {
        if (first + lanes <= end)
            return {simd::load(curve.points + first), simd::load(curve.slopes + first),
                    simd::load(curve.intercepts + first)};
        Tangent<V> all = {};
        for (int lane = 0; lane < lanes; ++lane) {
            const auto one = at(std::min(first + lane, end - 1));
            all.point[lane] = one.point;
            all.slope[lane] = one.slope;
            all.intercept[lane] = one.intercept;
        }
        return all;
    }

    const tangent::Curve curve;
    const double* weights = nullptr;
    std::int32_t* joined = nullptr;
    std::vector<double> gain;
    // At each point: the weighted error now, and its drop if the left or right tangent serves it.
    std::vector<double> before, by_left, by_right;
};

}  // namespace

void next_tangents(tangent::Curve curve, Matrix<const double> weights, Matrix<std::int32_t> joined,
                   std::int32_t first_round, Matrix<double> gains) {
    Search search(curve);
    for (Size j = 0; j < gains.rows; ++j) {
        search.start(weights[j], joined[j]);
        for (std::int32_t round = 0; round < gains.columns; ++round)
            gains[j][round] = search.advance(first_round + round);
    }
}

}  // namespace pylann::cpu
