// Covers a circuit with lookups of three inputs, as an FPGA's tools do: by priority cuts, ranked
// by area flow. A full adder's seven or more gates become two lookups.
#include <algorithm>
#include <array>
#include <vector>

#include "cpu/circuit.hpp"

namespace pylann::circuit {
namespace {

using std::int32_t;
using Leaves = std::array<int32_t, 3>;  // Unused places hold node 0, and come last.

// The cuts that a node keeps, beside itself.
constexpr int kept = 2;
constexpr int variables[3] = {0b10101010, 0b11001100, 0b11110000};

// A node as a function of its leaves.
struct Cut {
    Leaves leaves;
    int table;
};

struct Node {
    Cut cuts[kept];
    int count, depth, readers;
    float flow;  // Each reader's share of the lookups that the node needs.
};

// Adds leaves, deepest first: a simulation in that order holds the fewest values at once.
bool merge(Leaves& into, const Leaves& more, const std::vector<Node>& nodes) {
    const auto rank = [&](int32_t node) { return std::pair(nodes[node].depth, node); };
    for (int32_t leaf : more) {
        if (!leaf || leaf == into[0] || leaf == into[1] || leaf == into[2]) continue;
        if (into[2]) return false;
        for (int32_t& place : into)
            if (rank(leaf) > rank(place)) std::swap(leaf, place);
    }
    return true;
}

// The cut's table on other leaves, which include its own.
int table_on(const Cut& cut, const Leaves& leaves) {
    int columns[3] = {}, table = 0;
    for (int own = 0; own < 3; ++own)
        for (int place = 0; place < 3; ++place)
            if (cut.leaves[own] && cut.leaves[own] == leaves[place])
                columns[own] = variables[place];
    for (int row = 0; row < 8; ++row) {
        const auto column = [&](int own) { return row >> own & 1 ? columns[own] : ~columns[own]; };
        table |= -(cut.table >> row & 1) & column(0) & column(1) & column(2);
    }
    return table;
}

}  // namespace

void map_gates(Matrix<const int32_t> gates, Matrix<int32_t> lookups) {
    std::vector<Node> nodes(lookups.rows);
    for (Size read = 0; read < 2 * gates.rows; ++read) ++nodes[gates.data[read] >> 1].readers;
    for (Size gate = 0, index = lookups.rows - gates.rows; gate < gates.rows; ++gate, ++index) {
        const int32_t left = gates[gate][0], right = gates[gate][1];
        const auto cut_of = [&](int32_t literal, int which) {
            return which ? nodes[literal >> 1].cuts[which - 1] : Cut{{literal >> 1}, variables[0]};
        };
        struct Candidate {
            Leaves leaves;
            float flow;
            int left, right;
        } best[kept + 1];
        int count = 0;
        for (int i = 0; i <= nodes[left >> 1].count; ++i) {
            for (int j = 0; j <= nodes[right >> 1].count; ++j) {
                Candidate next{cut_of(left, i).leaves, 1, i, j};
                const auto same = [&](const Candidate& old) { return old.leaves == next.leaves; };
                if (!merge(next.leaves, cut_of(right, j).leaves, nodes)) continue;
                if (std::any_of(best, best + count, same)) continue;
                for (const int32_t leaf : next.leaves) next.flow += nodes[leaf].flow;
                int place = count;
                for (; place && next.flow < best[place - 1].flow; --place)
                    best[place] = best[place - 1];
                best[place] = next;
                count = std::min(count + 1, kept);
            }
        }
        Node& node = nodes[index];
        for (node.count = 0; node.count < count; ++node.count) {
            const auto& [leaves, flow, i, j] = best[node.count];
            const int table = (table_on(cut_of(left, i), leaves) ^ -(left & 1)) &
                              (table_on(cut_of(right, j), leaves) ^ -(right & 1));
            node.cuts[node.count] = {leaves, table & 255};
        }
        node.depth = nodes[best[0].leaves[0]].depth + 1;
        node.flow = best[0].flow / static_cast<float>(std::max(node.readers, 1));
        std::copy_n(best[0].leaves.begin(), 3, lookups[index]);
        lookups[index][3] = node.cuts[0].table;
    }
}

}  // namespace pylann::circuit
