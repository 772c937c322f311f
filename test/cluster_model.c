/* The simulator's model server against real ones. Each script runs on both; every reply must be of
 * the same kind, and after every step the real servers must come to say what the model says.
 *
 *     1 COMMAND   sends it to server 1, on connection a; 1b and 1c are other connections
 *     1b          reads from that connection without sending
 *     @2          in a command: the address of server 2
 *     kill 1, wipe 1, start 1
 *
 * A step that begins with + is followed by the next at once, with no comparison of the servers. */
#include "harness.h"
#include "sim_model.h"
#include "suites.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAMES_MAX = 256, BLOCKED_MS = 300 };

/* Ids and offsets differ between the two sides, so each is named by its first appearance. */
struct names {
    const char *text[NAMES_MAX];
    int count;
};

struct side {
    bool real;
    struct names names;
};

static struct node *servers[MODEL_SERVERS];
static struct conn *clients[MODEL_SERVERS][MODEL_CLIENTS];

static const char *name_of(struct names *names, const char *text)
{
    if (strspn(text, "0-") == strlen(text) || text_is(text, "1") || text[0] == '-')
        return textf("%.2s", text);
    int i = 0;
    while (i < names->count && !text_is(names->text[i], text))
        i++;
    ck_assert_int_lt(i, NAMES_MAX);
    names->text[i] = text;
    names->count += i == names->count;
    return textf("#%d", i);
}

static int port_of(const struct side *side, int server)
{
    return side->real ? servers[server]->port : model_port(server);
}

static const char *describe(const struct side *side, struct names *names, int server)
{
    static const char *const plain[] = {
        "role",    "master_link_status", "master_sync_in_progress", "connected_slaves",
        "loading", "aof_enabled",        "slave_priority",          "sync_full"};
    static const char *const named[] = {"run_id", "master_replid", "master_replid2",
                                        "master_repl_offset", "slave_repl_offset"};
    if (servers[server]->pid == 0)
        return "dead";
    const char *info = textf("%s", side->real ? ask(servers[server], "INFO everything")->text
                                              : model_ask(server, MODEL_CLIENTS - 1, "INFO all"));
    const char *text = info_field(info, "db0")[0] ? "keys" : "empty";
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        text = textf("%s %s=%s", text, plain[i], info_field(info, plain[i]));
    for (size_t i = 0; i < sizeof named / sizeof *named; i++)
        text = textf("%s %s=%s", text, named[i], name_of(names, info_field(info, named[i])));
    const long long fork = strtoll(info_field(info, "second_repl_offset"), NULL, 10);
    const char *down = info_field(info, "master_link_down_since_seconds");
    text = textf("%s fork=%s down=%s", text, name_of(names, textf("%lld", fork - 1)),
                 text_number(down) >= 0 && down[0] != '-' ? "lately" : down);
    for (int i = 0; i < MODEL_SERVERS; i++) {
        if (text_number(info_field(info, "master_port")) == port_of(side, i))
            text = textf("%s follows=%d", text, i);
        if (text_has(info, textf(",port=%d,state=online,offset=", port_of(side, i))))
            text = textf("%s feeds=%d", text, i);
    }
    return text;
}

static const char *picture(const struct side *side, struct names *names)
{
    const char *text = "";
    *names = side->names;
    for (int i = 0; i < MODEL_SERVERS; i++)
        text = textf("%s\n%d: %s", text, i, describe(side, names, i));
    return text;
}

static const char *addressed(const struct side *side, const char *command)
{
    const char *at = strchr(command, '@');
    if (!at)
        return command;
    const int server = at[1] - '0';
    return textf("%.*s%s %d", (int)(at - command), command,
                 side->real ? servers[server]->address : model_ip(server), port_of(side, server));
}

/* The first word of a status, error or integer; only the type of anything longer. */
static const char *kind_of(const char *bytes)
{
    if (!bytes || !bytes[0])
        return bytes ? "blocked" : "closed";
    return textf("%.*s", strchr("$%", bytes[0]) ? 1 : (int)strcspn(bytes, " \r"), bytes);
}

static void compare_reply(const struct side sides[2], const char *step)
{
    const int server = step[0] - '0', client = step[1] == ' ' ? 0 : step[1] - 'a';
    const char *command = strchr(step, ' ');
    const char *expected =
        kind_of(model_ask(server, client, command ? addressed(&sides[0], command + 1) : NULL));
    struct conn **conn = &clients[server][client];
    if (!*conn)
        *conn = node_connect(servers[server]);
    conn_set_limit(*conn, text_is(expected, "blocked") ? BLOCKED_MS : REPLY_LIMIT_MS);
    if (command)
        conn_send(*conn, "%s", addressed(&sides[1], command + 1));
    const struct reply *reply = conn_read(*conn);
    const bool closed = reply->type == REPLY_NONE && conn_is_closed(*conn);
    const char *got = kind_of(closed ? NULL : reply->type == REPLY_NONE ? "" : reply->raw);
    ck_assert_msg(text_is(got, expected), "%s: the model gave %s, the server %s", step, expected,
                  got);
    if (closed)
        *conn = NULL;
}

/* A master that has loaded an append-only file may send its first heartbeat up to a second late,
 * which would move the offset if its replica were back by then. */
static void restart(int server)
{
    const bool hold =
        server == 0 && servers[1]->pid && node_info_number(servers[1], "aof_enabled") == 1;
    if (hold)
        node_freeze(servers[1]);
    node_start(servers[server]);
    AWAIT(!hold || node_info_number(servers[0], "uptime_in_seconds") >= 3);
    node_thaw(servers[1]);
}

static void take_step(const struct side sides[2], const char *step)
{
    const int server = step[strlen(step) - 1] - '0';
    if (strncmp(step, "kill", 4) == 0) {
        model_kill(server);
        node_kill(servers[server]);
        memset((void *)clients[server], 0, sizeof clients[server]);
    } else if (strncmp(step, "wipe", 4) == 0) {
        model_wipe(server);
        remove(textf("%s/dump.rdb", servers[server]->folder));
    } else if (strncmp(step, "start", 5) == 0) {
        model_start(server);
        restart(server);
    } else {
        compare_reply(sides, step);
    }
}

static void compare(bool append_only, const char *const script[])
{
    struct side sides[2] = {{.real = false}, {.real = true}};
    struct cluster *c =
        CLUSTER_NEW(.replicas = NONE, .sentinels = NONE,
                    .server_config = textf("repl-ping-replica-period 3600\nrepl-timeout 7200\n"
                                           "repl-diskless-sync yes\nrepl-diskless-sync-delay 0\n"
                                           "appendfsync always\nappendonly %s",
                                           append_only ? "yes" : "no"));
    for (int i = 0; i < MODEL_SERVERS; i++) {
        servers[i] = i == 0 ? c->server[0] : cluster_add_server(c, NULL);
        node_start(servers[i]);
    }
    model_begin(append_only, text_number(node_info(servers[0], "redis_version")) < 7);
    for (; *script; script++) {
        const bool hurried = **script == '+';
        take_step(sides, *script + hurried);
        if (hurried)
            continue;
        struct names names;
        model_rest(3);
        const char *expected = picture(&sides[0], &names);
        sides[0].names = names;
        WHILE_NOT (15000, text_is(picture(&sides[1], &names), expected))
            harness_fail("after %s, the model says%s\nand the servers%s", *script, expected,
                         picture(&sides[1], &names));
        sides[1].names = names;
    }
    model_end();
}

#define REPLICATE "0 SET k v", "1 SLAVEOF @0", "2 SLAVEOF @0", "0 SET k v"
#define REWRITE "1 CONFIG REWRITE", "2 CONFIG REWRITE"

TEST(the_model_fails_over_like_a_server)
{
    compare(false, ARGV(REPLICATE, "1 SLAVEOF @0", "1 SET k v", "0 ROLE", "1 ROLE", "kill 0",
                        "1 SLAVEOF NO ONE", "1 SLAVEOF NO ONE", "1 SET k v", "2 SLAVEOF @1",
                        "start 0", "0 SLAVEOF @1"));
}

TEST(the_model_switches_over_like_a_server)
{
    compare(false, ARGV(REPLICATE, "0 CLIENT PAUSE x WRITE", "0 SLAVEOF x x", "0 SCRIPT KILL",
                        "0 CLIENT PAUSE 600000 WRITE", "0b SET k v", "0 PING",
                        "0 SLAVEOF 127.0.0.1 0", "0 CLIENT UNPAUSE", "0b", "1 SLAVEOF NO ONE",
                        "2 SLAVEOF @1", "0 SLAVEOF @1", "1 SET k v"));
}

TEST(the_model_copies_in_full_after_diverging_like_a_server)
{
    compare(false, ARGV(REPLICATE, "1 SLAVEOF NO ONE", "0 SET k v", "2 SLAVEOF @1", "0 SLAVEOF @2",
                        "1 SET k v"));
}

TEST(the_model_pauses_and_publishes_like_a_server)
{
    compare(false,
            ARGV(REPLICATE, "0b HELLO 3", "0b SUBSCRIBE __sentinel__:hello",
                 "1b SUBSCRIBE __sentinel__:hello", "0 PUBLISH __sentinel__:hello x", "0b", "1b",
                 "+0 WAIT 2 5000", "0 SET k v", "1 WAIT 1 1", "2 PUBLISH __sentinel__:hello x",
                 "2 CLIENT PAUSE 600000 WRITE", "0 SET k v", "0 WAIT 2 100", "2 CLIENT UNPAUSE",
                 "0 CLIENT PAUSE 600000 WRITE", "0b PUBLISH __sentinel__:hello x",
                 "0 CLIENT KILL TYPE pubsub", "0b", "0 CLIENT UNPAUSE"));
}

TEST(the_model_restarts_from_a_snapshot_like_a_server)
{
    compare(false, ARGV(REPLICATE, REWRITE, "0 SAVE", "2 SAVE", "kill 0", "kill 2", "start 2",
                        "kill 1", "start 0", "0 SET k v", "kill 0", "start 0"));
}

TEST(the_model_restarts_empty_like_a_server)
{
    compare(false, ARGV(REPLICATE, REWRITE, "kill 0", "kill 2", "wipe 2", "start 2", "kill 2",
                        "start 0", "start 2"));
}

TEST(the_model_restarts_from_an_append_only_file_like_a_server)
{
    compare(true, ARGV("0 SET k v", "1 SLAVEOF @0", "1 CONFIG REWRITE", "0 SET k v", "kill 0",
                       "start 0", "kill 1", "kill 0", "start 0", "0 SET k v", "start 1"));
}
