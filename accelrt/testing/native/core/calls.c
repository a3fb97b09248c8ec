/* Count vendor calls, fail them, slow them and hold them. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "sim.h"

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
static char violations[4096], failed[4096];
static __thread const char *calling;

static void add_line(char log[4096], const char *name, const char *text) {
    size_t used = strlen(log);
    snprintf(log + used, 4096 - used, "%s%s%s\n", name, *text ? ": " : "", text);
}

int sim_violation(int code, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    add_line(violations, calling ? calling : "a test", text);
    return code;
}

static void pause_for(long microseconds) {
    sim_unlock();
    usleep(microseconds);
    sim_lock();
}

int sim_begin(sim_site *site, int usual_failure, const void *caller) {
    int injected = 0;
    bool holds_gil = sim_holds_gil();
    bool guest = sim_guest || (holds_gil && sim_is_guest_code(caller));
    sim_lock();
    calling = site->name;
    if (guest) return 0;
    if (!site->listed) site->listed = true, site->next = sites, sites = site;
    site->count++;
    if (holds_gil) sim_violation(0, "called with the GIL held");
    for (int index = 0; index < rule_count; index++) {
        rule *next = &rules[index];
        if (next->name[0] && strcmp(next->name, site->name)) continue;
        if (next->microseconds) pause_for(next->microseconds);
        waiting++;
        while (next->holds) pause_for(200);
        waiting--;
        if (!next->fails || !usual_failure || !next->times || next->skip-- > 0) continue;
        next->times--;
        injected = next->code ? next->code : usual_failure;
        add_line(failed, site->name, "");
    }
    return injected;
}

void sim_end(int *injected) { sim_unlock(); }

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
    failed[0] = 0;
}

void sim_clear_counts(void) {
    for (sim_site *site = sites; site; site = site->next) site->count = 0;
}

void sim_each_count(void (*report)(const char *name, long count)) {
    for (sim_site *site = sites; site; site = site->next)
        if (site->count) report(site->name, site->count);
}

long sim_waiting(void) { return waiting; }
const char *sim_failed(void) { return failed; }
const char *sim_violations(void) { return violations; }
void sim_clear_violations(void) { violations[0] = 0; }
