#include "command.h"

#include "acl.h"
#include "election.h"
#include "event.h"
#include "failover.h"
#include "peer.h"
#include "status.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

/* The release of Redis whose commands we offer. Clients choose their dialect by it. */
#define STOCK_VERSION "7.2.0"

enum { COMMAND_NAME_BYTES_MAX = 48, NAME_BYTES_MAX = 256 };

/* A request being answered. `args` follow the command's name, and its subcommand's. */
struct call {
    struct sentinel *s;
    struct client *client;
    const struct command *command;
    struct group *group; /* with TRAIT_GROUP */
    const struct str *args;
    size_t count;
    struct buf *out;
};

static const char syntax_error[] = "ERR syntax error";
static const char unsaved[] = "-ERR Failed to save config file. Check server logs.\r\n";

PRINTF(2, 3) static void fail(const struct call *c, const char *format, ...)
{
    struct buf text = {0};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    resp_add_line(c->out, '-', buf_str(&text));
    buf_free(&text);
}

static void say_status(const struct call *c, const char *text)
{
    resp_add_line(c->out, '+', str_of(text));
}

static void say_text(const struct call *c, const char *text)
{
    resp_add_string(c->out, str_of(text));
}

static void say_integer(const struct call *c, int64_t number)
{
    resp_add_header(c->out, ':', number);
}

static void say_null(const struct call *c, char type)
{
    resp_add_null(c->out, c->client->resp3, type);
}

static void say_aggregate(const struct call *c, char type, size_t count)
{
    resp_add_aggregate(c->out, c->client->resp3, type, count);
}

/* Gives text that is meant for people, and frees it. */
static void say_report(const struct call *c, struct buf *text)
{
    resp_add_verbatim(c->out, c->client->resp3, buf_str(text));
    buf_free(text);
}

/* Gives a status, or an error, that was built in `line`, and frees it. */
static void say_line(const struct call *c, char type, struct buf *line)
{
    resp_add_line(c->out, type, buf_str(line));
    buf_free(line);
}

/* Answers +OK once the present state is on disk. */
static void say_saved(const struct call *c)
{
    const size_t start = c->out->size;
    say_status(c, "OK");
    client_hold(c->client, start, config_save(c->s, HASTE_AWAITED), unsaved);
}

/* An aggregate whose length is known only at its end, when the header is put in front. */
struct series {
    const struct call *call;
    size_t start, count;
};

static struct series series_open(const struct call *c)
{
    return (struct series){c, c->out->size, 0};
}

static void series_close(const struct series *r, char type)
{
    struct buf *out = r->call->out;
    const size_t body_size = out->size - r->start;
    char header[24];
    say_aggregate(r->call, type, r->count);
    const size_t header_size = out->size - r->start - body_size;
    memcpy(header, out->data + r->start + body_size, header_size);
    memmove(out->data + r->start + header_size, out->data + r->start, body_size);
    memcpy(out->data + r->start, header, header_size);
}

static void item(struct series *r, const char *text)
{
    say_text(r->call, text);
    r->count++;
}

static void field(struct series *r, const char *name, const char *value)
{
    item(r, name);
    say_text(r->call, value);
}

static void field_number(struct series *r, const char *name, int64_t value)
{
    item(r, name);
    resp_add_decimal(r->call->out, value);
}

/* Milliseconds since a time, or 0 for never. */
static void field_age(struct series *r, const char *name, int64_t since_us)
{
    field_number(r, name, since_us != 0 ? most(r->call->s->now_us - since_us, 0) / 1000 : 0);
}

static int64_t either(int64_t time_us, int64_t otherwise_us)
{
    return time_us != 0 ? time_us : otherwise_us;
}

/* Records of masters, replicas and sentinels */

/* What the three kinds of record have in common. */
struct instance {
    const char *kind, *name, *run_id;
    const struct group *group;
    const struct address *address;
    const struct link *link;
    int64_t users, down_us, odown_us;
    enum stage stage;
    const char *flag; /* one more, or "" */
};

static void add_instance(struct series *r, const struct instance *i)
{
    const struct link *l = i->link;
    const int64_t born_us = either(l->lost_us, l->dialled_us);
    const char *const flags[] = {i->down_us != 0 ? "s_down," : "",
                                 i->odown_us != 0 ? "o_down," : "",
                                 i->kind,
                                 link_disconnected(l) ? ",disconnected" : "",
                                 i->stage != STAGE_IDLE ? ",failover_in_progress" : "",
                                 i->flag};
    char joined[96], *end = joined;
    for (size_t f = 0; f < COUNT(flags); f++)
        end = stpcpy(end, flags[f]);
    field(r, "name", i->name);
    field(r, "ip", address_host(i->address));
    field_number(r, "port", i->address->port);
    field(r, "runid", i->run_id);
    field(r, "flags", joined);
    field_number(r, "link-pending-commands", (int64_t)l->pending);
    field_number(r, "link-refcount", i->users);
    if (i->stage != STAGE_IDLE)
        field(r, "failover-state", failover_stage_name(i->stage));
    field_age(r, "last-ping-sent", l->silent_us);
    field_age(r, "last-ok-ping-reply", either(l->valid_us, born_us));
    field_age(r, "last-ping-reply", either(l->replied_us, born_us));
    if (i->down_us != 0)
        field_age(r, "s-down-time", i->down_us);
    if (i->odown_us != 0)
        field_age(r, "o-down-time", i->odown_us);
    field_number(r, "down-after-milliseconds", i->group->settings.down_after_ms);
}

static void add_node(struct series *r, const struct node *n, const char *name)
{
    static const char *const repointing[] = {"", ",reconf_sent", ",reconf_inprog", ",reconf_done"};
    const struct group *g = n->group;
    const bool master = n == g->master;
    const bool acts_master = n->info.role == ROLE_UNKNOWN ? master : n->info.role == ROLE_MASTER;
    /* Peers take a master's run id for our word that we have accepted that process. */
    const char *run_id = master && n->info.role != ROLE_UNKNOWN ? n->run_id : n->info.run_id;
    add_instance(r, &(struct instance){
                        .kind = master ? "master" : "slave",
                        .name = name,
                        .run_id = run_id,
                        .group = g,
                        .address = &n->address,
                        .link = &n->commands,
                        .users = 1,
                        .down_us = n->down_us,
                        .odown_us = master ? g->odown_us : 0,
                        .stage = master ? g->attempt.stage : STAGE_IDLE,
                        .flag = !master && g->repointing_us != 0 ? repointing[n->repoint] : "",
                    });
    field_age(r, "info-refresh", n->info_us);
    field(r, "role-reported", acts_master ? "master" : "slave");
    field_age(r, "role-reported-time", either(n->role_us, n->commands.lost_us));
}

static int64_t replica_count(const struct group *g)
{
    const struct node *n;
    int64_t count = 0;
    EACH (n, g->nodes)
        count += node_listed(n);
    return count;
}

static int64_t member_count(const struct group *g)
{
    const struct member *m;
    int64_t count = 0;
    EACH (m, g->members)
        count += member_listed(m);
    return count;
}

static void say_master(const struct call *c, const struct group *g)
{
    struct series r = series_open(c);
    add_node(&r, g->master, g->name);
    field_number(&r, "config-epoch", g->config_epoch);
    field_number(&r, "num-slaves", replica_count(g));
    field_number(&r, "num-other-sentinels", member_count(g));
    field_number(&r, "quorum", g->settings.quorum);
    field_number(&r, "failover-timeout", g->settings.failover_timeout_ms);
    field_number(&r, "parallel-syncs", g->settings.parallel_syncs);
    if (g->settings.notification_script != NULL)
        field(&r, "notification-script", g->settings.notification_script);
    if (g->settings.client_reconfig_script != NULL)
        field(&r, "client-reconfig-script", g->settings.client_reconfig_script);
    series_close(&r, '%');
}

static void say_replica(const struct call *c, const struct node *n)
{
    const struct info *info = &n->info;
    const bool replica = info->role == ROLE_REPLICA;
    struct series r = series_open(c);
    add_node(&r, n, address_text(&n->address).text);
    field_number(&r, "master-link-down-time",
                 replica && !info->link_up ? info->link_down_s * 1000 : 0);
    field(&r, "master-link-status", replica && info->link_up ? "ok" : "err");
    field(&r, "master-host", replica && info->master_host[0] != '\0' ? info->master_host : "?");
    field_number(&r, "master-port", replica ? info->master_port : 0);
    field_number(&r, "slave-priority", replica ? info->priority : 100);
    field_number(&r, "slave-repl-offset", replica ? info->offset : 0);
    field_number(&r, "replica-announced", 1);
    series_close(&r, '%');
}

static void say_member(const struct call *c, const struct member *m)
{
    const struct peer *p = m->peer;
    const bool agrees_down = m->says_down && m->group->master->down_us != 0;
    struct series r = series_open(c);
    add_instance(&r, &(struct instance){.kind = "sentinel",
                                        .name = p->id,
                                        .run_id = p->id,
                                        .group = m->group,
                                        .address = &p->address,
                                        .link = &p->link,
                                        .users = (int64_t)p->users,
                                        .down_us = m->down_us,
                                        .flag = agrees_down ? ",master_down" : ""});
    field_age(&r, "last-hello-message", either(m->hello_us, c->s->started_us));
    field(&r, "voted-leader", m->voted_for[0] != '\0' ? m->voted_for : "?");
    field_number(&r, "voted-leader-epoch", m->vote_epoch);
    series_close(&r, '%');
}

/* SENTINEL: questions */

static void run_address(const struct call *c)
{
    const struct group *g = group_find(c->s, c->args[0]);
    if (g == NULL) {
        say_null(c, '*');
        return;
    }
    resp_add_array(c->out, 2);
    say_text(c, address_host(&g->master->address));
    resp_add_decimal(c->out, g->master->address.port);
}

static void run_master(const struct call *c)
{
    say_master(c, c->group);
}

static void run_masters(const struct call *c)
{
    resp_add_array(c->out, c->s->group_count);
    for (size_t i = 0; i < c->s->group_count; i++)
        say_master(c, c->s->groups[i]);
}

static void run_replicas(const struct call *c)
{
    struct series r = series_open(c);
    const struct node *n;
    EACH (n, c->group->nodes) {
        if (node_listed(n) && !n->info.unannounced) {
            say_replica(c, n);
            r.count++;
        }
    }
    series_close(&r, '*');
}

static void run_sentinels(const struct call *c)
{
    const struct member *m;
    resp_add_array(c->out, (size_t)member_count(c->group));
    EACH (m, c->group->members)
        if (member_listed(m))
            say_member(c, m);
}

static void run_myid(const struct call *c)
{
    say_text(c, c->s->id);
}

static void run_ckquorum(const struct call *c)
{
    const struct headcount count = election_headcount(c->group);
    const bool quorum = count.usable >= c->group->settings.quorum;
    const bool majority = count.usable > count.total / 2;
    struct buf line = {0};
    buf_printf(&line, "%s %" PRId64 " usable Sentinels. ", quorum && majority ? "OK" : "NOQUORUM",
               count.usable);
    if (quorum && majority)
        buf_printf(&line, "Quorum and failover authorization can be reached");
    if (!quorum)
        buf_printf(&line,
                   "Not enough available Sentinels to reach the specified quorum for this "
                   "master%s",
                   majority ? "" : ". ");
    if (!majority)
        buf_printf(&line, "Not enough available Sentinels to reach the majority and authorize a "
                          "failover");
    say_line(c, quorum && majority ? '+' : '-', &line);
}

static void say_cached_info(const struct call *c, const struct node *n)
{
    resp_add_array(c->out, 2);
    say_integer(c, n->info_us != 0 ? (c->s->now_us - n->info_us) / 1000 : 0);
    if (n->info_text != NULL)
        say_text(c, n->info_text);
    else
        say_null(c, '$');
}

static bool has_argument(const struct call *c, const char *word, bool any_case)
{
    for (size_t i = 0; i < c->count; i++)
        if (any_case ? str_is(c->args[i], word) : str_equal(c->args[i], word))
            return true;
    return false;
}

static void run_info_cache(const struct call *c)
{
    struct series r = series_open(c);
    for (size_t i = 0; i < c->s->group_count; i++) {
        const struct group *g = c->s->groups[i];
        const struct node *n;
        if (!has_argument(c, g->name, false))
            continue;
        item(&r, g->name);
        resp_add_array(c->out, 1 + (size_t)replica_count(g));
        say_cached_info(c, g->master);
        EACH (n, g->nodes)
            if (node_listed(n))
                say_cached_info(c, n);
        r.count++;
    }
    series_close(&r, '*');
}

static void run_pending_scripts(const struct call *c)
{
    const struct script *script;
    resp_add_array(c->out, (size_t)c->s->scripts->count);
    EACH (script, c->s->scripts->queue) {
        const bool running = script->pid != 0;
        const int64_t age_ms = (c->s->now_us - script->start_us) / 1000;
        struct series r = series_open(c);
        item(&r, "argv");
        struct series argv = series_open(c);
        while (script->argv[argv.count] != NULL)
            item(&argv, script->argv[argv.count]);
        series_close(&argv, '*');
        field(&r, "flags", running ? "running" : "scheduled");
        field_number(&r, "pid", script->pid);
        field_number(&r, running ? "run-time" : "run-delay", most(running ? age_ms : -age_ms, 0));
        field_number(&r, "retry-num", script->runs);
        series_close(&r, '%');
    }
}

static void run_status(const struct call *c)
{
    struct buf report = {0};
    if (c->count > 1 || (c->count == 1 && !str_is(c->args[0], "json"))) {
        fail(c, syntax_error);
        return;
    }
    resp_add_array(c->out, 2);
    say_integer(c, status_report(c->s, c->count == 1 ? STATUS_JSON : STATUS_TEXT, &report));
    say_report(c, &report);
}

/* SENTINEL: peers and operators */

static void run_is_master_down(const struct call *c)
{
    int64_t port, epoch;
    if (!str_to_int(c->args[1], INT64_MIN, INT64_MAX, &port) ||
        !str_to_int(c->args[2], INT64_MIN, INT64_MAX, &epoch)) {
        fail(c, "ERR value is not an integer or out of range");
        return;
    }
    const struct ballot ballot = election_answer(c->s, c->args[0], port, epoch, c->args[3]);
    const size_t start = c->out->size;
    resp_add_array(c->out, 3);
    say_integer(c, ballot.down);
    say_text(c, ballot.leader);
    say_integer(c, ballot.epoch);
    client_hold(c->client, start, ballot.ticket,
                ballot.down ? "*3\r\n:1\r\n$1\r\n*\r\n:0\r\n" : "*3\r\n:0\r\n$1\r\n*\r\n:0\r\n");
}

static void run_publish(const struct call *c)
{
    if (!str_equal(c->args[0], HELLO_CHANNEL)) {
        fail(c, "ERR Only HELLO messages are accepted by Sentinel instances.");
        return;
    }
    peer_hello(c->s, c->args[1], c->client->gave_password ? HELLO_WITH_PASSWORD : HELLO_FROM_ANYONE,
               NULL);
    say_integer(c, 1);
}

static void run_failover(const struct call *c)
{
    struct node *target = NULL;
    const char *error = NULL;
    bool force = false;
    for (size_t i = 1; i < c->count && error == NULL; i++) {
        int64_t port = 0;
        if (str_is(c->args[i], "force")) {
            force = true;
        } else if (str_is(c->args[i], "to") && i + 2 < c->count) {
            if (!str_to_int(c->args[i + 2], 1, UINT16_MAX, &port))
                error = "ERR Invalid port";
            else if ((target = node_find(c->group, c->args[i + 1], port)) == NULL)
                error = "NOGOODSLAVE No known replica has that address";
            i += 2;
        } else if (!str_is(c->args[i], "coordinated")) {
            error = syntax_error;
        }
    }
    if (error == NULL)
        error = failover_request(c->group, target, force, c->client->id);
    if (error != NULL)
        fail(c, "%s", error);
    else
        client_wait(c->client);
}

/* Returns the text of an error, or NULL. */
static const char *check_monitor(const struct call *c, int64_t *port, int64_t *quorum)
{
    const struct str name = c->args[0], host = c->args[1];
    char ip[IP_SIZE];
    if (!str_to_int(c->args[3], INT64_MIN, INT32_MAX, quorum))
        return "ERR Invalid quorum";
    if (!str_to_int(c->args[2], INT64_MIN, INT64_MAX, port))
        return "ERR Invalid port";
    if (*quorum < 1)
        return "ERR Quorum must be 1 or greater.";
    if (!(c->s->settings.resolve_hostnames ? str_is_host(host) : str_to_ip(host, ip)))
        return "ERR Invalid IP address or hostname specified";
    if (*port < 1 || *port > UINT16_MAX)
        return "ERR Invalid port number.";
    if (name.size == 0 || name.size > NAME_BYTES_MAX || memchr(name.data, 0, name.size) != NULL)
        return "ERR A master's name must have 1 to 256 bytes, none of them zero.";
    return group_find(c->s, name) != NULL ? "ERR Duplicate master name." : NULL;
}

static void run_monitor(const struct call *c)
{
    int64_t port = 0, quorum = 0;
    const char *error = check_monitor(c, &port, &quorum);
    if (error != NULL) {
        fail(c, "%s", error);
        return;
    }
    struct group *g = group_add(c->s, c->args[0], c->args[1], (uint16_t)port);
    g->settings.quorum = quorum;
    group_announce(g);
    say_saved(c);
}

static void run_remove(const struct call *c)
{
    event_node(c->group->master, LOG_LEVEL_WARNING, "-monitor", NULL);
    group_remove(c->group);
    say_saved(c);
}

static void run_reset(const struct call *c)
{
    int64_t count = 0;
    for (size_t i = 0; i < c->s->group_count && c->args[0].size <= NAME_BYTES_MAX * 2; i++) {
        if (glob_match(c->args[0], str_of(c->s->groups[i]->name), false)) {
            group_reset(c->s->groups[i]);
            count++;
        }
    }
    say_integer(c, count);
}

static void run_forget(const struct call *c)
{
    if (peer_forget(c->group, c->args[1]))
        say_saved(c);
    else
        fail(c, "ERR No such sentinel with that id");
}

static void run_set(const struct call *c)
{
    struct buf error = {0};
    if (config_set(c->s, c->group, c->args + 1, c->count - 1, &error))
        say_saved(c);
    else
        say_line(c, '-', &error);
}

static void run_config(const struct call *c)
{
    if (str_is(c->args[0], "set") && c->count > 2) {
        run_set(c);
    } else if (str_is(c->args[0], "get") && c->count > 1) {
        struct series r = series_open(c);
        r.count = config_get(c->s, c->args + 1, c->count - 1, c->out);
        series_close(&r, '%');
    } else {
        fail(c, "ERR Only SENTINEL CONFIG GET <option> / SET <option> <value> are supported.");
    }
}

static void run_debug(const struct call *c)
{
    struct tuning t = c->s->tuning;
    const struct {
        const char *name;
        int64_t *ms;
    } periods[] = {
        {"INFO-PERIOD", &t.info_ms},
        {"PING-PERIOD", &t.ping_ms},
        {"ASK-PERIOD", &t.ask_ms},
        {"PUBLISH-PERIOD", &t.hello_ms},
        {"DEFAULT-DOWN-AFTER", &t.default_down_after_ms},
        {"DEFAULT-FAILOVER-TIMEOUT", &t.default_failover_timeout_ms},
        {"TILT-TRIGGER", &t.tilt_trigger_ms},
        {"TILT-PERIOD", &t.tilt_ms},
        {"SLAVE-RECONF-TIMEOUT", &t.repoint_timeout_ms},
        {"MIN-LINK-RECONNECT-PERIOD", &t.link_timeout_ms},
        {"ELECTION-TIMEOUT", &t.election_timeout_ms},
        {"SCRIPT-MAX-RUNTIME", &t.script_runtime_ms},
        {"SCRIPT-RETRY-DELAY", &t.script_retry_ms},
    };
    if (c->count == 0) {
        struct series r = series_open(c);
        for (size_t p = 0; p < COUNT(periods); p++)
            field_number(&r, periods[p].name, *periods[p].ms);
        series_close(&r, '%');
        return;
    }
    for (size_t i = 0; i < c->count; i += 2) {
        size_t p = 0;
        while (p < COUNT(periods) && !str_is(c->args[i], periods[p].name))
            p++;
        if (p == COUNT(periods) || i + 1 == c->count) {
            fail(c, "ERR Unknown option or number of arguments for SENTINEL DEBUG '%.*s'",
                 QUOTED(c->args[i]));
            return;
        }
        if (!str_to_int(c->args[i + 1], 1, INT32_MAX, periods[p].ms)) {
            fail(c, "ERR Invalid argument '%.*s' for SENTINEL DEBUG '%.*s'", QUOTED(c->args[i + 1]),
                 QUOTED(c->args[i]));
            return;
        }
    }
    c->s->tuning = t;
    sentinel_wake(c->s);
    say_status(c, "OK");
}

static void run_simulate_failure(const struct call *c)
{
    static const char election[] = "crash-after-election", promotion[] = "crash-after-promotion";
    c->s->crash_after_election = c->s->crash_after_promotion = false;
    for (size_t i = 0; i < c->count; i++) {
        if (str_is(c->args[i], "help")) {
            resp_add_array(c->out, 2);
            say_text(c, election);
            say_text(c, promotion);
            return;
        }
        if (!str_is(c->args[i], election) && !str_is(c->args[i], promotion)) {
            fail(c, "ERR Unknown failure simulation specified");
            return;
        }
    }
    c->s->crash_after_election = has_argument(c, election, true);
    c->s->crash_after_promotion = has_argument(c, promotion, true);
    say_status(c, "OK");
}

static void run_shutdown(const struct call *c)
{
    bool valid = !has_argument(c, "save", true) || !has_argument(c, "nosave", true);
    for (size_t i = 0; i < c->count; i++)
        valid &= str_is(c->args[i], "nosave") || str_is(c->args[i], "save") ||
                 str_is(c->args[i], "now") || str_is(c->args[i], "force");
    if (!valid) {
        const bool cancels = c->count == 1 && str_is(c->args[0], "abort");
        fail(c, "%s", cancels ? "ERR No shutdown in progress." : syntax_error);
        return;
    }
    event_log(c->s, LOG_LEVEL_WARNING, "Shutdown requested by a client");
    c->s->stopping = true;
    client_wait(c->client);
}

/* INFO and ROLE */

static void info_number(struct buf *out, const char *name, int64_t value)
{
    buf_put(out, name);
    buf_put_int(out, ":", value);
    buf_put(out, "\r\n");
}

static void info_server(struct sentinel *s, struct buf *out)
{
    const struct os_facts facts = os_facts(s->os);
    const int64_t uptime_s = (s->now_us - s->started_us) / MS(1000);
    buf_printf(out,
               "redis_version:" STOCK_VERSION "\r\nsentinel_version:" SENTINEL_VERSION "\r\n"
               "redis_mode:sentinel\r\nserver_mode:sentinel\r\nos:%s\r\narch_bits:%zu\r\n"
               "multiplexing_api:poll\r\nprocess_id:%" PRId64 "\r\nrun_id:%s\r\n",
               facts.system, 8 * sizeof(void *), facts.pid, s->id);
    info_number(out, "tcp_port", s->settings.port);
    info_number(out, "server_time_usec", os_wall_ms(s->os) * 1000);
    info_number(out, "uptime_in_seconds", uptime_s);
    info_number(out, "uptime_in_days", uptime_s / 86400);
    buf_put(out, "config_file:");
    status_escape(out, STATUS_TEXT, config_path(s));
    buf_put(out, "\r\n");
}

static void info_clients(struct sentinel *s, struct buf *out)
{
    info_number(out, "connected_clients", client_stats(s)->connected);
    info_number(out, "maxclients", s->settings.maxclients);
    info_number(out, "blocked_clients", client_stats(s)->waiting);
}

static void info_stats(struct sentinel *s, struct buf *out)
{
    const struct client_stats *stats = client_stats(s);
    info_number(out, "total_connections_received", stats->accepted - stats->rejected);
    info_number(out, "total_commands_processed", stats->commands);
    info_number(out, "rejected_connections", stats->rejected);
    info_number(out, "pubsub_channels", stats->topics[TOPIC_CHANNEL]);
    info_number(out, "pubsub_patterns", stats->topics[TOPIC_PATTERN]);
}

static void info_cpu(struct sentinel *s, struct buf *out)
{
    static const char *const names[] = {"sys", "user", "sys_children", "user_children"};
    const struct os_facts f = os_facts(s->os);
    const int64_t used_us[] = {f.system_us, f.user_us, f.children_system_us, f.children_user_us};
    for (size_t i = 0; i < COUNT(names); i++)
        buf_printf(out, "used_cpu_%s:%" PRId64 ".%06" PRId64 "\r\n", names[i],
                   used_us[i] / MS(1000), used_us[i] % MS(1000));
}

static void info_sentinel(struct sentinel *s, struct buf *out)
{
    info_number(out, "sentinel_masters", (int64_t)s->group_count);
    info_number(out, "sentinel_tilt", s->tilt_us != 0);
    info_number(out, "sentinel_tilt_since_seconds",
                s->tilt_us != 0 ? (s->now_us - s->tilt_us) / MS(1000) : -1);
    info_number(out, "sentinel_running_scripts", s->scripts->running);
    info_number(out, "sentinel_scripts_queue_length", s->scripts->count);
    info_number(out, "sentinel_simulate_failure_flags",
                s->crash_after_election + 2 * s->crash_after_promotion);
    for (size_t i = 0; i < s->group_count; i++) {
        const struct group *g = s->groups[i];
        buf_put_int(out, "master", (int64_t)i);
        buf_put(out, ":name=");
        status_escape(out, STATUS_TEXT, g->name);
        buf_put(out, ",status=");
        buf_put(out, status_word(g));
        buf_put(out, ",address=");
        buf_put(out, address_host(&g->master->address));
        buf_put_int(out, ":", g->master->address.port);
        buf_put_int(out, ",slaves=", replica_count(g));
        buf_put_int(out, ",sentinels=", member_count(g) + 1);
        buf_put(out, "\r\n");
    }
}

static void run_info(const struct call *c)
{
    static const struct {
        const char *name;
        void (*write)(struct sentinel *s, struct buf *out);
    } sections[] = {{"Server", info_server},
                    {"Clients", info_clients},
                    {"Stats", info_stats},
                    {"CPU", info_cpu},
                    {"Sentinel", info_sentinel}};
    const bool all = c->count == 0 || has_argument(c, "all", true) ||
                     has_argument(c, "default", true) || has_argument(c, "everything", true);
    struct buf text = {0};
    for (size_t i = 0; i < COUNT(sections); i++) {
        if (all || has_argument(c, sections[i].name, true)) {
            buf_printf(&text, "%s# %s\r\n", text.size > 0 ? "\r\n" : "", sections[i].name);
            sections[i].write(c->s, &text);
        }
    }
    resp_add_string(c->out, buf_str(&text));
    buf_free(&text);
}

static void run_role(const struct call *c)
{
    resp_add_array(c->out, 2);
    say_text(c, "sentinel");
    resp_add_array(c->out, c->s->group_count);
    for (size_t i = 0; i < c->s->group_count; i++)
        say_text(c, c->s->groups[i]->name);
}

/* The connection */

static bool listens_only(const struct client *client)
{
    return client->subscriptions != NULL && !client->resp3;
}

static void fail_arity(const struct call *c)
{
    fail(c, "ERR wrong number of arguments for '%s' command", c->command->name);
}

static void run_ping(const struct call *c)
{
    if (c->count > 1) {
        fail_arity(c);
    } else if (listens_only(c->client)) {
        resp_add_array(c->out, 2);
        say_text(c, "pong");
        resp_add_string(c->out, c->count == 1 ? c->args[0] : str_of(""));
    } else if (c->count == 1) {
        resp_add_string(c->out, c->args[0]);
    } else {
        say_status(c, "PONG");
    }
}

static void run_quit(const struct call *c)
{
    say_status(c, "OK");
    client_close(c->client);
}

/* These two answer only if they fail. */
static bool log_in(const struct call *c, struct str name, struct str password)
{
    struct user *u = acl_find(c->s, name);
    if (!acl_admits(u, password)) {
        fail(c, "WRONGPASS invalid username-password pair or user is disabled.");
        return false;
    }
    c->client->user = u;
    c->client->authenticated = true;
    c->client->gave_password = !u->nopass;
    return true;
}

static bool set_label(const struct call *c, char **label, const char *what, struct str text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '!' || text.data[i] > '~') {
            fail(c, "ERR %s cannot contain spaces, newlines or special characters.", what);
            return false;
        }
    }
    if (text.size > NAME_BYTES_MAX) {
        fail(c, "ERR %s cannot be longer than %d bytes.", what, NAME_BYTES_MAX);
        return false;
    }
    free(*label);
    *label = text.size > 0 ? must_copy(text) : NULL;
    if (label == &c->client->name)
        client_named(c->client);
    return true;
}

static void run_auth(const struct call *c)
{
    if (c->count > 2)
        fail(c, syntax_error);
    else if (c->count == 1 && acl_default(c->s)->nopass)
        fail(c, "ERR AUTH <password> called without any password configured for the default user. "
                "Are you sure your configuration is correct?");
    else if (log_in(c, c->count == 2 ? c->args[0] : str_of("default"), c->args[c->count - 1]))
        say_status(c, "OK");
}

/* Acts on HELLO's options, and answers only if they fail. */
static bool take_hello_options(const struct call *c)
{
    const struct str *credentials = NULL, *name = NULL;
    for (size_t i = 1; i < c->count; i++) {
        if (str_is(c->args[i], "auth") && i + 2 < c->count) {
            credentials = &c->args[i + 1];
            i += 2;
        } else if (str_is(c->args[i], "setname") && i + 1 < c->count) {
            name = &c->args[++i];
        } else {
            fail(c, "ERR Syntax error in HELLO option '%.*s'", QUOTED(c->args[i]));
            return false;
        }
    }
    if (credentials != NULL && !log_in(c, credentials[0], credentials[1]))
        return false;
    if (!c->client->authenticated) {
        fail(c, "NOAUTH HELLO must be called with the client already authenticated, otherwise the "
                "HELLO AUTH <user> <pass> option can be used to authenticate the client and select "
                "the RESP protocol version at the same time");
        return false;
    }
    return name == NULL || set_label(c, &c->client->name, "Client names", *name);
}

static void run_hello(const struct call *c)
{
    int64_t version = c->client->resp3 ? 3 : 2;
    if (c->count > 0 && !str_to_int(c->args[0], INT64_MIN, INT64_MAX, &version)) {
        fail(c, "ERR Protocol version is not an integer or out of range");
    } else if (version != 2 && version != 3) {
        fail(c, "NOPROTO unsupported protocol version");
    } else if (take_hello_options(c)) {
        struct series r = series_open(c);
        c->client->resp3 = version == 3;
        field(&r, "server", "redis");
        field(&r, "version", STOCK_VERSION);
        item(&r, "proto");
        say_integer(c, version);
        item(&r, "id");
        say_integer(c, (int64_t)c->client->id);
        field(&r, "mode", "sentinel");
        item(&r, "modules");
        resp_add_array(c->out, 0);
        series_close(&r, '%');
    }
}

static enum topic_kind kind_of(const struct call *c)
{
    return c->command->name[0] == 'p' ? TOPIC_PATTERN : TOPIC_CHANNEL;
}

/* Acknowledges a subscription, or its end. `name` may be NULL. */
static void say_subscription(const struct call *c, const struct str *name, int leaving)
{
    const uint16_t *counts = c->client->subscribed;
    say_aggregate(c, '>', 3);
    say_text(c, c->command->name);
    if (name != NULL)
        resp_add_string(c->out, *name);
    else
        say_null(c, '$');
    say_integer(c, counts[TOPIC_CHANNEL] + counts[TOPIC_PATTERN] - leaving);
}

static void run_subscribe(const struct call *c)
{
    for (size_t i = 0; i < c->count; i++) {
        if (!client_subscribe(c->client, kind_of(c), c->args[i])) {
            fail(c, "ERR Too many subscriptions, or too long a name (the limits are %d, %d bytes)",
                 SUBSCRIPTIONS_MAX, TOPIC_BYTES_MAX);
            return;
        }
        say_subscription(c, &c->args[i], 0);
    }
}

static void run_unsubscribe(const struct call *c)
{
    const enum topic_kind kind = kind_of(c);
    for (size_t i = 0; i < c->count; i++) {
        client_unsubscribe(c->client, kind, c->args[i]);
        say_subscription(c, &c->args[i], 0);
    }
    if (c->count > 0)
        return;
    if (c->client->subscribed[kind] == 0)
        say_subscription(c, NULL, 0);
    for (const struct subscription *u = c->client->subscriptions, *next; u != NULL; u = next) {
        next = u->next;
        if (u->topic->kind == kind) {
            say_subscription(c, &u->topic->name, 1);
            client_unsubscribe(c->client, kind, u->topic->name);
        }
    }
}

/* CLIENT */

static void run_client_id(const struct call *c)
{
    say_integer(c, (int64_t)c->client->id);
}

static void run_client_getname(const struct call *c)
{
    if (c->client->name != NULL)
        say_text(c, c->client->name);
    else
        say_null(c, '$');
}

static void run_client_setname(const struct call *c)
{
    if (set_label(c, &c->client->name, "Client names", c->args[0]))
        say_status(c, "OK");
}

static void run_client_setinfo(const struct call *c)
{
    const bool version = str_is(c->args[0], "lib-ver");
    if (!version && !str_is(c->args[0], "lib-name"))
        fail(c, "ERR Unrecognized option '%.*s'", QUOTED(c->args[0]));
    else if (set_label(c, version ? &c->client->library_version : &c->client->library,
                       version ? "lib-ver" : "lib-name", c->args[1]))
        say_status(c, "OK");
}

/* For what concerns keys, of which we have none. */
static void run_ignored(const struct call *c)
{
    say_status(c, "OK");
}

static void run_ignored_switch(const struct call *c)
{
    if (str_is(c->args[0], "on") || str_is(c->args[0], "off"))
        run_ignored(c);
    else
        fail(c, syntax_error);
}

static struct brief client_address(const struct client *client, bool local)
{
    char ip[IP_SIZE];
    const uint16_t port = net_address(client->conn, local, ip);
    return endpoint(ip[0] != '\0' ? ip : str_of(client->sentinel->settings.unixsocket).data, port);
}

static void add_client(struct buf *out, const struct client *k)
{
    const int64_t now_us = k->sentinel->now_us;
    buf_printf(out, "id=%" PRIu64 " addr=%s laddr=%s", k->id, client_address(k, false).text,
               client_address(k, true).text);
    buf_printf(out,
               " name=%s age=%" PRId64 " idle=%" PRId64 " flags=%c db=0 sub=%d psub=%d multi=-1 "
               "qbuf=%zu obl=%zu cmd=%s user=%s resp=%d lib-name=%s lib-ver=%s\n",
               str_of(k->name).data, (now_us - k->opened_us) / MS(1000),
               (now_us - k->active_us) / MS(1000), k->subscriptions != NULL ? 'P' : 'N',
               k->subscribed[TOPIC_CHANNEL], k->subscribed[TOPIC_PATTERN], k->conn->in.size,
               k->conn->out.size, k->command != NULL ? k->command->name : "NULL", k->user->name,
               k->resp3 ? 3 : 2, str_of(k->library).data, str_of(k->library_version).data);
}

static void run_client_info(const struct call *c)
{
    struct buf text = {0};
    add_client(&text, c->client);
    say_report(c, &text);
}

/* Which clients CLIENT LIST or KILL means. NULL and 0 match all. */
struct filter {
    const struct str *type, *address[2]; /* the remote end, then the local one */
    const struct user *user;
    const struct client *spared;
    int64_t id, older_than_s;
};

static bool filter_matches(const struct filter *f, const struct client *k)
{
    bool match =
        k->conn != NULL && k->admission != FOR_HTTP && k != f->spared &&
        (f->id == 0 || k->id == (uint64_t)f->id) && (f->user == NULL || k->user == f->user) &&
        (k->sentinel->now_us - k->opened_us) / MS(1000) >= f->older_than_s &&
        (f->type == NULL || str_is(*f->type, k->subscriptions != NULL ? "pubsub" : "normal"));
    for (size_t end = 0; match && end < COUNT(f->address); end++)
        match = f->address[end] == NULL ||
                str_equal(*f->address[end], client_address(k, end == 1).text);
    return match;
}

/* Takes an option and its value, and answers only if they are wrong. */
static bool filter_add(const struct call *c, struct filter *f, const struct str pair[2])
{
    const size_t written = c->out->size;
    const struct str value = pair[1];
    if (str_is(pair[0], "id")) {
        if (!str_to_int(value, 1, INT64_MAX, &f->id))
            fail(c, "ERR client-id should be greater than 0");
    } else if (str_is(pair[0], "maxage")) {
        if (!str_to_int(value, 1, INT64_MAX, &f->older_than_s))
            fail(c, "ERR maxage should be greater than 0");
    } else if (str_is(pair[0], "type")) {
        f->type = &pair[1];
        if (!str_is(value, "normal") && !str_is(value, "pubsub") && !str_is(value, "master") &&
            !str_is(value, "primary") && !str_is(value, "replica") && !str_is(value, "slave"))
            fail(c, "ERR Unknown client type '%.*s'", QUOTED(value));
    } else if (str_is(pair[0], "user")) {
        if ((f->user = acl_find(c->s, value)) == NULL)
            fail(c, "ERR No such user '%.*s'", QUOTED(value));
    } else if (str_is(pair[0], "addr") || str_is(pair[0], "laddr")) {
        f->address[str_is(pair[0], "laddr")] = &pair[1];
    } else if (str_is(pair[0], "skipme") && (str_is(value, "yes") || str_is(value, "no"))) {
        f->spared = str_is(value, "yes") ? c->client : NULL;
    } else {
        fail(c, syntax_error);
    }
    return c->out->size == written;
}

static void run_client_list(const struct call *c)
{
    struct filter f = {0};
    const bool by_id = c->count > 1 && str_is(c->args[0], "id");
    int64_t ids[RESP_REQUEST_WORDS_MAX];
    if (!by_id && c->count > 0 && (c->count != 2 || !str_is(c->args[0], "type"))) {
        fail(c, syntax_error);
        return;
    }
    if (!by_id && c->count == 2 && !filter_add(c, &f, c->args))
        return;
    for (size_t i = 1; by_id && i < c->count; i++) {
        if (!str_to_int(c->args[i], INT64_MIN, INT64_MAX, &ids[i])) {
            fail(c, "ERR Invalid client ID");
            return;
        }
    }
    struct buf text = {0};
    const struct client *k;
    EACH (k, client_first(c->s)) {
        bool wanted = !by_id;
        for (size_t i = 1; !wanted && i < c->count; i++)
            wanted = (uint64_t)ids[i] == k->id;
        if (wanted && filter_matches(&f, k))
            add_client(&text, k);
    }
    say_report(c, &text);
}

/* The caller still gets its reply. */
static void expel(const struct call *c, struct client *k)
{
    if (k == c->client)
        client_close(k);
    else
        client_drop(k);
}

static int64_t expel_matching(const struct call *c, const struct filter *f)
{
    struct client *k;
    int64_t count = 0;
    EACH (k, client_first(c->s)) {
        if (filter_matches(f, k)) {
            expel(c, k);
            count++;
        }
    }
    return count;
}

static void run_client_kill(const struct call *c)
{
    struct filter f = {.spared = c->client};
    if (c->count == 1) {
        if (expel_matching(c, &(struct filter){.address = {c->args}}) > 0)
            say_status(c, "OK");
        else
            fail(c, "ERR No such client");
    } else if (c->count % 2 != 0) {
        fail(c, syntax_error);
    } else {
        for (size_t i = 0; i < c->count; i += 2)
            if (!filter_add(c, &f, &c->args[i]))
                return;
        say_integer(c, expel_matching(c, &f));
    }
}

/* ACL */

static void run_acl_whoami(const struct call *c)
{
    say_text(c, c->client->user->name);
}

static void run_acl_users(const struct call *c)
{
    struct series r = series_open(c);
    const struct user *u;
    EACH (u, acl_first(c->s))
        item(&r, u->name);
    series_close(&r, '*');
}

static void run_acl_list(const struct call *c)
{
    struct series r = series_open(c);
    const struct user *u;
    EACH (u, acl_first(c->s)) {
        struct buf line = {0};
        acl_describe(u, &line);
        item(&r, line.data);
        buf_free(&line);
    }
    series_close(&r, '*');
}

static void field_list(struct series *r, const char *name, const struct buf *list)
{
    item(r, name);
    resp_add_string(r->call->out, (struct str){list->data, list->size - (list->size > 0)});
}

static void run_acl_getuser(const struct call *c)
{
    const struct user *u = acl_find(c->s, c->args[0]);
    if (u == NULL) {
        say_null(c, '$');
        return;
    }
    struct series r = series_open(c);
    item(&r, "flags");
    say_aggregate(c, '~', u->nopass ? 2 : 1);
    say_text(c, u->enabled ? "on" : "off");
    if (u->nopass)
        say_text(c, "nopass");
    item(&r, "passwords");
    struct series hashes = series_open(c);
    for (struct str rest = buf_str(&u->hashes); rest.size > 0; hashes.count++)
        resp_add_string(c->out, str_cut(&rest, ' '));
    series_close(&hashes, '*');
    field_list(&r, "commands", &u->rules);
    field_list(&r, "keys", &u->keys);
    field_list(&r, "channels", &u->channels);
    item(&r, "selectors");
    resp_add_array(c->out, 0);
    series_close(&r, '%');
}

/* An aclfile is the operator's to change, so with one there is nothing to wait for. */
static void save_users(const struct call *c, size_t reply_start)
{
    if (c->s->settings.aclfile == NULL)
        client_hold(c->client, reply_start, config_save(c->s, HASTE_AWAITED), unsaved);
}

static void run_acl_setuser(const struct call *c)
{
    struct buf error = {0};
    if (!acl_set(c->s, c->args, c->count, &error)) {
        say_line(c, '-', &error);
        return;
    }
    const struct user *user = acl_find(c->s, c->args[0]);
    const struct subscription *u;
    struct client *k;
    EACH (k, client_first(c->s))
        EACH (u, k->user == user ? k->subscriptions : NULL)
            if (!acl_allows_topic(user, u->topic->kind, u->topic->name))
                expel(c, k);
    const size_t start = c->out->size;
    say_status(c, "OK");
    save_users(c, start);
}

static void run_acl_deluser(const struct call *c)
{
    int64_t count = 0;
    if (has_argument(c, "default", false)) {
        fail(c, "ERR The 'default' user cannot be removed");
        return;
    }
    for (size_t i = 0; i < c->count; i++) {
        struct user *u = acl_find(c->s, c->args[i]);
        if (u == NULL)
            continue;
        expel_matching(c, &(struct filter){.user = u});
        if (c->client->user == u)
            c->client->user = acl_default(c->s);
        acl_remove(c->s, u);
        count++;
    }
    const size_t start = c->out->size;
    say_integer(c, count);
    save_users(c, start);
}

/* The names of the commands that have one of the traits and match the pattern. */
static void say_command_names(const struct call *c, unsigned traits, struct str pattern)
{
    struct series r = series_open(c);
    for (size_t i = 0; i < command_count && pattern.size <= NAME_BYTES_MAX; i++)
        if ((command_table[i].traits & traits) != 0 &&
            glob_match(pattern, str_of(command_table[i].name), true))
            item(&r, command_table[i].name);
    series_close(&r, '*');
}

static void run_acl_cat(const struct call *c)
{
    const struct category *category = c->count == 1 ? acl_category(c->args[0]) : NULL;
    if (c->count == 0) {
        resp_add_array(c->out, acl_category_count);
        for (size_t i = 0; i < acl_category_count; i++)
            say_text(c, acl_categories[i].name);
    } else if (c->count > 1) {
        fail_arity(c);
    } else if (category == NULL) {
        fail(c, "ERR Unknown category '%.*s'", QUOTED(c->args[0]));
    } else {
        say_command_names(c, category->trait, str_of("*"));
    }
}

/* COMMAND and HELP */

static bool is_subcommand(const struct command *command)
{
    return strchr(command->name, '|') != NULL;
}

static size_t subcommand_count(const struct command *command)
{
    size_t count = 0;
    while (command + count + 1 < command_table + command_count &&
           command_covers(command, command + count + 1))
        count++;
    return count;
}

static void say_command_info(const struct call *c, const struct command *command)
{
    static const struct category flags[] = {{"admin", TRAIT_ADMIN},
                                            {"pubsub", TRAIT_PUBSUB},
                                            {"fast", TRAIT_FAST},
                                            {"no_auth", TRAIT_NO_AUTH}};
    const size_t children = subcommand_count(command);
    resp_add_array(c->out, 10);
    say_text(c, command->name);
    say_integer(c, command->arity);
    struct series r = series_open(c);
    for (size_t i = 0; i < COUNT(flags); i++) {
        if (command->traits & flags[i].trait) {
            say_status(c, flags[i].name);
            r.count++;
        }
    }
    series_close(&r, '~');
    buf_put(c->out, ":0\r\n:0\r\n:0\r\n"); /* where its keys are */
    r = series_open(c);
    for (size_t i = 0; i < acl_category_count; i++) {
        if (command->traits & acl_categories[i].trait) {
            buf_printf(c->out, "+@%s\r\n", acl_categories[i].name);
            r.count++;
        }
    }
    series_close(&r, '~');
    say_aggregate(c, '~', 0); /* tips */
    say_aggregate(c, '~', 0); /* key specifications */
    say_aggregate(c, children > 0 ? '*' : '~', children);
    for (size_t i = 1; i <= children; i++)
        say_command_info(c, command + i);
}

static void say_command_docs(const struct call *c, const struct command *command)
{
    const size_t children = subcommand_count(command);
    const char *group = command->traits & TRAIT_CONNECTION ? "connection" : "server";
    if (command->traits & TRAIT_PUBSUB)
        group = "pubsub";
    say_text(c, command->name);
    struct series r = series_open(c);
    field(&r, "summary", command->summary);
    field(&r, "since", "1.0.0");
    field(&r, "group", str_starts(str_of(command->name), "sentinel") ? "sentinel" : group);
    if (children > 0) {
        item(&r, "subcommands");
        say_aggregate(c, '%', children);
    }
    for (size_t i = 1; i <= children; i++)
        say_command_docs(c, command + i);
    series_close(&r, '%');
}

/* Describes the commands that are named, or all. */
static void run_command_info(const struct call *c)
{
    const bool docs = strcmp(c->command->name, "command|docs") == 0;
    struct series r = series_open(c);
    for (size_t i = 0; i < (c->count > 0 ? c->count : command_count); i++) {
        const struct command *command = c->count > 0 ? command_find(c->args[i]) : &command_table[i];
        if ((c->count == 0 && is_subcommand(command)) || (docs && command == NULL))
            continue;
        if (command == NULL)
            say_null(c, '$');
        else
            (docs ? say_command_docs : say_command_info)(c, command);
        r.count++;
    }
    series_close(&r, docs ? '%' : '*');
}

static void run_command_count(const struct call *c)
{
    int64_t count = 0;
    for (size_t i = 0; i < command_count; i++)
        count += !is_subcommand(&command_table[i]);
    say_integer(c, count);
}

static void run_command_list(const struct call *c)
{
    const bool filtered = c->count == 3 && str_is(c->args[0], "filterby");
    const struct category *category = filtered ? acl_category(c->args[2]) : NULL;
    if (c->count == 0 || (filtered && str_is(c->args[1], "pattern")))
        say_command_names(c, ~0U, filtered ? c->args[2] : str_of("*"));
    else if (filtered && str_is(c->args[1], "aclcat"))
        say_command_names(c, category != NULL ? category->trait : 0, str_of("*"));
    else if (filtered && str_is(c->args[1], "module"))
        resp_add_array(c->out, 0);
    else
        fail(c, syntax_error);
}

static void add_upper(struct buf *out, struct str text)
{
    buf_add(out, text);
    for (char *at = out->data + out->size - text.size; *at != '\0'; at++)
        if (*at >= 'a' && *at <= 'z')
            *at = (char)(*at - 'a' + 'A');
}

static void run_help(const struct call *c)
{
    struct str rest = str_of(c->command->name);
    const struct str name = str_cut(&rest, '|');
    const struct command *parent = command_find(name);
    const size_t count = subcommand_count(parent);
    resp_add_array(c->out, 1 + 2 * count);
    buf_put(c->out, "+");
    add_upper(c->out, name);
    buf_put(c->out, " <subcommand> [<arg> [value] [opt] ...]. Subcommands are:\r\n");
    for (const struct command *child = parent + 1; child <= parent + count; child++) {
        buf_put(c->out, "+");
        add_upper(c->out, str_of(child->name + name.size + 1));
        buf_printf(c->out, "%s%s\r\n+    %s\r\n", child->arguments[0] != '\0' ? " " : "",
                   child->arguments, child->summary);
    }
}

/* The table */

enum {
    PLAIN = TRAIT_SLOW,
    SESSION = TRAIT_SLOW | TRAIT_CONNECTION,
    LOGIN = TRAIT_FAST | TRAIT_CONNECTION | TRAIT_NO_AUTH,
    LISTEN = TRAIT_SLOW | TRAIT_PUBSUB | TRAIT_SUBSCRIBED,
    LOOK = TRAIT_SLOW | TRAIT_ADMIN | TRAIT_DANGEROUS,
    SURVEY = LOOK | TRAIT_LONG,
    MANAGE = LOOK | TRAIT_GUARDED,
};

const struct command command_table[] = {
    {"acl", NULL, -2, PLAIN | TRAIT_PARENT, "", "Manage users."},
    {"acl|cat", run_acl_cat, -2, PLAIN, "[<category>]", "List categories, or the commands in one."},
    {"acl|deluser", run_acl_deluser, -3, MANAGE, "<user> ...", "Remove users and their clients."},
    {"acl|getuser", run_acl_getuser, 3, MANAGE, "<user>", "Show a user's rules."},
    {"acl|help", run_help, 2, PLAIN, "", "Show this list."},
    {"acl|list", run_acl_list, 2, MANAGE, "", "Show every user as a configuration line."},
    {"acl|setuser", run_acl_setuser, -3, MANAGE, "<user> <rule> ...", "Add or change a user."},
    {"acl|users", run_acl_users, 2, MANAGE, "", "List the users' names."},
    {"acl|whoami", run_acl_whoami, 2, PLAIN, "", "Name this connection's user."},
    {"auth", run_auth, -2, LOGIN | TRAIT_GREETING, "[<user>] <password>", "Log in."},
    {"client", NULL, -2, PLAIN | TRAIT_PARENT, "", "Manage connections."},
    {"client|capa", run_ignored, -3, SESSION, "<capability> ...", "Has no effect."},
    {"client|getname", run_client_getname, 2, SESSION, "", "Show this connection's name."},
    {"client|help", run_help, 2, SESSION, "", "Show this list."},
    {"client|id", run_client_id, 2, SESSION, "", "Show this connection's id."},
    {"client|info", run_client_info, 2, SESSION, "", "Describe this connection."},
    {"client|kill", run_client_kill, -3, MANAGE | SESSION,
     "<ip:port> | (ID|ADDR|LADDR|TYPE|USER|MAXAGE|SKIPME) <value> ...", "Close connections."},
    {"client|list", run_client_list, -2, MANAGE | SESSION, "[TYPE <type> | ID <id> ...]",
     "Describe connections."},
    {"client|no-evict", run_ignored_switch, 3, LOOK | SESSION, "ON|OFF", "Has no effect."},
    {"client|no-touch", run_ignored_switch, 3, SESSION, "ON|OFF", "Has no effect."},
    {"client|setinfo", run_client_setinfo, 4, SESSION, "LIB-NAME|LIB-VER <value>",
     "Say which library this is."},
    {"client|setname", run_client_setname, 3, SESSION | TRAIT_GREETING, "<name>",
     "Name this connection."},
    {"client|tracking", run_ignored_switch, -3, SESSION, "ON|OFF [<option> ...]", "Has no effect."},
    {"command", run_command_info, -1, SESSION | TRAIT_PARENT, "", "Describe the commands."},
    {"command|count", run_command_count, 2, SESSION, "", "Count the commands."},
    {"command|docs", run_command_info, -2, SESSION, "[<command> ...]", "Say what commands do."},
    {"command|help", run_help, 2, SESSION, "", "Show this list."},
    {"command|info", run_command_info, -2, SESSION, "[<command> ...]", "Give arity and flags."},
    {"command|list", run_command_list, -2, SESSION, "[FILTERBY ACLCAT|PATTERN <value>]",
     "List the commands' names."},
    {"hello", run_hello, -1, LOGIN, "[2|3 [AUTH <user> <password>] [SETNAME <name>]]",
     "Choose the protocol."},
    {"info", run_info, -1, PLAIN | TRAIT_DANGEROUS | TRAIT_LONG, "[<section> ...]",
     "Describe this sentinel."},
    {"ping", run_ping, -1, TRAIT_FAST | TRAIT_CONNECTION | TRAIT_SUBSCRIBED, "[<text>]",
     "Check the connection."},
    {"psubscribe", run_subscribe, -2, LISTEN, "<pattern> ...", "Follow events by pattern."},
    {"publish", run_publish, 3, TRAIT_FAST | TRAIT_PUBSUB, "<channel> <hello>", "Greet as a peer."},
    {"punsubscribe", run_unsubscribe, -1, LISTEN, "[<pattern> ...]", "Stop following patterns."},
    {"quit", run_quit, -1, LOGIN | TRAIT_SUBSCRIBED, "", "Close the connection."},
    {"role", run_role, 1, TRAIT_FAST | TRAIT_ADMIN | TRAIT_DANGEROUS, "", "Name the masters."},
    {"sentinel", NULL, -2, LOOK | TRAIT_PARENT, "", "Ask about masters, and manage them."},
    {"sentinel|ckquorum", run_ckquorum, 3, LOOK | TRAIT_GROUP, "<name>",
     "Check that enough sentinels are up to fail over."},
    {"sentinel|config", run_config, -3, MANAGE, "GET <pattern> ... | SET <option> <value> ...",
     "Show or change this sentinel's settings."},
    {"sentinel|debug", run_debug, -2, MANAGE, "[<period> <milliseconds> ...]",
     "Show or change internal periods."},
    {"sentinel|failover", run_failover, -3, MANAGE | TRAIT_GROUP,
     "<name> [COORDINATED] [TO <host> <port>] [FORCE]", "Move the master to a replica."},
    {"sentinel|flushconfig", say_saved, 2, MANAGE, "", "Save the state now."},
    {"sentinel|forget", run_forget, 4, MANAGE | TRAIT_GROUP, "<name> <id>",
     "Stop counting a sentinel that is gone for good."},
    {"sentinel|get-master-addr-by-name", run_address, 3, LOOK, "<name>",
     "Give the master's host and port."},
    {"sentinel|get-primary-addr-by-name", run_address, 3, LOOK, "<name>",
     "The same as GET-MASTER-ADDR-BY-NAME."},
    {"sentinel|help", run_help, 2, PLAIN, "", "Show this list."},
    {"sentinel|info-cache", run_info_cache, -3, MANAGE, "<name> ...",
     "Show each server's last INFO."},
    {"sentinel|is-master-down-by-addr", run_is_master_down, 6, LOOK, "<host> <port> <epoch> <id>",
     "Give a peer our opinion and, unless the id is *, our vote."},
    {"sentinel|is-primary-down-by-addr", run_is_master_down, 6, LOOK, "<host> <port> <epoch> <id>",
     "The same as IS-MASTER-DOWN-BY-ADDR."},
    {"sentinel|master", run_master, 3, LOOK | TRAIT_GROUP, "<name>", "Describe one master."},
    {"sentinel|masters", run_masters, 2, SURVEY, "", "Describe every master."},
    {"sentinel|monitor", run_monitor, 6, MANAGE, "<name> <host> <port> <quorum>",
     "Start watching a master."},
    {"sentinel|myid", run_myid, 2, LOOK, "", "Give this sentinel's id."},
    {"sentinel|pending-scripts", run_pending_scripts, 2, MANAGE, "",
     "List the scripts that run or wait."},
    {"sentinel|primaries", run_masters, 2, SURVEY, "", "The same as MASTERS."},
    {"sentinel|primary", run_master, 3, LOOK | TRAIT_GROUP, "<name>", "The same as MASTER."},
    {"sentinel|remove", run_remove, 3, MANAGE | TRAIT_GROUP, "<name>", "Stop watching a master."},
    {"sentinel|replicas", run_replicas, 3, LOOK | TRAIT_GROUP, "<name>", "Describe the replicas."},
    {"sentinel|reset", run_reset, 3, MANAGE, "<pattern>", "Find replicas and sentinels afresh."},
    {"sentinel|sentinels", run_sentinels, 3, LOOK | TRAIT_GROUP, "<name>",
     "Describe the other sentinels."},
    {"sentinel|set", run_set, -5, MANAGE | TRAIT_GROUP, "<name> <option> <value> ...",
     "Change a master's settings."},
    {"sentinel|simulate-failure", run_simulate_failure, -3, MANAGE,
     "[CRASH-AFTER-ELECTION] [CRASH-AFTER-PROMOTION] [HELP]", "Crash during the next failover."},
    {"sentinel|slaves", run_replicas, 3, LOOK | TRAIT_GROUP, "<name>", "The same as REPLICAS."},
    {"sentinel|status", run_status, -2, SURVEY, "[JSON]",
     "Say whether every master could fail over now, and give a report."},
    {"shutdown", run_shutdown, -1, MANAGE, "", "Save the state and stop."},
    {"subscribe", run_subscribe, -2, LISTEN, "<channel> ...", "Follow events."},
    {"unsubscribe", run_unsubscribe, -1, LISTEN, "[<channel> ...]", "Stop following events."},
};
const size_t command_count = COUNT(command_table);
_Static_assert(COUNT(command_table) <= COMMANDS_MAX, "a user has a flag for each command");

static int compare_name(const void *name, const void *command)
{
    return strcmp(name, ((const struct command *)command)->name);
}

/* Finds a command or, if `parent` is not NULL, one of its subcommands. */
static const struct command *look_up(const struct command *parent, struct str word)
{
    char name[2 * COMMAND_NAME_BYTES_MAX], *end = name;
    if (word.size > COMMAND_NAME_BYTES_MAX)
        return NULL;
    if (parent != NULL) {
        end = stpcpy(name, parent->name);
        *end++ = '|';
    }
    for (size_t i = 0; i < word.size; i++) {
        if (word.data[i] == '\0')
            return NULL;
        *end++ = lower(word.data[i]);
    }
    *end = '\0';
    return bsearch(name, command_table, command_count, sizeof *command_table, compare_name);
}

const struct command *command_find(struct str name)
{
    return look_up(NULL, name);
}

bool command_covers(const struct command *command, const struct command *other)
{
    const size_t size = strlen(command->name);
    return other == command ||
           (strncmp(other->name, command->name, size) == 0 && other->name[size] == '|');
}

static void fail_unknown(const struct call *c, const struct str *words, size_t count)
{
    struct buf text = {0};
    if (c->command != NULL) {
        add_upper(&text, str_of(c->command->name));
        fail(c, "ERR unknown subcommand '%.*s'. Try %s HELP.", QUOTED(words[1]), text.data);
    } else if (str_is(words[0], "post") || str_is(words[0], "host:")) {
        /* A web page can have a browser on this host send commands as the body of a request. */
        client_close(c->client);
    } else {
        for (size_t i = 1; i < count && text.size < QUOTED_BYTES_MAX; i++)
            buf_printf(&text, "'%.*s' ",
                       (int)least((int64_t)words[i].size, QUOTED_BYTES_MAX - (int64_t)text.size),
                       words[i].data);
        fail(c, "ERR unknown command '%.*s', with args beginning with: %s", QUOTED(words[0]),
             buf_str(&text).data);
    }
    buf_free(&text);
}

static bool may_use_topics(const struct call *c)
{
    const bool publishes = c->command->run == run_publish;
    if (!publishes && c->command->run != run_subscribe)
        return true;
    for (size_t i = 0; i < (publishes ? 1 : c->count); i++)
        if (!acl_allows_topic(c->client->user, publishes ? TOPIC_CHANNEL : kind_of(c), c->args[i]))
            return false;
    return true;
}

static void dispatch(struct call *c, size_t word_count)
{
    const struct command *command = c->command;
    const struct client *k = c->client;
    const bool open = command->traits & TRAIT_NO_AUTH;
    if (command->arity > 0 ? (int)word_count != command->arity : (int)word_count < -command->arity)
        fail_arity(c);
    else if (!open && !k->authenticated)
        fail(c, "NOAUTH Authentication required.");
    else if (!open && !k->user->allowed[command - command_table])
        fail(c, "NOPERM this user has no permissions to run the '%s' command", command->name);
    else if (!may_use_topics(c))
        fail(c, "NOPERM this user has no permissions to access one of the channels used as "
                "arguments");
    else if ((command->traits & TRAIT_GUARDED) && c->s->settings.protection != PROTECTION_NO &&
             !k->gave_password && !client_is_local(k))
        fail(c,
             "DENIED Without a password, '%s' is for this sentinel's own host. To allow it from "
             "others, set requirepass or 'protected-mode no' in the configuration file.",
             command->name);
    else if (listens_only(k) && !(command->traits & TRAIT_SUBSCRIBED))
        fail(c,
             "ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / "
             "RESET are allowed in this context",
             command->name);
    else if ((command->traits & TRAIT_GROUP) && (c->group = group_find(c->s, c->args[0])) == NULL)
        fail(c, "ERR No such master with that name");
    else
        command->run(c);
}

/* How many of the words spell the command's name, or 0 if they do not. */
static size_t spelling(const struct command *command, const struct str *words, size_t count)
{
    const char *at = command->name;
    for (size_t w = 0; w < count; at += words[w++].size + 1) {
        const size_t size = strcspn(at, "|");
        if (size != words[w].size || strncasecmp(at, words[w].data, size) != 0)
            return 0;
        if (at[size] == '\0')
            return count == 1 || !(command->traits & TRAIT_PARENT) ? w + 1 : 0;
    }
    return 0;
}

bool command_run(struct client *client, const struct str *words, size_t count)
{
    /* Most clients repeat themselves, which spares the search. */
    const struct command *command = client->command, *parent = NULL;
    size_t named = command != NULL ? spelling(command, words, count) : 0;
    if (named == 0) {
        command = memchr(words[0].data, '|', words[0].size) == NULL ? command_find(words[0]) : NULL;
        if (command != NULL && (command->traits & TRAIT_PARENT) && count > 1)
            command = look_up(parent = command, words[1]);
        named = parent != NULL ? 2 : 1;
    }
    if (!client_admits(client, command != NULL ? command->traits : 0))
        return false;
    struct call c = {.s = client->sentinel,
                     .client = client,
                     .command = command != NULL ? command : parent,
                     .args = words + named,
                     .count = count - named,
                     .out = client->out};
    client->command = command;
    if (command == NULL)
        fail_unknown(&c, words, count);
    else
        dispatch(&c, count);
    return true;
}
