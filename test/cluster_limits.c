/* What a client may cost: each limit is met with a refusal, and the sentinel carries on. */
#include "harness.h"
#include "suites.h"

#include <string.h>
#include <sys/socket.h>

static const char no_room[] = "ERR max number of clients reached";

static struct conn *connect_to(const struct node *sentinel)
{
    struct conn *conn = conn_open(sentinel->address, sentinel->port, REPLY_LIMIT_MS);
    ck_assert_ptr_nonnull(conn);
    conn_close_at_finish(conn);
    return conn;
}

/* Connects until it is refused, and returns the last connection that was served. */
static struct conn *fill(const struct node *sentinel)
{
    for (struct conn *last = NULL;;) {
        struct conn *conn = connect_to(sentinel);
        const struct reply *reply = conn_ask(conn, "PING");
        if (reply->type != REPLY_STATUS) {
            ck_assert_str_eq(reply->text, no_room);
            return last;
        }
        last = conn;
    }
}

/* Sends requests and reads nothing, until the sentinel has stopped taking them. */
static void flood(struct conn *conn, const char *request)
{
    const size_t size = strlen(request), batch = 1000 * size;
    char *bytes = scratch(batch);
    for (size_t i = 0; i < batch; i++)
        bytes[i] = request[i % size];
    size_t total = 0;
    for (double taken_ms = clock_ms(); clock_ms() < taken_ms + 300;) {
        const ssize_t sent =
            send(conn_fd(conn), bytes + total % size, batch - size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent > 0) {
            total += (size_t)sent;
            taken_ms = clock_ms();
        } else {
            sleep_ms(5);
        }
        ck_assert_uint_lt(total, 200U << 20);
    }
}

TEST(an_oversized_or_broken_request_costs_only_its_connection)
{
    const struct node *s =
        CLUSTER(.replicas = NONE, .sentinels = 1, .sentinel_password = "pw")->sentinel[0];
    const struct {
        bool logged_in;
        const char *bytes, *cause;
    } cases[] = {
        {true, "*1\r\n$100000000\r\n", "invalid bulk length"},
        {true, "*100000000\r\n", "invalid multibulk length"},
        {true, "*1\r\n*1\r\n", "expected '$', got '*'"},
        {true, textf("%065536d", 0), "too big inline request"},
        {false, "*11\r\n", "unauthenticated multibulk length"},
        {false, "*1\r\n$20000\r\n", "unauthenticated bulk length"},
        {false, textf("%016384d", 0), "too big inline request"},
    };
    struct conn *bystander = node_connect(s);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct conn *conn = cases[i].logged_in ? node_connect(s) : connect_to(s);
        conn_send_raw(conn, cases[i].bytes, strlen(cases[i].bytes));
        ck_assert_str_eq(conn_read(conn)->text, textf("ERR Protocol error: %s", cases[i].cause));
        ck_assert(conn_read(conn)->type == REPLY_NONE && conn_is_closed(conn));
    }
    ck_assert_uint_eq(conn_ask(bystander, "PING %060000d", 0)->length, 60000);
}

TEST(a_client_that_does_not_read_is_paused_and_loses_nothing)
{
    const struct cluster *c = CLUSTER(.sentinels = 1);
    struct conn *conn = node_connect(c->sentinel[0]);
    flood(conn, "SENTINEL MASTERS\r\n");
    node_kill(c->server[0]);
    cluster_await_failover(c, 0, c->server[0]);
    const char *line = must(c->sentinel[0], "CLIENT LIST")->text;
    for (; (line = strstr(line, " qbuf=")) != NULL; line++) {
        ck_assert_int_lt(text_number(line + strlen(" qbuf=")), 200000);
        ck_assert_int_lt(text_number(strstr(line, " obl=") + strlen(" obl=")), 300000);
    }
    for (int i = 0; i < 30000; i++)
        ck_assert_int_eq(conn_skip(conn), REPLY_ARRAY);
}

TEST(a_client_that_shuts_its_end_while_it_waits_for_a_turn_is_answered)
{
    const struct cluster *c = CLUSTER(.replicas = NONE, .sentinels = 1);
    struct conn *hog = node_connect(c->sentinel[0]);
    for (int round = 0; round < 20; round++) {
        struct conn *conn = node_connect(c->sentinel[0]);
        conn_ask(conn, "SENTINEL DEBUG");
        must(c->server[0], "CLIENT KILL TYPE normal");
        for (int i = 0; i < 50; i++)
            conn_send(hog, "COMMAND DOCS");
        conn_send(conn, "PING");
        shutdown(conn_fd(conn), SHUT_WR);
        ck_assert_str_eq(conn_read(conn)->text, "PONG");
        for (int i = 0; i < 50; i++)
            ck_assert_int_eq(conn_skip(hog), REPLY_ARRAY);
    }
}

TEST(a_subscriber_that_does_not_read_is_dropped)
{
    const struct node *s = CLUSTER(.replicas = NONE, .sentinels = 1)->sentinel[0];
    struct conn *slow = node_connect(s), *admin = node_connect(s);
    char stars[257] = "";
    for (size_t i = 0; i < 256; i++) {
        stars[i] = '*';
        conn_ask(slow, "PSUBSCRIBE %s", stars);
    }
    for (int round = 0; node_info_number(s, "pubsub_patterns") > 0; round++) {
        ck_assert_int_lt(round, 100);
        for (int i = 0; i < 50; i++)
            conn_send(admin, "SENTINEL SET " MASTER " quorum 1");
        for (int i = 0; i < 50; i++)
            ck_assert_str_eq(conn_read(admin)->text, "OK");
    }
    ck_assert_str_eq(must(s, "CLIENT LIST TYPE pubsub")->text, "");
}

TEST(subscriptions_are_limited_for_one_client_and_for_all)
{
    const struct node *s = CLUSTER(.replicas = NONE, .sentinels = 1)->sentinel[0];
    struct conn *conn = NULL;
    for (int i = 0; i < 1024; i++) {
        if (i % 256 == 0)
            conn = node_connect(s);
        ck_assert_int_eq(reply_at(conn_ask(conn, "PSUBSCRIBE p%d", i), 2)->integer, i % 256 + 1);
    }
    ck_assert_int_eq(conn_ask(conn, "SUBSCRIBE more")->type, REPLY_ERROR);
    ck_assert_int_eq(ask(s, "PSUBSCRIBE new")->type, REPLY_ERROR);
    ck_assert_int_eq(ask(s, "SUBSCRIBE %0257d", 0)->type, REPLY_ERROR);
    must(s, "PSUBSCRIBE p0");
    conn_close(conn);
    AWAIT(ask(s, "PSUBSCRIBE new")->type == REPLY_ARRAY);
}

TEST(peers_get_in_past_maxclients)
{
    struct cluster *c = CLUSTER(.sentinels = 2, .replicas = 1, .sentinel_config = "maxclients 8\n");
    struct conn *inside = node_connect(c->sentinel[0]);
    node_kill(c->sentinel[1]);
    AWAIT(text_is(info_field(conn_ask(inside, "INFO")->text, "connected_clients"), "1"));
    fill(c->sentinel[0]);
    ck_assert_str_eq(conn_read(connect_to(c->sentinel[0]))->text, no_room);
    struct conn *unknown = connect_to(c->sentinel[0]);
    conn_ask(unknown, "CLIENT SETNAME sentinel-00000000-cmd");
    ck_assert_str_eq(conn_ask(unknown, "PING")->text, no_room);
    for (int i = 0; i < 40; i++)
        connect_to(c->sentinel[0]);

    node_start(c->sentinel[1]);
    AWAIT(reply_at(must(c->sentinel[1], "SENTINEL STATUS"), 0)->integer == 1);
    AWAIT(reply_at(conn_ask(inside, "SENTINEL STATUS"), 0)->integer == 1);
    node_kill(c->server[0]);
    AWAIT(named_port(c->sentinel[1], MASTER) == c->server[1]->port);
}

TEST(clients_leave_descriptors_for_links_and_saves)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1);
    struct node *s = c->sentinel[0];
    cluster_start_servers(c);
    node_spawn(s, ARGV("sh", "-c", "ulimit -n 200 && exec \"$0\" \"$1\"", s->program, s->config));
    node_await_up(s);
    cluster_await_discovery(c);
    struct conn *inside = fill(s);
    node_kill(c->server[0]);
    AWAIT(server_follows(c->server[1], c->server[2]) || server_follows(c->server[2], c->server[1]));
    ck_assert_str_eq(conn_ask(inside, "SENTINEL FLUSHCONFIG")->text, "OK");
}

TEST(timeout_closes_idle_clients_but_not_subscribers)
{
    const struct node *s =
        CLUSTER(.replicas = NONE, .sentinels = 1, .sentinel_config = "timeout 1\n")->sentinel[0];
    struct conn *listener = node_connect(s);
    conn_ask(listener, "SUBSCRIBE a");
    struct conn *idle = node_connect(s);
    ck_assert(conn_read(idle)->type == REPLY_NONE && conn_is_closed(idle));
    ck_assert_str_eq(reply_at(conn_ask(listener, "PING"), 0)->text, "pong");
}
