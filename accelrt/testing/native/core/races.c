/* Races. Each allocation remembers the accesses that the host has not waited for. A new access has no order with
   those that its stream's clock has not reached. That is judged when work is enqueued, so the order in which the
   queues happen to run changes nothing. Only the bytes of an open operation, such as a kernel, are found later. */
#include "core.h"

enum { TRACK_LIMIT = 4096, RIVAL_LIMIT = 256 };

typedef struct {
    sim_operation *operation;
    sim_range hull;
} record;

/* One stream's reads of an allocation, or its other accesses, oldest first. */
typedef struct sim_track {
    struct sim_track *next;
    const void *stream;
    bool only_reads;
    record *records;
    size_t count, capacity;
} sim_track;

static void release(sim_operation *operation) {
    if (--operation->references) return;
    free(operation->accesses);
    free(operation);
}

static void forget_oldest(sim_track *track, size_t count) {
    if (!count) return;
    for (size_t index = 0; index < count; index++) release(track->records[index].operation);
    track->count -= count;
    memmove(track->records, track->records + count, track->count * sizeof(record));
}

static void remove_track(sim_track **link) {
    sim_track *track = *link;
    *link = track->next;
    forget_oldest(track, track->count);
    free(track->records);
    free(track);
}

static void forget_awaited(sim_block *block) {
    for (sim_track **link = &block->history, *track; (track = *link);) {
        const sim_stream *stream = sim_find_stream(track->stream);
        size_t count = stream ? 0 : track->count;
        while (count < track->count && track->records[count].operation->position <= stream->awaited) count++;
        if (count == track->count) {
            remove_track(link);
        } else {
            forget_oldest(track, count);
            link = &track->next;
        }
    }
}

static const char *verb(const sim_access *access) { return access->use == SIM_WRITES ? "writes" : "reads"; }

static void report(const sim_operation *earlier, const sim_access *first, sim_operation *later,
                   const sim_access *second, sim_range shared) {
    const sim_block *block = sim_block_at(shared.start);
    if (!block) return; /* host memory that is not pinned, or memory whose early free was reported */
    later->reported = true;
    sim_violation(0, "a race on bytes [%zu:%zu] of the %s at %p: %s on %s %s them, and %s on %s %s them, in no order",
                  shared.start - block->address, shared.end - block->address, sim_block_names[block->kind],
                  block->address, earlier->call, earlier->stream_name, verb(first), later->call, later->stream_name,
                  verb(second));
}

static void judge(sim_operation *earlier, sim_operation *later) {
    sim_range shared;
    for (size_t first = 0; first < earlier->access_count; first++)
        for (size_t second = 0; second < later->access_count && !later->reported; second++)
            if (sim_conflict(&earlier->accesses[first], &later->accesses[second], &shared))
                report(earlier, &earlier->accesses[first], later, &later->accesses[second], shared);
}

static void add_rival(sim_operation *operation, sim_operation *rival) {
    sim_rivals *rivals = &operation->rivals;
    if (!operation->open || rivals->count == RIVAL_LIMIT) return;
    if (!rivals->operations) rivals->operations = malloc(RIVAL_LIMIT * sizeof rival);
    rivals->operations[rivals->count++] = rival;
    rival->references++;
}

static void meet(sim_operation *earlier, sim_operation *later) {
    if (earlier->last_met == later->serial) return;
    earlier->last_met = later->serial;
    if (!earlier->open && !later->open) judge(earlier, later);
    add_rival(earlier, later);
    add_rival(later, earlier);
}

static void meet_unordered(const sim_track *track, const sim_stream *stream, record newest) {
    long reached = sim_position_in(&stream->clock, track->stream);
    for (size_t index = track->count; index-- && !newest.operation->reported;) {
        const record *older = &track->records[index];
        if (older->operation->position <= reached) return;
        if (older->hull.start < newest.hull.end && newest.hull.start < older->hull.end)
            meet(older->operation, newest.operation);
    }
}

static void add_record(sim_track *track, record added) {
    if (track->count == TRACK_LIMIT) forget_oldest(track, TRACK_LIMIT / 4);
    if (track->count == track->capacity)
        track->records =
            realloc(track->records, (track->capacity = track->capacity ? track->capacity * 2 : 4) * sizeof added);
    track->records[track->count++] = added;
    added.operation->references++;
}

static void note(const sim_stream *stream, sim_operation *operation, const sim_access *access) {
    sim_block *block = sim_block_at(access->address);
    record newest = {operation, sim_hull(access)};
    bool only_reads = access->use == SIM_READS;
    sim_track *own = NULL;
    forget_awaited(block);
    for (sim_track *track = block->history; track; track = track->next) {
        if (track->stream == stream->id && track->only_reads == only_reads) own = track;
        if (track->stream != stream->id && !(only_reads && track->only_reads)) meet_unordered(track, stream, newest);
    }
    if (!own) {
        own = malloc(sizeof *own);
        *own = (sim_track){.next = block->history, .stream = stream->id, .only_reads = only_reads};
        block->history = own;
    }
    add_record(own, newest);
}

sim_operation *sim_note_accesses(sim_stream *stream, const char *call, const sim_access *accesses, size_t count) {
    static long serial;
    if (!count) return NULL;
    sim_operation *operation = malloc(sizeof *operation);
    *operation = (sim_operation){.references = 1, .serial = ++serial, .call = call, .position = stream->enqueued};
    memcpy(operation->stream_name, stream->name, SIM_NAME_BYTES);
    operation->accesses = malloc(count * sizeof *accesses);
    for (size_t index = 0; index < count; index++) {
        if (!accesses[index].size || !sim_block_at(accesses[index].address)) continue;
        operation->accesses[operation->access_count++] = accesses[index];
        operation->open |= accesses[index].use == SIM_REACHES;
    }
    for (size_t index = 0; index < operation->access_count; index++)
        note(stream, operation, &operation->accesses[index]);
    if (operation->open) return operation;
    release(operation);
    return NULL;
}

/* Of two open rivals, the one that runs last judges the pair. */
void sim_close_operation(sim_operation *operation) {
    operation->open = false;
    for (size_t index = 0; index < operation->rivals.count; index++) {
        sim_operation *rival = operation->rivals.operations[index];
        if (!rival->open && rival->serial < operation->serial) judge(rival, operation);
        else if (!rival->open) judge(operation, rival);
        release(rival);
    }
    free(operation->rivals.operations);
    release(operation);
}

void sim_forget_history(sim_block *block) {
    while (block->history) remove_track(&block->history);
}

sim_clock sim_close_history(sim_block *block) {
    sim_clock users = {0};
    forget_awaited(block);
    while (block->history) {
        const sim_operation *last = block->history->records[block->history->count - 1].operation;
        if (!users.count)
            sim_violation(0, "the %s at %p is given up, and nothing has waited for %s on %s, which uses it",
                          sim_block_names[block->kind], block->address, last->call, last->stream_name);
        sim_advance(&users, (sim_tick){block->history->stream, last->position});
        remove_track(&block->history);
    }
    return users;
}

/* Each is a stream of its own, with one position and no queue. */
sim_stream *sim_begin_host_access(sim_access access) {
    sim_stream *host = sim_new_stream(NULL, SIM_NON_BLOCKING, "the host");
    host->enqueued = host->finished = 1;
    sim_note_accesses(host, sim_calling, &access, 1);
    return host;
}

void sim_end_host_access(sim_stream *host) {
    host->awaited = host->enqueued;
    sim_retire(host);
}
