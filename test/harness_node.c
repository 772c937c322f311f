#include "harness.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { ASK_ATTEMPTS = 5, SIGNALLED = 128 };

void node_configure(const struct node *node, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    file_append(node->config, "%s\n", vtextf(format, arguments));
    va_end(arguments);
}

void node_spawn(struct node *node, const char *const argv[])
{
    const char *const usual[] = {node->program, node->config,
                                 node->kind == NODE_STOCK ? "--sentinel" : NULL, NULL};
    if (node_is_running(node))
        harness_fail("%s is already running", node->name);
    node->pid = process_start(argv ? argv : usual, node->host, node->log, node->log);
}

static bool is_up(struct node *node)
{
    if (!node_is_running(node))
        harness_fail("%s exited with status %d at start", node->name, node->status);
    return ask(node, "PING")->type != REPLY_NONE;
}

void node_await_up(struct node *node)
{
    WHILE_NOT (AWAIT_LIMIT_MS, is_up(node))
        harness_fail("%s does not answer", node->name);
}

void node_start(struct node *node)
{
    node_spawn(node, NULL);
    node_await_up(node);
}

static bool is_a_crash(int status)
{
    const int number = status - SIGNALLED;
    return number == SIGSEGV || number == SIGABRT || number == SIGBUS || number == SIGFPE ||
           number == SIGILL || number == SIGPIPE;
}

bool node_is_running(struct node *node)
{
    if (node->pid && process_ended(node->pid, &node->status)) {
        node->pid = 0;
        node->frozen = false;
        if (node->kind == NODE_OURS) {
            process_check_output(node->name, node_log(node));
            if (is_a_crash(node->status))
                harness_fail("%s crashed with signal %d", node->name, node->status - SIGNALLED);
        }
    }
    return node->pid != 0;
}

void node_signal(const struct node *node, int signal_number)
{
    if (node->pid)
        kill(node->pid, signal_number);
}

int node_await_exit(struct node *node)
{
    WHILE_NOT (AWAIT_LIMIT_MS, !node_is_running(node))
        harness_fail("%s did not exit", node->name);
    return node->status;
}

void node_kill(struct node *node)
{
    node_signal(node, SIGKILL);
    node_await_exit(node);
}

int node_stop(struct node *node)
{
    node_thaw(node);
    node_signal(node, SIGTERM);
    return node_await_exit(node);
}

void node_restart(struct node *node)
{
    node_kill(node);
    node_start(node);
}

void node_freeze(struct node *node)
{
    if (!node_is_running(node))
        harness_fail("cannot freeze %s, which is not running", node->name);
    siginfo_t change;
    node_signal(node, SIGSTOP);
    waitid(P_PID, (id_t)node->pid, &change, WSTOPPED | WEXITED | WNOWAIT);
    node->frozen = true;
}

/* A needless SIGCONT can cancel the stop that a leak check at exit waits for, and so hang it. */
void node_thaw(struct node *node)
{
    if (node->frozen)
        node_signal(node, SIGCONT);
    node->frozen = false;
}

struct conn *node_open(const struct node *node, int limit_ms)
{
    struct conn *conn = conn_open(node->address, node->port, limit_ms);
    if (conn && node->password &&
        conn_ask(conn, "AUTH %s \"%s\"", node->user ? node->user : "", node->password)->type ==
            REPLY_NONE) {
        conn_close(conn);
        return NULL;
    }
    return conn;
}

struct conn *node_connect(const struct node *node)
{
    struct conn *conn = node_open(node, REPLY_LIMIT_MS);
    if (!conn)
        harness_fail("cannot connect to %s", node->name);
    conn_close_at_finish(conn);
    return conn;
}

/* A role change drops a server's clients before it reads their commands, so that is retried. */
static const struct reply *ask_text(const struct node *node, const char *command)
{
    static const struct reply refused = {.text = "cannot connect", .integer = -1, .raw = ""};
    /* Closing with a reset keeps a polling test from filling the machine with TIME_WAIT. */
    static const struct linger reset = {.l_onoff = 1};
    const struct reply *reply = &refused;
    for (int attempt = 0; attempt < ASK_ATTEMPTS; attempt++) {
        const double start_ms = clock_ms();
        struct conn *conn = node_open(node, REPLY_LIMIT_MS);
        if (conn) {
            reply = conn_ask(conn, "%s", command);
            setsockopt(conn_fd(conn), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
            conn_close(conn);
        }
        if (reply->type != REPLY_NONE || node->kind != NODE_SERVER ||
            clock_ms() - start_ms >= REPLY_LIMIT_MS)
            break;
    }
    return reply;
}

const struct reply *ask(const struct node *node, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *command = vtextf(format, arguments);
    va_end(arguments);
    return ask_text(node, command);
}

const struct reply *must(const struct node *node, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *command = vtextf(format, arguments);
    va_end(arguments);
    const struct reply *reply = ask_text(node, command);
    if (reply->type == REPLY_NONE || reply->type == REPLY_ERROR)
        harness_fail("%s: %s: %s", node->name, command, reply->text);
    return reply;
}

const char *node_info(const struct node *node, const char *key)
{
    return info_field(ask(node, "INFO")->text, key);
}

int64_t node_info_number(const struct node *node, const char *key)
{
    return text_number(node_info(node, key));
}

const char *node_log(const struct node *node)
{
    return file_text(node->log);
}

void node_await_log(const struct node *node, const char *part)
{
    WHILE_NOT (AWAIT_LIMIT_MS, text_has(node_log(node), part))
        harness_fail("%s never logged \"%s\"", node->name, part);
}

bool server_is_master(const struct node *server)
{
    return text_is(node_info(server, "role"), "master");
}

bool server_follows(const struct node *replica, const struct node *master)
{
    const char *info = ask(replica, "INFO replication")->text;
    return text_number(info_field(info, "master_port")) == master->port &&
           text_is(info_field(info, "master_link_status"), "up");
}

void server_await_sync(const struct node *replica, const struct node *master)
{
    WHILE_NOT (AWAIT_LIMIT_MS, server_follows(replica, master))
        harness_fail("%s does not follow %s", replica->name, master->name);
    /* A link is up before the stream flows. A message that changes no key shows that it does. */
    ask(master, "PUBLISH harness sync");
    const int64_t offset = node_info_number(master, "master_repl_offset");
    WHILE_NOT (AWAIT_LIMIT_MS, node_info_number(replica, "slave_repl_offset") >= offset)
        harness_fail("%s does not catch up with %s", replica->name, master->name);
}

int named_port(const struct node *sentinel, const char *name)
{
    return (int)reply_at(ask(sentinel, "SENTINEL GET-MASTER-ADDR-BY-NAME %s", name), 1)->integer;
}

const char *master_field(const struct node *sentinel, const char *name, const char *key)
{
    return reply_field(ask(sentinel, "SENTINEL MASTER %s", name), key);
}

const char *member_field(const struct node *sentinel, const char *name, const struct node *member,
                         const char *key)
{
    const char *list = member->kind == NODE_SERVER ? "REPLICAS" : "SENTINELS";
    const struct reply *records = ask(sentinel, "SENTINEL %s %s", list, name);
    return reply_field(reply_find(records, "port", textf("%d", member->port)), key);
}
