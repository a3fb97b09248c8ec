/* Vector clocks. What the host has waited for comes before everything, so they leave it out and stay short. */
#include "core.h"

static size_t place_of(const sim_clock *clock, const void *stream) {
    size_t low = 0, high = clock->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (clock->ticks[middle].stream < stream) low = middle + 1;
        else high = middle;
    }
    return low;
}

long sim_position_in(const sim_clock *clock, const void *stream) {
    size_t place = place_of(clock, stream);
    return place < clock->count && clock->ticks[place].stream == stream ? clock->ticks[place].position : 0;
}

void sim_advance(sim_clock *clock, sim_tick tick) {
    size_t place = place_of(clock, tick.stream);
    if (place == clock->count || clock->ticks[place].stream != tick.stream) {
        clock->ticks = realloc(clock->ticks, (clock->count + 1) * sizeof tick);
        memmove(&clock->ticks[place + 1], &clock->ticks[place], (clock->count++ - place) * sizeof tick);
        clock->ticks[place] = tick;
    } else if (clock->ticks[place].position < tick.position) {
        clock->ticks[place] = tick;
    }
}

bool sim_is_awaited(sim_tick tick) {
    const sim_stream *stream = sim_find_stream(tick.stream);
    return !stream || tick.position <= stream->awaited;
}

void sim_merge(sim_clock *into, const sim_clock *from) {
    size_t kept = 0;
    for (size_t index = 0; index < into->count; index++)
        if (!sim_is_awaited(into->ticks[index])) into->ticks[kept++] = into->ticks[index];
    into->count = kept;
    for (size_t index = 0; index < from->count; index++)
        if (!sim_is_awaited(from->ticks[index])) sim_advance(into, from->ticks[index]);
}

void sim_clear_clock(sim_clock *clock) {
    free(clock->ticks);
    *clock = (sim_clock){0};
}
