/* The log of violations, and the reason that goes into a failure's message. */
#include <stdarg.h>
#include <stdio.h>

#include "core.h"

enum { VIOLATION_LIMIT = 100, LINE_BYTES = SIM_TEXT_BYTES + 64 };

static sim_log violations;
_Static_assert((VIOLATION_LIMIT + 1) * LINE_BYTES < sizeof violations.text, "the count of the rest must fit too");
static long listed, left_out, era;
static __thread struct {
    const char *call;
    int code;
    long era;
    bool fresh;
    char text[SIM_TEXT_BYTES];
} reason;

bool sim_add_line(sim_log *log, const char *line) {
    if (log->used + strlen(line) + 2 > sizeof log->text) return false;
    log->used += sprintf(log->text + log->used, "%s\n", line);
    return true;
}

void sim_clear_log(sim_log *log) { log->text[0] = 0, log->used = 0; }

static void set_reason(int code, const char *format, va_list arguments) {
    vsnprintf(reason.text, sizeof reason.text, format, arguments);
    reason.call = sim_calling, reason.code = code, reason.era = era, reason.fresh = true;
}

int sim_fail(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_reason(code, format, arguments);
    va_end(arguments);
    return code;
}

static bool is_listed(const char *line) {
    size_t length = strlen(line);
    for (const char *next = violations.text; *next; next = strchr(next, '\n') + 1)
        if (!strncmp(next, line, length) && next[length] == '\n') return true;
    return false;
}

int sim_violation(int code, const char *format, ...) {
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    set_reason(code, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "%s: %s", sim_calling ? sim_calling : "a test", reason.text);
    if (is_listed(line)) return code;
    if (listed < VIOLATION_LIMIT) listed += sim_add_line(&violations, line);
    else left_out++;
    return code;
}

int sim_failure(int code) {
    reason.call = sim_calling, reason.code = reason.fresh ? code : 0;
    return code;
}

void sim_start_reason(void) { reason.fresh = false; }
const char *sim_given_reason(void) { return reason.fresh ? reason.text : ""; }
void sim_forget_reasons(void) { era++; }

/* The rest is for accelrt.testing, which holds the lock around it. */

void sim_give_reason(int code, const char *text) { sim_fail(code, "%s", text); }

/* It takes the lock itself, since an interrupt in Python could leave that held. */
const char *sim_failed_call(int code) {
    sim_lock();
    const char *call = code && reason.code == code && reason.era == era ? reason.call : NULL;
    sim_unlock();
    return call;
}

const char *sim_take_reason(void) {
    reason.code = 0;
    return reason.text;
}

const char *sim_violations(void) {

    if (left_out) sprintf(violations.text + violations.used, "and %ld more\n", left_out);
    return violations.text;
}

void sim_clear_violations(void) {
    sim_clear_log(&violations);
    listed = left_out = 0;
    sim_forget_reasons();
}
