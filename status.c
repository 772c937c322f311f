#include "status.h"

#include "election.h"
#include "failover.h"
#include "select.h"

#include <inttypes.h>
#include <stdlib.h>

enum severity { PROBLEM, RISK, SEVERITIES }; /* a problem rules out a failover */

static const char *const severity_names[SEVERITIES] = {"problem", "risk"};

struct findings {
    struct buf texts[SEVERITIES]; /* each ended by a zero byte */
    int64_t count[SEVERITIES];
};

struct health {
    const struct group *group;
    struct headcount voters;
    int64_t replicas, eligible, differing, quarantined;
    const struct node *successor; /* or NULL */
    struct findings findings;
    bool ready;
};

struct report {
    struct sentinel *sentinel;
    enum status_format format;
    struct buf *out;
    struct findings findings; /* those that concern every group */
    struct health *groups;
    bool ready;
};

/* The size of the printable UTF-8 character at `text`, or 0 if there is none. */
static size_t printable_size(const uint8_t *text)
{
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    static const uint32_t lowest[] = {0, 0, 0xa0, 0x800, 0x10000};
    const size_t size = 2 + (size_t)(text[0] >= 0xe0) + (size_t)(text[0] >= 0xf0);
    uint32_t code = text[0] & (0xffU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return text[0] >= 0xc0 && code >= lowest[size] && code <= 0x10ffff && !surrogate ? size : 0;
}

void status_escape(struct buf *out, enum status_format format, const char *text)
{
    const bool quoted = format != STATUS_TEXT;
    for (;; text++) {
        const char *start = text;
        for (size_t size; (size = printable_size((const uint8_t *)text)) > 0; text += size)
            if (quoted && (*text == '"' || *text == '\\'))
                break;
        buf_add(out, (struct str){start, (size_t)(text - start)});
        if (*text == '\0')
            return;
        if (*text == '"' || *text == '\\' || *text == '\n')
            buf_printf(out, "\\%c", *text == '\n' ? 'n' : *text);
        else if (format == STATUS_JSON)
            buf_printf(out, "\\u%04x", (uint8_t)*text);
        else
            buf_printf(out, "%s\\x%02x", quoted ? "\\" : "", (uint8_t)*text);
    }
}

const char *status_word(const struct group *g)
{
    if (g->odown_us != 0)
        return "odown";
    return g->master->down_us != 0 ? "sdown" : "ok";
}

/* Gathering the facts */

/* The text follows the address, unless that is NULL. */
PRINTF(4, 5)
static void note(struct findings *f, enum severity severity, const struct address *about,
                 const char *format, ...)
{
    struct buf *texts = &f->texts[severity];
    va_list args;
    if (about != NULL)
        buf_printf(texts, "%s ", address_text(about).text);
    va_start(args, format);
    buf_vprintf(texts, format, args);
    va_end(args);
    buf_add(texts, (struct str){"", 1});
    f->count[severity]++;
}

static enum verdict judge(const struct node *n)
{
    return select_judge(n, (struct criteria){0});
}

/* Compares offsets of the same age, from the master's last INFO, while that lists the replica. */
static int64_t lag_bytes(const struct node *n)
{
    const struct group *g = n->group;
    if (n->acked_offset >= 0 && n->down_us == 0)
        return most(g->master->info.offset - most(n->acked_offset, n->info.offset), 0);
    return most(g->history.offset - n->info.offset, 0);
}

static void examine_node(struct health *h, const struct node *n)
{
    struct findings *f = &h->findings;
    const struct address *a = &n->address;
    if (n != h->group->master) {
        h->replicas++;
        h->eligible += judge(n) == VERDICT_ELIGIBLE;
    }
    h->quarantined += n->quarantined;
    if (n->complaint != NULL)
        note(f, RISK, a, "%s: %s", n->refused_us != 0 ? "refuses our credentials" : "refused us",
             n->complaint);
    if (n->may_not_replicate)
        note(f, RISK, a, "does not let us change its role: grant +slaveof");
    if (n->may_not_pause)
        note(f, RISK, a,
             "does not let us pause writes, which planned failovers and fencing need: "
             "grant +client|pause +client|unpause +wait");
    if (n->rewrite_failed)
        note(f, RISK, a, "could not save its role with CONFIG REWRITE, so a restart undoes it");
    if (n->quarantined)
        note(f, RISK, a, "is quarantined: it holds data that is not this group's");
}

static void examine_member(struct health *h, const struct member *m)
{
    const struct group_settings *ours = &h->group->settings;
    struct findings *f = &h->findings;
    const struct address *a = &m->peer->address;
    h->differing += m->differs;
    if (m->peer->complaint != NULL && !m->peer->verified)
        note(f, RISK, a, "cannot be verified as a peer: %s", m->peer->complaint);
    if (m->differs && m->view.down_after_ms != ours->down_after_ms)
        note(f, RISK, a, "differs: its down-after-milliseconds is %" PRId64 ", ours is %" PRId64,
             m->view.down_after_ms, ours->down_after_ms);
    if (m->differs && m->view.quorum != ours->quorum)
        note(f, RISK, a, "differs: its quorum is %" PRId64 ", ours is %" PRId64, m->view.quorum,
             ours->quorum);
    if (m->view.asked_us != 0 && !m->view.watches)
        note(f, RISK, a, "does not monitor this master");
    if (m->view.disputes)
        note(f, RISK, a, "names another master for the same epoch");
}

static void examine_master(struct health *h)
{
    static const char *const unfit[] = {
        [FIT_LOADING] = "is still loading its data",
        [FIT_LESSER] = "came back with less data than a replica has",
        [FIT_REPLICA] = "should be the master, but says that it is a replica",
    };
    const struct group *g = h->group;
    if (g->master->down_us != 0)
        note(&h->findings, RISK, &g->master->address, "is the master, and is down");
    if (unfit[g->fitness] != NULL)
        note(&h->findings, RISK, &g->master->address, "%s", unfit[g->fitness]);
    if (g->fence.node != NULL)
        note(&h->findings, RISK, &g->fence.node->address,
             "is fenced: its writes are paused while we are cut off from the other sentinels");
}

static void examine_group(struct health *h, const struct group *g)
{
    const struct node *n;
    const struct member *m;
    struct findings *f = &h->findings;
    const struct headcount v = election_headcount(g);
    *h = (struct health){.group = g, .voters = v};
    h->successor = select_best(g, (struct criteria){0}).preferred;
    if (v.usable < v.needed)
        note(f, PROBLEM, NULL,
             "no %s: %" PRId64 " of %" PRId64 " sentinels can vote, and %" PRId64 " are needed",
             v.usable > v.total / 2 ? "quorum" : "majority", v.usable, v.total, v.needed);
    if (v.usable == v.needed)
        note(f, RISK, NULL, "no margin: losing one more sentinel rules out a failover");
    if (h->successor == NULL)
        note(f, PROBLEM, NULL, "no eligible replica");
    examine_master(h);
    EACH (n, g->nodes)
        if (!n->alias)
            examine_node(h, n);
    EACH (m, g->members)
        examine_member(h, m);
}

static struct report gather(struct sentinel *s, enum status_format format, struct buf *out)
{
    struct report r = {.sentinel = s, .format = format, .out = out};
    if (config_trouble(s) != NULL)
        note(&r.findings, PROBLEM, NULL, "the state file cannot be saved, so we cast no vote: %s",
             config_trouble(s));
    if (s->group_count == 0)
        note(&r.findings, PROBLEM, NULL, "no master is monitored");
    if (s->twin != NULL)
        note(&r.findings, RISK, NULL, "duplicate id: the sentinel at %s also calls itself %s",
             s->twin, s->id);
    if (s->tilt_us != 0)
        note(&r.findings, RISK, NULL, "tilt: we stalled, and are taking fresh samples");
    r.ready = r.findings.count[PROBLEM] == 0;
    r.groups = must_alloc((s->group_count + 1) * sizeof *r.groups);
    for (size_t i = 0; i < s->group_count; i++) {
        struct health *h = &r.groups[i];
        examine_group(h, s->groups[i]);
        h->ready = h->findings.count[PROBLEM] + r.findings.count[PROBLEM] == 0;
        r.ready &= h->ready;
    }
    return r;
}

static void discard(struct report *r)
{
    for (enum severity level = 0; level < SEVERITIES; level++) {
        buf_free(&r->findings.texts[level]);
        for (size_t i = 0; i < r->sentinel->group_count; i++)
            buf_free(&r->groups[i].findings.texts[level]);
    }
    free(r->groups);
}

static const char *member_state(const struct member *m)
{
    if (!m->confirmed)
        return "unverified";
    if (m->down_us != 0)
        return "down";
    return m->peer->verified ? "ok" : "disconnected";
}

/* Appends `before` as it is, then `text` escaped. */
static void put(const struct report *r, const char *before, const char *text)
{
    buf_put(r->out, before);
    status_escape(r->out, r->format, text);
}

/* Text */

static void text_findings(const struct report *r, const struct findings *f, const char *indent)
{
    for (enum severity level = 0; level < SEVERITIES; level++) {
        for (struct str rest = buf_str(&f->texts[level]); rest.size > 0;) {
            buf_printf(r->out, "\n%s%-10s", indent, severity_names[level]);
            put(r, "", str_cut(&rest, '\0').data);
        }
    }
}

static void text_group(const struct report *r, const struct health *h)
{
    const struct group *g = h->group;
    const struct node *n;
    const struct member *m;
    put(r, "\n\n", g->name);
    put(r, ": ", h->ready ? "can fail over" : "CANNOT fail over");
    put(r, "\n  master    ", address_text(&g->master->address).text);
    put(r, "  ", status_word(g));
    buf_put_int(r->out, ", epoch ", g->config_epoch);
    if (g->attempt.stage != STAGE_IDLE)
        put(r, ", failing over: ", failover_stage_name(g->attempt.stage));
    EACH (n, g->nodes) {
        if (n == g->master)
            continue;
        const enum verdict verdict = judge(n);
        put(r, "\n  replica   ", address_text(&n->address).text);
        buf_put_int(r->out, "  lag ", lag_bytes(n));
        put(r, " bytes, ", verdict == VERDICT_ELIGIBLE ? "eligible" : "not eligible: ");
        put(r, "", verdict == VERDICT_ELIGIBLE ? "" : select_reason(verdict));
        put(r, "", n == h->successor ? ", would be promoted" : "");
    }
    EACH (m, g->members) {
        put(r, "\n  peer      ", address_text(&m->peer->address).text);
        put(r, "  ", member_state(m));
        put(r, m->peer->stock ? ", stock, id " : ", id ", m->peer->id);
    }
    buf_put_int(r->out, "\n  voters    ", h->voters.usable);
    buf_put_int(r->out, " of ", h->voters.total);
    buf_put_int(r->out, " alive, ", h->voters.needed);
    buf_put_int(r->out, " needed, quorum ", g->settings.quorum);
    if (g->outcome.count == 0)
        put(r, "\n  failover  ", "none since this sentinel started");
    else
        buf_printf(r->out, "\n  failover  %" PRId64 " s ago, took %" PRId64 " ms, led by %s",
                   most(os_wall_ms(r->sentinel->os) - g->outcome.wall_ms, 0) / 1000,
                   (g->outcome.duration_us + 999) / 1000, g->outcome.led ? "us" : "a peer");
    text_findings(r, &h->findings, "  ");
}

static void write_text(const struct report *r)
{
    put(r, "sentinel ", r->sentinel->id);
    put(r, ", version ", SENTINEL_VERSION);
    text_findings(r, &r->findings, "");
    for (size_t i = 0; i < r->sentinel->group_count; i++)
        text_group(r, &r->groups[i]);
    buf_printf(r->out, "\n\nCould it fail over right now? %s\n", r->ready ? "Yes." : "No.");
}

/* JSON */

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

/* Starts an element of the array that is open. */
static void json_next(const struct report *r)
{
    put(r, r->out->data[r->out->size - 1] == '[' ? "" : ",", "");
}

static void json_findings(const struct report *r, const struct findings *f)
{
    for (enum severity level = 0; level < SEVERITIES; level++) {
        put(r, ",\"", severity_names[level]);
        put(r, "s\":[", "");
        for (struct str rest = buf_str(&f->texts[level]); rest.size > 0;) {
            json_next(r);
            put(r, "\"", str_cut(&rest, '\0').data);
            put(r, "\"", "");
        }
        put(r, "]", "");
    }
}

static void json_members(const struct report *r, const struct group *g)
{
    const struct node *n;
    const struct member *m;
    put(r, ",\"replicas\":[", "");
    EACH (n, g->nodes) {
        if (n == g->master)
            continue;
        const enum verdict verdict = judge(n);
        json_next(r);
        put(r, "{\"address\":\"", address_text(&n->address).text);
        buf_put_int(r->out, "\",\"lag_bytes\":", lag_bytes(n));
        put(r, ",\"eligible\":", truth(verdict == VERDICT_ELIGIBLE));
        put(r, ",\"reason\":\"", verdict == VERDICT_ELIGIBLE ? "" : select_reason(verdict));
        put(r, "\"}", "");
    }
    put(r, "],\"peers\":[", "");
    EACH (m, g->members) {
        json_next(r);
        put(r, "{\"address\":\"", address_text(&m->peer->address).text);
        put(r, "\",\"id\":\"", m->peer->id);
        put(r, "\",\"state\":\"", member_state(m));
        put(r, "\",\"stock\":", truth(m->peer->stock));
        put(r, ",\"differs\":", truth(m->differs));
        put(r, "}", "");
    }
    put(r, "]", "");
}

static void json_group(const struct report *r, const struct health *h)
{
    const struct group *g = h->group;
    json_next(r);
    put(r, "{\"name\":\"", g->name);
    put(r, "\",\"can_fail_over\":", truth(h->ready));
    put(r, ",\"address\":\"", address_text(&g->master->address).text);
    put(r, "\",\"state\":\"", status_word(g));
    buf_put_int(r->out, "\",\"epoch\":", g->config_epoch);
    put(r, ",\"failing_over\":", truth(g->attempt.stage != STAGE_IDLE));
    buf_put_int(r->out, ",\"quorum\":", g->settings.quorum);
    buf_put_int(r->out, ",\"voters\":{\"known\":", h->voters.total);
    buf_put_int(r->out, ",\"alive\":", h->voters.usable);
    buf_put_int(r->out, ",\"needed\":", h->voters.needed);
    put(r, "},\"would_promote\":", h->successor == NULL ? "null" : "");
    if (h->successor != NULL) {
        put(r, "\"", address_text(&h->successor->address).text);
        put(r, "\"", "");
    }
    json_members(r, g);
    buf_put_int(r->out, ",\"failovers\":", g->outcome.count);
    put(r, ",\"last_failover\":", g->outcome.count == 0 ? "null" : "");
    if (g->outcome.count > 0)
        buf_printf(r->out, "{\"unix_ms\":%" PRId64 ",\"duration_us\":%" PRId64 ",\"led\":%s}",
                   g->outcome.wall_ms, g->outcome.duration_us, truth(g->outcome.led));
    json_findings(r, &h->findings);
    put(r, "}", "");
}

static void write_json(const struct report *r)
{
    put(r, "{\"id\":\"", r->sentinel->id);
    put(r, "\",\"version\":\"", SENTINEL_VERSION);
    put(r, "\",\"can_fail_over\":", truth(r->ready));
    json_findings(r, &r->findings);
    put(r, ",\"masters\":[", "");
    for (size_t i = 0; i < r->sentinel->group_count; i++)
        json_group(r, &r->groups[i]);
    put(r, "]}\n", "");
}

/* Metrics */

/* A name that ends in _total is a counter's. One with _seconds has its value in microseconds. */
struct metric {
    const char *name, *help;
    int64_t value;
};

struct group_metrics {
    struct metric all[16];
};

static struct group_metrics measure(const struct health *h)
{
    const struct group *g = h->group;
    return (struct group_metrics){{
        {"master_can_fail_over", "Whether it could fail over now.", h->ready},
        {"master_sdown", "Whether we think it down.", g->master->down_us != 0},
        {"master_odown", "Whether a quorum thinks it down.", g->odown_us != 0},
        {"master_fenced", "Whether we hold its writes.", g->fence.node != NULL},
        {"master_config_epoch", "The epoch of its promotion.", g->config_epoch},
        {"master_risks", "Risks that sentinel status names.", h->findings.count[RISK]},
        {"voters_known", "Sentinels that count, with this one.", h->voters.total},
        {"voters_alive", "Sentinels that could vote now.", h->voters.usable},
        {"voters_needed", "Votes that a leader needs.", h->voters.needed},
        {"peers_differing", "Peers with another quorum or down-after.", h->differing},
        {"replicas_known", "Replicas, up or down.", h->replicas},
        {"replicas_eligible", "Replicas that could be promoted.", h->eligible},
        {"nodes_quarantined", "Servers that hold other data.", h->quarantined},
        {"failovers_total", "Changes of master.", g->outcome.count},
        {"failover_seconds_total", "Time that all changes took.", g->outcome.duration_sum_us},
        {"last_failover_seconds", "Time that the last change took.", g->outcome.duration_us},
    }};
}

static void metric_heading(struct buf *out, const struct metric *m)
{
    buf_printf(out, "# HELP sentinel_%s %s\n# TYPE sentinel_%s %s\n", m->name, m->help, m->name,
               strstr(m->name, "_total") != NULL ? "counter" : "gauge");
}

/* `master` is the label's value, or NULL. */
static void metric_sample(const struct report *r, const struct metric *m, const char *master)
{
    buf_put(r->out, "sentinel_");
    buf_put(r->out, m->name);
    if (master != NULL)
        put(r, "{master=\"", master);
    const bool time = m->value != 0 && strstr(m->name, "_seconds") != NULL;
    buf_put_int(r->out, master != NULL ? "\"} " : " ", time ? m->value / MS(1000) : m->value);
    if (time)
        buf_printf(r->out, ".%06" PRId64, m->value % MS(1000));
    buf_put(r->out, "\n");
}

static void write_metrics(const struct report *r)
{
    const struct sentinel *s = r->sentinel;
    const struct save_stats saves = config_save_stats(s);
    const struct metric process[] = {
        {"can_fail_over", "Whether every master could fail over now.", r->ready},
        {"masters", "Monitored masters.", (int64_t)s->group_count},
        {"tilt", "Whether we are taking fresh samples after a stall.", s->tilt_us != 0},
        {"duplicate_id", "Whether another sentinel uses our id.", s->twin != NULL},
        {"uptime_seconds", "Time since the start.", s->now_us - s->started_us},
        {"loop_delay_seconds", "How late the last step ran.", s->delay_us},
        {"loop_delay_max_seconds", "How late any step has run.", s->delay_max_us},
        {"save_failing", "Whether the state cannot be saved.", config_trouble(s) != NULL},
        {"saves_total", "Finished saves.", saves.count},
        {"save_errors_total", "Failed saves.", saves.errors},
        {"save_seconds_total", "Time that all saves took.", saves.sum_us},
        {"last_save_seconds", "Time that the last save took.", saves.last_us},
        {"save_max_seconds", "Time that the slowest save took.", saves.max_us},
    };
    for (size_t m = 0; m < COUNT(process); m++) {
        metric_heading(r->out, &process[m]);
        metric_sample(r, &process[m], NULL);
    }
    for (size_t m = 0; m < COUNT(((struct group_metrics *)NULL)->all); m++) {
        for (size_t i = 0; i < s->group_count; i++) {
            const struct metric metric = measure(&r->groups[i]).all[m];
            if (i == 0)
                metric_heading(r->out, &metric);
            metric_sample(r, &metric, s->groups[i]->name);
        }
    }
}

bool status_report(struct sentinel *s, enum status_format format, struct buf *out)
{
    static void (*const writers[])(const struct report *) = {write_text, write_json, write_metrics};
    struct report r = gather(s, format, out);
    writers[format](&r);
    discard(&r);
    return r.ready;
}

void status_serve(struct sentinel *s, struct str request_line, struct buf *out)
{
    const struct str method = str_cut(&request_line, ' ');
    struct str target = str_cut(&request_line, ' ');
    const struct str path = str_cut(&target, '?');
    const char *code = "200 OK";
    struct buf body = {0};
    if (!str_equal(method, "GET") && !str_equal(method, "HEAD")) {
        code = "405 Method Not Allowed\r\nAllow: GET, HEAD";
    } else if (str_equal(path, "/metrics")) {
        status_report(s, STATUS_METRICS, &body);
    } else if (str_equal(path, "/healthz")) {
        struct report r = gather(s, STATUS_TEXT, &body);
        code = r.ready ? code : "503 Service Unavailable";
        buf_put(&body, r.ready ? "ok\n" : "cannot fail over: see sentinel status\n");
        discard(&r);
    } else {
        code = "404 Not Found";
        buf_put(&body, "Try /metrics or /healthz.\n");
    }
    buf_printf(out,
               "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
               "Content-Length: %zu\r\nConnection: close\r\n\r\n",
               code, body.size);
    if (!str_equal(method, "HEAD"))
        buf_add(out, buf_str(&body));
    buf_free(&body);
}
