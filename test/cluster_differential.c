/* The same input to stock Sentinel and to ours must give the same output, apart from the values in
 * `volatile_values` and the entries of `differences`. */
#include "suites.h"
#include "support_mixed.h"
#include "support_pattern.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- What may differ ---- */

enum tolerance {
    CHANGES,  /* the same as stock, but for the last group of `pattern` wherever either has it */
    OMITS,    /* some of stock's lines, in order, and no others but those that match `pattern` */
    REPLACES, /* a reply that matches `pattern` */
    MOVES,    /* the events that match `pattern` come at another point */
};

static const struct difference {
    const char *input; /* matches the command, or "leader of a crash", "observer of a plan", ... */
    enum tolerance tolerance;
    const char *pattern;
    const char *reason;
} differences[] = {
    {"^(leader|observer)", MOVES, "^\\+(switch-master|slave) ",
     "+switch-master comes right after +promoted-slave, before the replicas are repointed."},
    {"^leader", CHANGES, "^\\+(slave-reconf|failover-end).* (server[01])$",
     "+slave-reconf-* and +failover-end follow the switch, so they name the new master."},
    {"^observer of a plan", CHANGES, "^(\\+vote-for-leader id 1\n)",
     "A planned failover is voted on, so that two at once cannot make two masters."},
    {"^leader of a plan", CHANGES, "^(\\+convert-to-slave slave [^ ]*server0 .*\n)",
     "A planned failover demotes the old master as one of its steps, so that no write is lost."},

    {"^(2> )?QUIT|\nQUIT", REPLACES, "^\\+OK\nclosed$",
     "QUIT closes the connection, as health checks expect; stock does not know the command."},
    {"^SENTINEL (PRIMARY|PRIMARIES|GET-PRIMARY-ADDR-BY-NAME|IS-PRIMARY-DOWN-BY-ADDR)", REPLACES,
     "^[*%]$", "Valkey's spellings are accepted."},
    {"^CLIENT (SETINFO LIB-|CAPA )", REPLACES, "^\\+OK$",
     "Client libraries send these subcommands of later versions."},
    {"^SENTINEL FAILOVER other nonsense", REPLACES, "^-ERR syntax error$",
     "SENTINEL FAILOVER takes options: COORDINATED, FORCE and TO HOST PORT."},
    {"^SENTINEL MONITOR [a-z]+ [0-9.]+ 0 ", REPLACES, "^-ERR Invalid port number\\.$",
     "No master can be on port 0."},
    {"^SENTINEL CONFIG GET \\*$", CHANGES, "^(\\$loglevel\n\\$notice\n)",
     "SENTINEL CONFIG has loglevel, as in later versions."},
    {"^SENTINEL DEBUG$", CHANGES,
     "^\\$(ASK-PERIOD|TILT-PERIOD|MIN-LINK-RECONNECT-PERIOD|ELECTION-TIMEOUT)\n\\$([0-9]+)$",
     "Four periods are shorter, so that recovery takes seconds."},
    {"^ACL LIST", CHANGES, "( sanitize-payload)",
     "Rules about stored data are accepted and dropped, as there is none."},

    {"^INFO( (server|clients|cpu|stats|all|default|everything))*$", OMITS,
     "^(server_mode:sentinel|sentinel_version:[0-9.]+|multiplexing_api:poll)$",
     "INFO leaves out a data server's counters, and adds Valkey's server_mode and our version."},
    {"^CLIENT INFO$", CHANGES,
     "( fd=#| ssub=0| qbuf-free=.* rbp=#| oll=.* events=r| redir=-1| lib-name= lib-ver=)",
     "CLIENT INFO and LIST leave out a data server's internals, and have lib-name and lib-ver."},
    {"^COMMAND INFO", OMITS, "^[*~]$",
     "COMMAND INFO has no flags or tips about scripts, loading or clusters."},
    {"^COMMAND DOCS ping", REPLACES, "^\\$ping\n[*%]\n\\$summary\n",
     "COMMAND DOCS has our own summaries, and does not describe arguments."},
    {"^COMMAND( LIST)?$", REPLACES, "^\\$sentinel\\|get-master-addr-by-name$",
     "COMMAND lists our commands. Stock also has ACL DRYRUN, GENPASS, LOAD, LOG and SAVE, CLIENT "
     "CACHING, GETREDIR, PAUSE, REPLY, TRACKINGINFO, UNBLOCK and UNPAUSE, and COMMAND GETKEYS."},
    {"^SENTINEL HELP$", REPLACES, "^\\+SENTINEL <subcommand>.*\n\\+CKQUORUM ",
     "HELP is in our own words."},
};

/* The last group of each is replaced by "#". */
static const char *const volatile_values[] = {
    "^\\$(link-pending-commands|last-ping-sent|last-ok-ping-reply|last-ping-reply|info-refresh|"
    "role-reported-time|last-hello-message|slave-repl-offset|[so]-down-time)\n\\$([0-9]+)$",
    "^\\$id\n:([0-9]+)$",
    "^\\$version\n\\$([0-9]+\\.[0-9]+\\.[0-9]+)$",
    "^(redis_version|os|process_id|run_id|server_time_usec|uptime_[a-z_]+|executable|"
    "connected_clients|used_cpu_[a-z_]+|total_[a-z_]+|pubsub_[a-z]+):([^#].*)$",
    "[$= ](id|fd|age|idle|qbuf|qbuf-free|argv-mem|rbs|rbp|obl|oll|omem|tot-mem)=([0-9]+)",
    " addr=127.0.0.1:([0-9]+)",
};

/* ---- Scripts ----
 * A line is a command. "2> " before it uses a second connection; "raw " sends the rest as it is;
 * "shape " compares only the types in the reply; "until down " first waits for the reply to say
 * s_down. {master}, {replica}, {spare} and {dead} are ports. */

#define OWN_ID "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
#define PEER_ID "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"
#define SHA256_OF_TEST "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
#define DOWN_BY_ADDR "SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 "
#define SET "SENTINEL SET mymaster "

/* NOLINTBEGIN(bugprone-suspicious-missing-comma) */
/* clang-format off */
static const char *const connection_script[] = {
    "PING", "ping", "PING hello", "PING \"\"", "PING a b", "ROLE", "ROLE x",
    "NOSUCH", "NOSUCH a b", "nosuch \"a\\r\\nb\"", "GET k", "SET k v", "SELECT 0", "ECHO x",
    "CONFIG GET *", "MULTI", "LATENCY LATEST", "SLOWLOG LEN", "\"\"",
    "AUTH", "AUTH x", "AUTH default x", "AUTH nobody x", "AUTH a b c",
    "PUBLISH", "PUBLISH other x", "PUBLISH __sentinel__:hello garbled", "PUBLISH a b c",
    "SHUTDOWN nonsense", "SHUTDOWN ABORT",
    "HELLO", "HELLO 1", "HELLO 4", "HELLO x", "HELLO 3 AUTH", "HELLO 3 AUTH default",
    "HELLO 3 NOSUCH", "HELLO 3 SETNAME", "HELLO 3 SETNAME \"a b\"", "HELLO 3 AUTH nobody x",
    "CLIENT GETNAME", "HELLO 3 AUTH default any SETNAME named", "CLIENT GETNAME", "HELLO 2",
    "SENTINEL GET-MASTER-ADDR-BY-NAME none", "QUIT", "QUIT now",
    "SHUTDOWN SAVE NOSAVE", NULL};

static const char *const client_script[] = {
    "CLIENT", "CLIENT NOSUCH", "CLIENT MAINT_NOTIFICATIONS ON", "shape CLIENT ID", "CLIENT ID x",
    "CLIENT GETNAME", "CLIENT SETNAME", "CLIENT SETNAME \"a b\"", "CLIENT SETNAME \"a\\nb\"",
    "CLIENT SETNAME one", "CLIENT GETNAME", "CLIENT GETNAME x", "CLIENT INFO", "CLIENT INFO x",
    "shape CLIENT LIST", "CLIENT LIST TYPE pubsub", "CLIENT LIST TYPE nosuch", "CLIENT LIST x",
    "CLIENT LIST ID 999999", "CLIENT LIST ID x", "CLIENT SETNAME \"\"", "CLIENT GETNAME",
    "CLIENT SETINFO LIB-NAME test", "CLIENT SETINFO LIB-VER 1.0", "CLIENT CAPA redirect",
    "CLIENT TRACKING ON OPTIN", "CLIENT TRACKING OFF", "CLIENT TRACKING", "CLIENT NO-EVICT ON",
    "CLIENT NO-EVICT", "CLIENT KILL", "CLIENT KILL 127.0.0.1:1", "CLIENT KILL ID 999999",
    "CLIENT KILL ID x", "CLIENT KILL ADDR 127.0.0.1:1", "CLIENT KILL TYPE nosuch",
    "CLIENT KILL USER nobody", "CLIENT KILL NOSUCH x", "CLIENT KILL ID 999999 SKIPME",
    "2> SUBSCRIBE a", "CLIENT KILL TYPE pubsub", "2> PING", "ACL SETUSER u on nopass +@all",
    "AUTH u x", "CLIENT KILL USER u", "CLIENT KILL USER u SKIPME no", NULL};

static const char *const introspection_script[] = {
    "INFO sentinel", "INFO SENTINEL", "INFO replication", "INFO nosuch", "INFO server",
    "INFO clients", "INFO cpu", "INFO stats", "INFO", "INFO all", "INFO default",
    "INFO everything", "INFO server clients", "INFO sentinel nosuch",
    "shape COMMAND COUNT", "COMMAND COUNT x", "COMMAND NOSUCH", "COMMAND INFO nosuch",
    "COMMAND INFO ping", "COMMAND INFO subscribe nosuch", "COMMAND DOCS nosuch",
    "COMMAND DOCS ping", "COMMAND LIST FILTERBY PATTERN pin*", "COMMAND LIST x", "COMMAND LIST",
    "COMMAND", "SENTINEL HELP", "SENTINEL HELP x", NULL};

static const char *const lookup_script[] = {
    "SENTINEL", "SENTINEL NOSUCH", "SENTINEL nosuch a", "SENTINEL MYID", "SENTINEL MYID x",
    "SENTINEL MASTERS", "SENTINEL MASTERS x", "SENTINEL MASTER mymaster", "SENTINEL MASTER",
    "SENTINEL MASTER none", "SENTINEL MASTER MYMASTER", "SENTINEL MASTER mymaster x",
    "SENTINEL REPLICAS mymaster", "SENTINEL REPLICAS", "SENTINEL REPLICAS none",
    "SENTINEL SLAVES mymaster", "SENTINEL SLAVES", "SENTINEL SLAVES none",
    "SENTINEL SENTINELS mymaster", "SENTINEL SENTINELS", "SENTINEL SENTINELS none",
    "SENTINEL GET-MASTER-ADDR-BY-NAME mymaster", "sentinel get-master-addr-by-name mymaster",
    "SENTINEL GET-MASTER-ADDR-BY-NAME none", "SENTINEL GET-MASTER-ADDR-BY-NAME",
    "SENTINEL PRIMARY mymaster", "SENTINEL PRIMARIES", "SENTINEL GET-PRIMARY-ADDR-BY-NAME mymaster",
    "SENTINEL CKQUORUM mymaster", "SENTINEL CKQUORUM none", "SENTINEL CKQUORUM",
    "shape SENTINEL INFO-CACHE mymaster", "shape SENTINEL INFO-CACHE", "SENTINEL INFO-CACHE none",
    "SENTINEL PENDING-SCRIPTS", "SENTINEL PENDING-SCRIPTS x",
    DOWN_BY_ADDR "{master} 0 *", DOWN_BY_ADDR "{spare} 0 *", DOWN_BY_ADDR "{replica} 0 *",
    DOWN_BY_ADDR "x 0 *", DOWN_BY_ADDR "{master} x *", DOWN_BY_ADDR "{master} 0",
    "SENTINEL IS-PRIMARY-DOWN-BY-ADDR 127.0.0.1 {master} 0 *", DOWN_BY_ADDR "{spare} 5 " PEER_ID,
    DOWN_BY_ADDR "{master} 5 " PEER_ID, DOWN_BY_ADDR "{master} 5 " PEER_ID,
    DOWN_BY_ADDR "{master} 4 " PEER_ID, DOWN_BY_ADDR "{master} 5 " OWN_ID,
    DOWN_BY_ADDR "{master} 6 *", NULL};

static const char *const group_script[] = {
    "2> SUBSCRIBE +set +monitor -monitor +reset-master",
    "SENTINEL SET", "SENTINEL SET mymaster", SET "quorum", "SENTINEL SET none quorum 1",
    SET "nosuch 1", SET "quorum 0", SET "quorum x", SET "quorum -1", SET "quorum 3", "2> ",
    "SENTINEL CKQUORUM mymaster", SET "QUORUM 2", SET "down-after-milliseconds 0",
    SET "down-after-milliseconds 1.5", SET "failover-timeout 0", SET "parallel-syncs 0",
    SET "parallel-syncs x", SET "master-reboot-down-after-period -1", "2> ",
    SET "down-after-milliseconds 7000 failover-timeout 9000 parallel-syncs 3", "2> ",
    SET "master-reboot-down-after-period 500", "2> ", SET "rename-command CONFIG",
    SET "rename-command CONFIG other", "2> ", SET "rename-command CONFIG CONFIG",
    SET "rename-command \"\" x", SET "notification-script /bin/true",
    SET "client-reconfig-script /bin/true", "2> ", "SENTINEL MASTER mymaster",
    "SENTINEL MONITOR", "SENTINEL MONITOR other 127.0.0.1 {spare}",
    "SENTINEL MONITOR other 127.0.0.1 {spare} 0", "SENTINEL MONITOR other 127.0.0.1 {spare} x",
    "SENTINEL MONITOR other 127.0.0.1 x 1",
    "SENTINEL MONITOR mymaster 127.0.0.1 0 1",
    "SENTINEL MONITOR other 127.0.0.1 65536 1", "SENTINEL MONITOR other localhost {spare} 1",
    "SENTINEL MONITOR mymaster 127.0.0.1 {spare} 1", "SENTINEL MONITOR other 127.0.0.1 {spare} 1",
    "2> ", "SENTINEL GET-MASTER-ADDR-BY-NAME other", "SENTINEL REPLICAS other",
    "SENTINEL SENTINELS other", "SENTINEL CKQUORUM other", "SENTINEL SET other auth-user someone",
    "2> ", "SENTINEL SET other auth-pass secret", "2> ",
    "SENTINEL SET other auth-user \"\" auth-pass \"\"", "2> ", "SENTINEL FAILOVER",
    "SENTINEL FAILOVER none", "SENTINEL FAILOVER other", "SENTINEL FAILOVER other nonsense",
    "SENTINEL RESET", "SENTINEL RESET none", "SENTINEL RESET a b", "SENTINEL RESET oth?r", "2> ",
    "SENTINEL REMOVE", "SENTINEL REMOVE none", "SENTINEL REMOVE other", "2> ",
    "SENTINEL REMOVE other", "SENTINEL FLUSHCONFIG", "SENTINEL FLUSHCONFIG x",
    "raw SENTINEL RESET *\r\nSENTINEL REPLICAS mymaster\r\nSENTINEL SENTINELS mymaster\r\n", "2> ",
    "SENTINEL REMOVE mymaster", "SENTINEL MASTERS", "ROLE", "INFO sentinel", NULL};

static const char *const outage_script[] = {
    "SENTINEL MONITOR dead 127.0.0.1 {dead} 2", "2> SUBSCRIBE +sdown +odown",
    "SENTINEL SET dead down-after-milliseconds 100", "until down SENTINEL MASTER dead", "2> ",
    "SENTINEL GET-MASTER-ADDR-BY-NAME dead", DOWN_BY_ADDR "{dead} 0 *", "SENTINEL CKQUORUM dead",
    "SENTINEL REPLICAS dead", "shape SENTINEL INFO-CACHE dead", "SENTINEL FAILOVER dead",
    "SENTINEL REMOVE mymaster", "INFO sentinel", "SENTINEL MASTERS", "ROLE", NULL};

static const char *const settings_script[] = {
    "SENTINEL CONFIG", "SENTINEL CONFIG GET", "SENTINEL CONFIG NOSUCH x", "SENTINEL CONFIG GET *",
    "SENTINEL CONFIG GET nosuch", "SENTINEL CONFIG GET announce-port",
    "SENTINEL CONFIG GET ANNOUNCE-IP", "SENTINEL CONFIG GET *-hostnames",
    "SENTINEL CONFIG SET announce-port", "SENTINEL CONFIG SET nosuch 1",
    "SENTINEL CONFIG SET announce-port x", "SENTINEL CONFIG SET announce-port 65536",
    "SENTINEL CONFIG SET announce-port -1", "SENTINEL CONFIG SET announce-port 0",
    "SENTINEL CONFIG SET resolve-hostnames maybe", "SENTINEL CONFIG SET resolve-hostnames YES",
    "SENTINEL CONFIG SET announce-hostnames yes", "SENTINEL CONFIG SET announce-ip 127.0.0.1",
    "SENTINEL CONFIG SET sentinel-user someone", "SENTINEL CONFIG SET sentinel-pass \"a b\"",
    "SENTINEL CONFIG GET *", "SENTINEL CONFIG SET sentinel-user \"\"",
    "SENTINEL CONFIG GET sentinel-user", "SENTINEL DEBUG", "SENTINEL DEBUG nosuch 1",
    "SENTINEL DEBUG ping-period", "SENTINEL DEBUG ping-period x", "SENTINEL DEBUG ping-period 0",
    "SENTINEL DEBUG ping-period 500 info-period 900", "SENTINEL DEBUG",
    "SENTINEL SIMULATE-FAILURE", "SENTINEL SIMULATE-FAILURE help",
    "SENTINEL SIMULATE-FAILURE nosuch", "SENTINEL SIMULATE-FAILURE crash-after-election",
    "INFO sentinel", "SENTINEL SIMULATE-FAILURE crash-after-election crash-after-promotion",
    "INFO sentinel", "SHUTDOWN NOSAVE", NULL};

static const char *const subscriber_script[] = {
    "SUBSCRIBE", "PSUBSCRIBE", "UNSUBSCRIBE", "PUNSUBSCRIBE", "UNSUBSCRIBE a b", "PUNSUBSCRIBE a*",
    "SUBSCRIBE a", "SUBSCRIBE a +set \"\"", "PSUBSCRIBE [-+]s?t", "PSUBSCRIBE [-+]s?t nothing*",
    "PING", "PING x", "PING a b", "SENTINEL MYID", "ROLE", "NOSUCH", "CLIENT GETNAME", "AUTH x",
    "2> " SET "quorum 2", "", "UNSUBSCRIBE never", "UNSUBSCRIBE a \"\"", "UNSUBSCRIBE",
    "UNSUBSCRIBE", "PING", "2> " SET "quorum 2", "", "PUNSUBSCRIBE nothing*", "PUNSUBSCRIBE",
    "PING", "SENTINEL MYID", "SUBSCRIBE a", "HELLO 3", "QUIT", NULL};

static const char *const framing_script[] = {
    "raw PING\r\n", "raw PING\n", "raw \r\n\r\nPING\r\n", "raw  \t ping \t a \r\n",
    "raw PING \"a b\"\r\n", "raw PING 'a b'\r\n", "raw PING \"\\x41\\n\\\"\"\r\n",
    "raw PING 'it\\'s'\r\n", "raw PING \"\"\r\n", "raw PING a\"b c\"\r\n", "raw PING \"open\r\n",
    "raw PING \"a\"b\r\n", "raw PING\r\nNOSUCH\r\n*1\r\n$4\r\nROLE\r\nPING a b\r\nPING z\r\n",
    "raw SENTINEL get-master-addr-by-name mymaster\r\nQUIT\r\nPING\r\n",
    "raw SENTINEL FLUSHCONFIG\r\nPING 1\r\n" SET "quorum 2\r\nPING 2\r\n",
    "raw *0\r\nPING\r\n", "raw *-1\r\nPING\r\n", "raw *x\r\n", "raw *99999999999\r\n",
    "raw *1\r\n:1\r\n", "raw *1\r\n*1\r\n", "raw *1\r\n$x\r\n", "raw *1\r\n$-1\r\n",
    "raw *1\r\n$99999999999\r\n", "raw PING\r\n*1\r\n+PING\r\n", "raw $4\r\nPING\r\n",
    "raw POST / HTTP/1.1\r\n", "raw Host: localhost\r\n", NULL};

static const char *const password_script[] = {
    "2> PING", "2> SENTINEL MASTERS", "2> SUBSCRIBE a", "2> INFO", "2> NOSUCH", "2> SENTINEL",
    "2> SENTINEL NOSUCH", "2> CLIENT SETNAME a", "2> HELLO", "2> HELLO 3", "2> HELLO 9",
    "2> HELLO 3 AUTH default wrong", "2> AUTH wrong", "2> AUTH \"\"", "2> AUTH default wrong",
    "2> AUTH nobody secret", "2> AUTH a b c", "2> QUIT", "2> raw *11\r\n",
    "2> raw *1\r\n$20000\r\n", "2> AUTH secret", "2> PING", "2> AUTH wrong", "2> PING",
    "2> raw *x\r\n", "2> HELLO 3 AUTH default secret", "2> ACL WHOAMI", "ACL LIST", "ACL GETUSER default", NULL};

static const char *const user_script[] = {
    "ACL", "ACL NOSUCH", "ACL WHOAMI", "ACL WHOAMI x", "ACL USERS", "ACL LIST", "ACL GETUSER",
    "ACL GETUSER default", "ACL GETUSER nobody", "ACL SETUSER", "ACL DELUSER",
    "ACL DELUSER default", "ACL DELUSER nobody", "ACL SETUSER \"a b\"", "ACL SETUSER u nonsense",
    "ACL SETUSER u +nosuch", "ACL SETUSER u +@nosuch", "ACL SETUSER u +sentinel|nosuch",
    "ACL SETUSER u #abc", "ACL SETUSER u <absent", "ACL SETUSER u allchannels &a", "ACL USERS",
    "ACL SETUSER u", "ACL LIST", "ACL GETUSER u", "2> AUTH u x", "ACL SETUSER u >pass",
    "2> AUTH u pass", "ACL SETUSER u on #" SHA256_OF_TEST, "2> AUTH u test", "2> AUTH u pass",
    "2> PING", "2> SENTINEL MYID", "2> ACL WHOAMI", "2> HELLO",
    "ACL SETUSER u +sentinel|myid", "ACL GETUSER u", "ACL SETUSER u +ping", "2> PING", "2> SENTINEL MYID",
    "2> SENTINEL MASTERS", "ACL SETUSER u +sentinel -sentinel|set", "2> SENTINEL CKQUORUM mymaster",
    "2> " SET "quorum 2", "ACL SETUSER u +@all -@dangerous", "2> ROLE", "2> INFO sentinel",
    "2> SENTINEL MYID", "2> CLIENT GETNAME", "2> CLIENT KILL ID 999999", "2> ACL USERS",
    "ACL SETUSER u nocommands +@connection +@pubsub", "2> PING", "2> ROLE", "2> SUBSCRIBE +sdown",
    "2> PUBLISH __sentinel__:hello x", "ACL SETUSER u &+s* ~* %R~k*", "ACL SETUSER u &+s* ~*",
    "2> SUBSCRIBE +sdown other", "2> PSUBSCRIBE +sd*", "2> PSUBSCRIBE +s*", "2> SUBSCRIBE +sdown",
    "ACL SETUSER u resetchannels", "2> PING", "ACL SETUSER u <pass", "2> AUTH u pass",
    "2> AUTH u test", "ACL SETUSER u off", "2> PING", "2> AUTH u test",
    "ACL SETUSER u reset on nopass allcommands allkeys allchannels", "ACL LIST", "2> AUTH u any",
    "ACL USERS", "ACL DELUSER u nobody", "2> PING", "ACL USERS", NULL};
/* clang-format on */
/* NOLINTEND(bugprone-suspicious-missing-comma) */

/* ---- Text ---- */

static const char *take_line(const char **text)
{
    const int length = (int)strcspn(*text, "\n");
    const char *line = textf("%.*s", length, *text);
    *text += length + ((*text)[length] != '\0');
    return line;
}

/* Whether the lines of `part`, less those that match `except`, are in `whole` in that order. */
static bool is_within(const char *part, const char *whole, const char *except)
{
    while (*part) {
        const char *line = take_line(&part);
        bool found = pattern_matches(except, line);
        while (!found && *whole)
            found = text_is(take_line(&whole), line);
        if (!found)
            return false;
    }
    return true;
}

static int compare_lines(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Takes the lines that match to the end, sorted. */
static const char *set_aside(const char *lines, const char *pattern)
{
    const char **moved = scratch(sizeof *moved * (size_t)(text_count(lines, "\n") + 1));
    size_t count = 0;
    const char *text = "";
    while (*lines) {
        const char *line = take_line(&lines);
        if (pattern_matches(pattern, line))
            moved[count++] = line;
        else
            text = textf("%s%s\n", text, line);
    }
    qsort((void *)moved, count, sizeof *moved, compare_lines);
    for (size_t i = 0; i < count; i++)
        text = textf("%s%s\n", text, moved[i]);
    return text;
}

static bool is_intended(const char *input, const char *stock, const char *ours)
{
    for (int i = 0; i < COUNT_OF(differences); i++) {
        const struct difference *d = &differences[i];
        if (!pattern_matches(d->input, input))
            continue;
        switch (d->tolerance) {
        case CHANGES:
            stock = pattern_replace(stock, d->pattern, "");
            ours = pattern_replace(ours, d->pattern, "");
            break;
        case MOVES:
            stock = set_aside(stock, d->pattern);
            ours = set_aside(ours, d->pattern);
            break;
        case OMITS:
            return text_count(ours, "\n") > 1 && is_within(ours, stock, d->pattern);
        case REPLACES:
            return pattern_matches(d->pattern, ours);
        }
    }
    return text_is(stock, ours);
}

/* Prints the two if they differ by accident. */
static bool agree(const char *input, const char *stock, const char *ours)
{
    if (is_intended(input, stock, ours))
        return true;
    printf("differs: %s\n  stock: %.1500s\n  ours:  %.1500s\n",
           pattern_replace(input, "(\r?\n)", "\\n"), pattern_replace(stock, "(\n)", " | "),
           pattern_replace(ours, "(\n)", " | "));
    fflush(stdout);
    return false;
}

/* ---- Replies ---- */

struct session {
    struct cluster *cluster;
    struct conn *conn[2];
    int protocol, dead_port;
};

static bool take_prefix(const char **line, const char *prefix)
{
    const bool there = strncmp(*line, prefix, strlen(prefix)) == 0;
    *line += there ? strlen(prefix) : 0;
    return there;
}

/* An unknown command is answered in every state of a connection, so it marks the end of what a
 * line has caused. The second connection does not log in by itself. */
static const char *play(struct session *session, const char *line)
{
    struct node *const *server = session->cluster->server;
    const struct node *sentinel = session->cluster->sentinel[0];
    line = pattern_replace(line, "(\\{master})", textf("%d", server[0]->port));
    line = pattern_replace(line, "(\\{replica})", textf("%d", server[1]->port));
    line = pattern_replace(line, "(\\{spare})", textf("%d", server[2]->port));
    line = pattern_replace(line, "(\\{dead})", textf("%d", session->dead_port));
    const bool second = take_prefix(&line, "2> ");
    const bool types_only = take_prefix(&line, "shape ");
    if (take_prefix(&line, "until down "))
        AWAIT(text_has(ask(sentinel, "%s", line)->raw, "s_down"));
    const bool raw = take_prefix(&line, "raw ") || !*line;

    struct conn **conn = &session->conn[second];
    if (!*conn || conn_is_closed(*conn)) {
        *conn = second ? conn_open(sentinel->address, sentinel->port, REPLY_LIMIT_MS)
                       : node_open(sentinel, REPLY_LIMIT_MS);
        ck_assert_msg(*conn != NULL, "cannot connect before: %s", line);
        conn_close_at_finish(*conn);
        conn_ask(*conn, "HELLO %d", session->protocol);
    }
    const char *bytes = textf("%s%s", raw ? line : command_bytes(line), command_bytes("the-end"));
    conn_send_raw(*conn, bytes, strlen(bytes));
    const char *text = "";
    const struct reply *reply = NULL;
    while ((reply = conn_read(*conn))->type != REPLY_NONE && !text_has(reply->text, "'the-end'"))
        text = textf("%s%s", text, reply_lines(reply, types_only));
    for (int i = 0; i < COUNT_OF(volatile_values); i++)
        text = pattern_replace(text, volatile_values[i], "#");
    if (reply->type == REPLY_NONE)
        return textf("%s%s\n", text, conn_is_closed(*conn) ? "closed" : "silent");
    return text;
}

static void require_stock_7_0(const struct node *server)
{
    const char *version = node_info(server, "redis_version");
    if (fnmatch("7.0.*", version, 0) != 0)
        harness_skip("the replies to match are those of Redis 7.0, not %s", version);
}

/* Both kinds run in turn on the same ports, files and servers, so none of those needs masking. */
static void compare_replies(const char *const script[], int protocol, const char *password)
{
    enum { LINES_MAX = 128 };
    struct cluster *c = CLUSTER_NEW(.replicas = 1, .sentinels = 2, .down_after_ms = NONE,
                                    .sentinel_password = password);
    cluster_add_server(c, NULL);
    cluster_start_servers(c);
    require_stock_7_0(c->server[0]);
    node_configure(c->sentinel[0], "sentinel myid " OWN_ID);
    node_configure(c->sentinel[1], "sentinel myid " PEER_ID);
    const char *config[] = {file_text(c->sentinel[0]->config), file_text(c->sentinel[1]->config)};

    const int dead_port = port_reserve();
    const char *replies[NODE_STOCK + 1][LINES_MAX] = {0};
    for (enum node_kind kind = NODE_OURS; kind <= NODE_STOCK; kind++) {
        for (int i = 0; i < COUNT_OF(config); i++) {
            node_stop(c->sentinel[i]);
            file_put(c->sentinel[i]->config, "%s", config[i]);
            mixed_set_kind(c, c->sentinel[i], kind);
        }
        cluster_start_sentinels(c);
        cluster_await_discovery(c);
        struct session session = {.cluster = c, .protocol = protocol, .dead_port = dead_port};
        for (int i = 0; script[i]; i++) {
            ck_assert_int_lt(i, LINES_MAX);
            replies[kind][i] = play(&session, script[i]);
        }
    }
    int accidents = 0;
    for (int i = 0; script[i]; i++)
        accidents += !agree(script[i], replies[NODE_STOCK][i], replies[NODE_OURS][i]);
    ck_assert_msg(accidents == 0, "%d replies differ in RESP%d", accidents, protocol);
}

TEST_EACH(connection_commands_match_stock, 2)
{
    compare_replies(connection_script, 2 + _i, NULL);
}

TEST_EACH(client_commands_match_stock, 2)
{
    compare_replies(client_script, 2 + _i, NULL);
}

TEST_EACH(info_and_command_match_stock, 2)
{
    compare_replies(introspection_script, 2 + _i, NULL);
}

TEST_EACH(lookups_and_votes_match_stock, 2)
{
    compare_replies(lookup_script, 2 + _i, NULL);
}

TEST_EACH(changes_to_groups_match_stock, 2)
{
    compare_replies(group_script, 2 + _i, NULL);
}

TEST_EACH(a_master_that_is_down_is_shown_as_by_stock, 2)
{
    compare_replies(outage_script, 2 + _i, NULL);
}

TEST_EACH(global_settings_match_stock, 2)
{
    compare_replies(settings_script, 2 + _i, NULL);
}

TEST_EACH(subscriptions_match_stock, 2)
{
    compare_replies(subscriber_script, 2 + _i, NULL);
}

TEST_EACH(inline_pipelined_and_broken_requests_match_stock, 2)
{
    compare_replies(framing_script, 2 + _i, NULL);
}

TEST_EACH(password_checks_match_stock, 2)
{
    compare_replies(password_script, 2 + _i, "secret");
}

TEST_EACH(users_and_their_rights_match_stock, 2)
{
    compare_replies(user_script, 2 + _i, NULL);
}

/* ---- Events ---- */

/* A line for each event on the channels that match, with names in place of ports and ids. */
static const char *story(const struct cluster *c, struct watch *watch, const char *channels)
{
    const char *text = "";
    const struct event *event = NULL;
    for (int i = 0; (event = watch_event(watch, i)); i++)
        if (pattern_matches(channels, event->channel))
            text = textf("%s%s %s\n", text, event->channel, event->text);
    for (int i = 0; i < c->servers; i++)
        text = pattern_replace(text, textf("[ :](%d)", c->server[i]->port), c->server[i]->name);
    for (int i = 0; i < c->sentinels; i++) {
        const struct node *sentinel = c->sentinel[i];
        text = pattern_replace(text, textf("(%s)", must(sentinel, "SENTINEL MYID")->text), "id");
        text = pattern_replace(text, textf(" (%d)", sentinel->port), sentinel->name);
    }
    return text;
}

struct stories {
    const char *leader, *observer;
};

/* Whether a sentinel sees a server's own ups and downs before the failover moves on is a race, so
 * those events are compared only as far as each must happen. */
static struct stories fail_over(enum node_kind kind, enum fault fault)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 2, .stock = kind == NODE_STOCK ? ALL_STOCK : 0);
    node_configure(c->server[1], "replica-priority 1");
    cluster_start(c);
    require_stock_7_0(c->server[0]);
    struct watch *leader = watch_start(c->sentinel[0]);
    struct watch *observer = watch_start(c->sentinel[1]);
    mixed_fail_over(c, c->sentinel[0], fault);
    watch_await(leader, "+failover-end", NULL);
    AWAIT(watch_count(leader, "+slave", NULL) >= 2 && watch_count(observer, "+slave", NULL) >= 2);
    return (struct stories){
        story(c, leader, "failover|epoch|leader|slave$|slave-reconf|switch|\\+odown"),
        story(c, observer, "failover|epoch|leader|\\+slave$|switch|config-update")};
}

TEST_EACH(the_events_of_a_failover_match_stock, FAULTS)
{
    const char *cause = (const char *const[]){"crash", "freeze", "plan"}[_i];
    const struct stories stock = fail_over(NODE_STOCK, (enum fault)_i);
    const struct stories ours = fail_over(NODE_OURS, (enum fault)_i);
    const bool leaders = agree(textf("leader of a %s", cause), stock.leader, ours.leader);
    const bool observers = agree(textf("observer of a %s", cause), stock.observer, ours.observer);
    ck_assert(leaders && observers);
    ck_assert_msg(
        pattern_matches("^\\+promoted-slave .*\n(\\+failover-state.*\n)?\\+switch-master .*\n"
                        "\\+slave ",
                        ours.leader),
        "the announcement does not follow the promotion:\n%s", ours.leader);
}
