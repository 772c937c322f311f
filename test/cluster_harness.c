/* The harness itself: other tests prove nothing if it cannot see a loss or make a cut. */
#include "harness.h"
#include "suites.h"

#include <signal.h>

TEST(the_client_reads_both_protocols)
{
    const struct cluster *c =
        CLUSTER(.replicas = NONE, .sentinels = NONE, .server_password = "a b");
    struct conn *conn = node_connect(c->server[0]);
    ck_assert_int_eq(conn_ask(conn, "HSET h k \"v\\r\\n w\" empty \"\"")->integer, 2);
    ck_assert_str_eq(conn_ask(conn, "HGET h none")->raw, "$-1\r\n");
    ck_assert_int_eq(reply_get(conn_ask(conn, "HELLO 3"), "proto")->integer, 3);
    const struct reply *hash = conn_ask(conn, "HGETALL h");
    ck_assert_int_eq(hash->type, REPLY_MAP);
    ck_assert_str_eq(reply_field(hash, "k"), "v\r\n w");
    ck_assert_str_eq(info_field(conn_ask(conn, "INFO")->text, "role"), "master");
    conn_ask(conn, "SETRANGE big 3000000 x");
    ck_assert_uint_eq(conn_ask(conn, "GET big")->length, 3000001);
    node_kill(c->server[0]);
    ck_assert_int_eq(conn_ask(conn, "PING")->type, REPLY_NONE);
}

TEST(the_audit_finds_exactly_the_writes_that_a_server_lacks)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = NONE, .ipv6 = true);
    struct writer *writer = WRITER(c, .server = c->server[0]);
    server_await_sync(c->server[1], c->server[0]);
    must(c->server[1], "REPLICAOF NO ONE");
    const int64_t missed = writer_await(writer, clock_ms(), NULL)->number;
    writer_stop(writer);
    ck_assert_int_eq(writer_lost(writer, c->server[0]).count, 0);
    const struct acks lost = writer_lost(writer, c->server[1]);
    ck_assert_int_gt(lost.count, 0);
    ck_assert_int_lt(lost.count, writer_count(writer));
    ck_assert_int_le(lost.ack[0].number, missed);
}

TEST(a_gap_includes_the_write_that_was_in_flight)
{
    const struct cluster *c = CLUSTER(.replicas = NONE, .sentinels = NONE);
    struct writer *writer = WRITER(c, .server = c->server[0]);
    node_freeze(c->server[0]);
    sleep_ms(100);
    const double since_ms = clock_ms();
    sleep_ms(200);
    node_thaw(c->server[0]);
    writer_await(writer, clock_ms(), NULL);
    ck_assert_double_ge(writer_longest_gap_ms(writer, since_ms), 200);
}

TEST(a_restarted_replica_is_empty)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = NONE);
    must(c->server[0], "SET k v");
    node_restart(c->server[1]);
    server_await_sync(c->server[1], c->server[0]);
    node_kill(c->server[0]);
    node_restart(c->server[1]);
    ck_assert_int_eq(must(c->server[1], "DBSIZE")->integer, 0);
}

TEST(the_writer_and_the_watch_follow_a_failover_by_stock)
{
    const struct cluster *c = CLUSTER(.sentinels = 1, .stock = ALL_STOCK);
    struct watch *events = watch_start(c->sentinel[0]);
    struct writer *writer = WRITER(c, 0);
    node_freeze(c->server[0]);
    const struct node *promoted = cluster_await_failover(c, 0, c->server[0]);
    writer_await(writer, 0, promoted);
    watch_await(events, "+switch-master", textf("%d", promoted->port));
}

static bool reaches(int host, const struct node *node)
{
    ck_assert(host_enter(host));
    struct conn *conn = node_open(node, 500);
    const bool reached = conn != NULL;
    conn_close(conn);
    ck_assert(host_enter(0));
    return reached;
}

TEST(a_cut_parts_only_the_hosts_named)
{
    const struct cluster *c = CLUSTER(.sentinels = NONE, .hosts = 3);
    hosts_isolate(HOST(1));
    ck_assert(!reaches(2, c->server[0]));
    AWAIT(reaches(0, c->server[0]) && reaches(2, c->server[2]));
    hosts_heal();
    AWAIT(reaches(2, c->server[0]));
    hosts_cut_one_way(HOST(1), HOST(2));
    must(c->server[0], "SET k v");
    AWAIT(text_is(ask(c->server[2], "GET k")->text, "v"));
    ck_assert_int_eq(must(c->server[1], "GET k")->type, REPLY_NULL);
}

TEST(a_child_gives_its_output_and_status)
{
    const struct outcome outcome = run_shell("echo one; echo two >&2; exit 3");
    ck_assert_str_eq(outcome.out, "one\n");
    ck_assert_str_eq(outcome.err, "two\n");
    ck_assert_int_eq(outcome.status, 3);
    ck_assert_int_eq(run_shell("kill -9 $$").status, 128 + SIGKILL);
}
