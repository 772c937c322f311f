#include "event.h"

#include "client.h"

#include <stdlib.h>

enum { SCRIPTS_RUNNING_MAX = 16, SCRIPTS_WAITING_MAX = 256, SCRIPT_RUNS_MAX = 10 };

void event_log(struct sentinel *s, enum log_level level, const char *format, ...)
{
    if ((int)level < s->settings.log_level)
        return;
    struct buf text = {0}, line = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    for (size_t i = 0, start = 0; i <= text.size; i++) {
        const unsigned char c = (unsigned char)text.data[i];
        if (c >= ' ' && c != 127)
            continue;
        buf_add(&line, (struct str){text.data + start, i - start});
        if (i < text.size)
            buf_printf(&line, "\\x%02x", c);
        start = i + 1;
    }
    os_log(s->os, level, buf_str(&line));
    buf_free(&text);
    buf_free(&line);
}

static void script_remove(struct scripts *scripts, struct script *script)
{
    UNLINK(struct script, scripts->queue, script);
    scripts->count--;
    for (char **word = script->argv; *word != NULL; word++)
        free(*word);
    free(script);
}

/* When too many wait, the oldest of them makes room. */
static void script_queue(struct sentinel *s, const char *const argv[])
{
    struct scripts *scripts = s->scripts;
    struct script *script = scripts->queue, **last = &scripts->queue;
    if (scripts->count - scripts->running >= SCRIPTS_WAITING_MAX) {
        while (script->pid != 0)
            script = script->next;
        event_log(s, LOG_LEVEL_WARNING, "too many scripts are waiting: dropped %s %s",
                  script->argv[0], script->argv[1]);
        script_remove(scripts, script);
    }
    while (*last != NULL)
        last = &(*last)->next;
    script = *last = must_alloc(sizeof(*script));
    script->sentinel = s;
    for (size_t i = 0; argv[i] != NULL; i++)
        script->argv[i] = must_copy(str_of(argv[i]));
    scripts->count++;
    scripts->wake_us = 0;
}

static void script_ended(struct script *script, int signal_number, int status)
{
    struct sentinel *s = script->sentinel;
    script->pid = 0;
    script->killed = false;
    if ((signal_number != 0 || status == 1) && script->runs < SCRIPT_RUNS_MAX) {
        const int64_t delay_ms = least(s->tuning.script_retry_ms, INT32_MAX) << (script->runs - 1);
        script->start_us = s->now_us + MS(delay_ms);
        return;
    }
    if (signal_number != 0 || status != 0)
        event_emit(s, NULL, LOG_LEVEL_WARNING, "-script-error", "%s %d %d", script->argv[0],
                   signal_number, status);
    script_remove(s->scripts, script);
}

static void on_exit_status(void *owner, int status, const char *text)
{
    struct script *script = owner;
    struct sentinel *s = script->sentinel;
    (void)text;
    sentinel_tick(s);
    s->scripts->running--;
    s->scripts->wake_us = 0;
    script_ended(script, status < 0 ? -status : 0, status > 0 ? status : 0);
}

static void script_start(struct sentinel *s, struct script *script)
{
    script->runs++;
    script->start_us = s->now_us;
    script->pid = os_spawn(s->os, script->argv, on_exit_status, script);
    if (script->pid > 0) {
        s->scripts->running++;
        return;
    }
    event_log(s, LOG_LEVEL_WARNING, "cannot run %s: %s", script->argv[0],
              strerror((int)-script->pid));
    script_ended(script, 0, 2); /* the status that stock reports for this */
}

void event_step(struct sentinel *s)
{
    struct scripts *scripts = s->scripts;
    struct script *script, *next = NULL;
    if (scripts->queue == NULL || !due(s, scripts->wake_us))
        return;
    scripts->wake_us = NEVER;
    EACH (script, scripts->queue) {
        const int64_t when_us =
            script->start_us + (script->pid != 0 ? MS(s->tuning.script_runtime_ms) : 0);
        if (script->killed)
            continue;
        if (when_us > s->now_us) {
            scripts->wake_us = least(scripts->wake_us, when_us);
        } else if (script->pid != 0) {
            event_emit(s, NULL, LOG_LEVEL_WARNING, "-script-timeout", "%s %lld", script->argv[0],
                       (long long)script->pid);
            os_kill(s->os, script->pid);
            script->killed = true;
        } else if (next == NULL && scripts->running < SCRIPTS_RUNNING_MAX) {
            next = script;
        }
    }
    /* Starting a process holds up the loop, so a turn starts only one. */
    if (next != NULL) {
        net_flush(s->net);
        script_start(s, next);
        scripts->wake_us = s->now_us;
    }
    s->due_us = least(s->due_us, scripts->wake_us);
}

void event_init(struct sentinel *s)
{
    s->scripts = must_alloc(sizeof(*s->scripts));
}

void event_free(struct sentinel *s)
{
    while (s->scripts->queue != NULL)
        script_remove(s->scripts, s->scripts->queue);
    free(s->scripts);
}

void event_emit(struct sentinel *s, const struct group *g, enum log_level level, const char *name,
                const char *format, ...)
{
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    event_log(s, level, "%s %s", name, text.data);
    client_publish(s, name, buf_str(&text));
    if (level == LOG_LEVEL_WARNING && g != NULL && g->settings.notification_script != NULL)
        script_queue(s, WORDS(g->settings.notification_script, name, text.data));
    buf_free(&text);
}

/* `instance` describes a member of the group, and is empty for the master itself. */
static void event_instance(const struct group *g, struct buf *instance, enum log_level level,
                           const char *name, const char *detail)
{
    const struct address *master = &g->master->address;
    event_emit(g->sentinel, g, level, name, "%s %s %s %u%s%s",
               instance->size > 0 ? instance->data : "master", g->name, address_host(master),
               master->port, detail != NULL ? " " : "", str_of(detail).data);
    buf_free(instance);
}

void event_node(const struct node *n, enum log_level level, const char *name, const char *detail)
{
    const struct address *a = &n->address;
    struct buf instance = {0};
    if (n != n->group->master)
        buf_printf(&instance, "slave %s %s %u @", address_text(a).text, address_host(a), a->port);
    event_instance(n->group, &instance, level, name, detail);
}

void event_member(const struct member *m, enum log_level level, const char *name,
                  const char *detail)
{
    const struct peer *p = m->peer;
    struct buf instance = {0};
    buf_printf(&instance, "sentinel %s %s %u @", p->id, address_host(&p->address), p->address.port);
    event_instance(m->group, &instance, level, name, detail);
}

void event_reconfigure_clients(const struct group *g, const struct node *old, bool led)
{
    if (g->settings.client_reconfig_script == NULL)
        return;
    script_queue(g->sentinel,
                 WORDS(g->settings.client_reconfig_script, g->name, led ? "leader" : "observer",
                       "start", address_host(&old->address), decimal(old->address.port).text,
                       address_host(&g->master->address), decimal(g->master->address.port).text));
}
