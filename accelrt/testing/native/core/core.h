/* What only the files of this folder share. */
#pragma once
#include "sim.h"

/* calls.c */
extern __thread const char *sim_calling; /* the vendor function, or the one that enqueued the running work */

/* reports.c */
typedef struct {
    char text[1 << 16];
    size_t used;
} sim_log;

bool sim_add_line(sim_log *log, const char *line); /* whole, or not at all */
void sim_clear_log(sim_log *log);
void sim_start_reason(void);
const char *sim_given_reason(void); /* since sim_start_reason */
void sim_forget_reasons(void);

/* memory.c */
extern const char *const sim_block_names[];
size_t sim_bytes_from(const void *address);
const sim_block *sim_block_from(const void *address); /* the one there, or else the next */

/* paging.c */
bool sim_open_piece(const void *address); /* false unless it is live device memory */
const void *sim_shut_pieces(void);        /* an address outside any allocation that was written, or NULL */

/* accesses.c */
typedef struct {
    const char *start, *end;
} sim_range;

sim_range sim_hull(const sim_access *access);
bool sim_conflict(const sim_access *one, const sim_access *other, sim_range *shared);

/* clocks.c */
long sim_position_in(const sim_clock *clock, const void *stream);
void sim_advance(sim_clock *clock, sim_tick tick);
bool sim_is_awaited(sim_tick tick);

/* streams.c */
extern sim_stream *sim_streams; /* oldest first */
sim_stream *sim_find_stream(const void *id);
void sim_free_idle_streams(void);

/* queues.c */
void sim_run(const sim_clock *clock);
bool sim_work_is_running(void);

/* waits.c */
void sim_await(const sim_clock *clock);

/* races.c: an operation is what one call does to memory */
typedef struct {
    struct sim_operation **operations;
    size_t count;
} sim_rivals;

typedef struct sim_operation {
    long references, serial;
    long last_met; /* the serial of the newest operation that was compared with it */
    const char *call;
    char stream_name[SIM_NAME_BYTES];
    long position;
    sim_access *accesses;
    size_t access_count;
    bool reported;
    bool open;         /* its accesses are known only once it has run */
    sim_rivals rivals; /* unordered work within its reach, to be judged then */
    struct sim_watch *watches;
} sim_operation;

/* Of the work that the stream has just taken. Returns it if it is open. */
sim_operation *sim_note_accesses(sim_stream *stream, const char *call, const sim_access *accesses, size_t count);
void sim_close_operation(sim_operation *operation);
void sim_forget_history(sim_block *block);
sim_clock sim_close_history(sim_block *block); /* the work that still uses it, which is a violation */

/* footprints.c */
CUresult sim_run_traced(sim_operation *operation, sim_action action, const void *payload);
