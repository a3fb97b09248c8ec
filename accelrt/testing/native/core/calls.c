/* Count vendor calls, fail them, slow them and hold them. */
#include <stdio.h>
#include <unistd.h>

#include "core.h"

enum { RULE_LIMIT = 32, NAME_BYTES = 64 };

typedef struct {
    char name[NAME_BYTES]; /* empty for any call */
    long skip, times, microseconds;
    int code;
    bool fails, holds;
} rule;

sim_settings sim;

static sim_site *sites;
static rule rules[RULE_LIMIT];
static int rule_count;
static long waiting;
static sim_log failed;
static __thread bool in_callback;
__thread const char *sim_calling;

void sim_call_back(CUhostFn function, void *data) {
    bool before = in_callback;
    in_callback = true;
    function(data);
    in_callback = before;
}

static void pause_for(long microseconds) {
    sim_unlock();
    usleep(microseconds);
    sim_lock();
}

sim_call sim_begin(sim_site *site, int usual_failure, const void *caller) {
    sim_call call = {sim_calling, 0};
    bool holds_gil = sim_holds_gil();
    bool guest = sim_guest || (holds_gil && sim_is_guest_code(caller));
    sim_lock();
    sim_calling = site->name;
    if (holds_gil && !guest) sim_violation(0, "called with the GIL held");
    if (in_callback && !strncmp(site->name, "cu", 2))
        sim_violation(0, "called from a stream's host function or a user object's destructor");
    sim_start_reason();
    if (guest) return call;
    if (!site->listed) site->listed = true, site->next = sites, sites = site;
    site->count++;
    for (int index = 0; index < rule_count; index++) {
        rule *next = &rules[index];
        if (next->name[0] && strcmp(next->name, site->name)) continue;
        if (next->microseconds) pause_for(next->microseconds);
        waiting++;
        while (next->holds) pause_for(200);
        waiting--;
        if (!next->fails || !usual_failure || !next->times || next->skip-- > 0) continue;
        next->times--;
        call.injected = next->code ? next->code : usual_failure;
        sim_add_line(&failed, site->name);
        sim_forget_reasons();
    }
    return call;
}

void sim_end(sim_call *call) {
    sim_calling = call->outer;
    sim_unlock();
}

/* The rest is for accelrt.testing, which holds the lock around it. */

int sim_add_rule(const char *name, bool fails, int code, long skip, long times, long microseconds, bool holds) {
    if (rule_count == RULE_LIMIT) return -1;
    rules[rule_count] = (rule){"", skip, times, microseconds, code, fails, holds};
    snprintf(rules[rule_count].name, NAME_BYTES, "%s", name);
    return rule_count++;
}

void sim_lift_rule(int index) { memset(&rules[index], 0, sizeof(rule)); }

void sim_clear_rules(void) {
    memset(rules, 0, sizeof rules);
    rule_count = 0;
    sim_clear_log(&failed);
}

void sim_clear_counts(void) {
    for (sim_site *site = sites; site; site = site->next) site->count = 0;
}

void sim_each_count(void (*report)(const char *name, long count)) {
    for (sim_site *site = sites; site; site = site->next)
        if (site->count) report(site->name, site->count);
}

long sim_waiting(void) { return waiting; }
const char *sim_failed(void) { return failed.text; }
