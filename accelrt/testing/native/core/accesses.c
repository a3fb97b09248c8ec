/* Sets of bytes: a span, repeated along rows and then along a batch. */
#include "core.h"

sim_access sim_span(sim_use use, const void *address, size_t size) {
    return (sim_access){use, address, size, {{1, 0}, {1, 0}}};
}

sim_access sim_reach(const void *address) { return sim_span(SIM_REACHES, address, sim_bytes_from(address)); }

static bool is_span(const sim_access *access) { return access->repeats[0].count == 1; }

sim_access sim_repeated(sim_access access, size_t count, long long step) {
    if (!count || !access.size) return sim_span(access.use, access.address, 0);
    if (step < 0) access.address += (long long)(count - 1) * step, step = -step;
    if (count == 1 || !step) return access;
    if (is_span(&access) && (size_t)step <= access.size) access.size += (count - 1) * step;
    else access.repeats[is_span(&access) ? 0 : 1] = (sim_repeat){count, step};
    return access;
}

/* From the first byte to the last, with that many of its repeats. */
static size_t extent(const sim_access *access, int depth) {
    size_t size = access->size;
    for (int level = 0; level < depth; level++)
        size += (access->repeats[level].count - 1) * access->repeats[level].step;
    return size;
}

sim_range sim_hull(const sim_access *access) {
    return (sim_range){access->address, access->address + extent(access, 2)};
}

static bool meets(sim_range range, const sim_access *access, const char *start, int depth, sim_range *shared) {
    const char *end = start + extent(access, depth);
    if (range.end <= start || end <= range.start) return false;
    if (!depth) {
        *shared = (sim_range){start > range.start ? start : range.start, end < range.end ? end : range.end};
        return true;
    }
    sim_repeat repeat = access->repeats[depth - 1];
    const char *first_end = start + extent(access, depth - 1);
    size_t index = range.start < first_end ? 0 : (range.start - first_end) / repeat.step + 1;
    for (; index < repeat.count && start + index * repeat.step < range.end; index++)
        if (meets(range, access, start + index * repeat.step, depth - 1, shared)) return true;
    return false;
}

static size_t span_count(const sim_access *access) { return access->repeats[0].count * access->repeats[1].count; }

static bool overlap(const sim_access *one, const sim_access *other, sim_range *shared) {
    if (span_count(one) > span_count(other)) return overlap(other, one, shared);
    for (size_t item = 0; item < one->repeats[1].count; item++)
        for (size_t row = 0; row < one->repeats[0].count; row++) {
            const char *start = one->address + item * one->repeats[1].step + row * one->repeats[0].step;
            if (meets((sim_range){start, start + one->size}, other, other->address, 2, shared)) return true;
        }
    return false;
}

/* Nobody knows which bytes of its reach a kernel reads, so only a write of them all is sure to meet it. */
static bool overwrites(const sim_access *write, const sim_access *reach, sim_range *shared) {
    *shared = sim_hull(reach);
    return write->use == SIM_WRITES && is_span(write) && write->address <= shared->start &&
           shared->end <= write->address + write->size;
}

bool sim_conflict(const sim_access *one, const sim_access *other, sim_range *shared) {
    sim_range first = sim_hull(one), second = sim_hull(other);
    if (first.end <= second.start || second.end <= first.start) return false;
    if (one->use == SIM_REACHES) return overwrites(other, one, shared);
    if (other->use == SIM_REACHES) return overwrites(one, other, shared);
    return (one->use == SIM_WRITES || other->use == SIM_WRITES) && overlap(one, other, shared);
}
