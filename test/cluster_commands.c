/* The commands, as a client sees them. */
#include "harness.h"
#include "suites.h"

#include <string.h>
#include <sys/socket.h>

#define CANDIDATE "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"

static struct cluster *lone_sentinel(void)
{
    return CLUSTER(.replicas = NONE, .sentinels = 1);
}

static const char *field_names(const struct reply *record)
{
    const char *names = "";
    for (int i = 0; i < record->count; i += 2) {
        ck_assert_int_eq(reply_at(record, i + 1)->type, REPLY_BULK);
        names = textf("%s %s", names, reply_at(record, i)->text);
    }
    return names;
}

TEST_EACH(records_have_stocks_fields_in_stocks_order, 2)
{
    static const char *const lists[] = {"MASTERS", "REPLICAS " MASTER, "SENTINELS " MASTER};
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = 2, .stock = 2);
    struct conn *ours = node_connect(c->sentinel[0]), *stock = node_connect(c->sentinel[1]);
    conn_ask(ours, "HELLO %d", 2 + _i);
    conn_ask(stock, "HELLO %d", 2 + _i);
    for (int i = 0; i < COUNT_OF(lists); i++) {
        const struct reply *record = reply_at(conn_ask(ours, "SENTINEL %s", lists[i]), 0);
        const struct reply *model = reply_at(conn_ask(stock, "SENTINEL %s", lists[i]), 0);
        ck_assert_int_eq(record->type, _i == 0 ? REPLY_ARRAY : REPLY_MAP);
        ck_assert_str_eq(field_names(record), field_names(model));
        ck_assert_str_eq(reply_field(record, "flags"), reply_field(model, "flags"));
    }
}

TEST(inline_and_pipelined_requests_are_answered_in_order)
{
    const struct cluster *c = lone_sentinel();
    struct conn *conn = node_connect(c->sentinel[0]);
    const char *bytes = textf("ping\r\n\r\nSeNtInEl get-primary-addr-by-name " MASTER "\n%s"
                              "nothing \"a\\r\\nb\"\r\nsentinel|myid\r\nQUIT\r\nPING\r\n",
                              command_bytes("SENTINEL FLUSHCONFIG"));
    ck_assert(conn_send_raw(conn, bytes, strlen(bytes)));
    ck_assert_str_eq(conn_read(conn)->raw, "+PONG\r\n");
    ck_assert_int_eq(reply_at(conn_read(conn), 1)->integer, c->server[0]->port);
    ck_assert_str_eq(conn_read(conn)->raw, "+OK\r\n");
    ck_assert_str_eq(conn_read(conn)->text,
                     "ERR unknown command 'nothing', with args beginning with: 'a  b' ");
    ck_assert(text_has(conn_read(conn)->text, "ERR unknown command"));
    ck_assert_str_eq(conn_read(conn)->raw, "+OK\r\n");
    ck_assert_int_eq(conn_read(conn)->type, REPLY_NONE);
    ck_assert(conn_is_closed(conn));
}

TEST(every_command_survives_any_number_of_arguments)
{
    static const char *const words[] = {MASTER, "\"\"", "id", "1", "to", "auth", "*", "-1", "get"};
    const struct cluster *c = lone_sentinel();
    const struct reply *names = must(c->sentinel[0], "COMMAND LIST");
    uint64_t seed = 3;
    ck_assert_int_gt(names->count, 50);
    for (int i = 0; i < names->count * 8; i++) {
        char *request = textf("%s", reply_at(names, i / 8)->text), *bar = strchr(request, '|');
        if (bar != NULL)
            *bar = ' ';
        if (text_is(request, "shutdown") || text_is(request, "sentinel remove"))
            continue;
        for (int count = i % 8; count > 0; count--)
            request = textf("%s %s", request, words[random_below(&seed, COUNT_OF(words))]);
        ck_assert_msg(ask(c->sentinel[0], "%s", request)->type != REPLY_NONE, "%s", request);
    }
}

TEST(help_and_command_describe_the_same_commands)
{
    const struct node *s = lone_sentinel()->sentinel[0];
    const struct reply *all = must(s, "COMMAND");
    ck_assert_int_eq(all->count, must(s, "COMMAND COUNT")->integer);
    ck_assert_int_eq(must(s, "COMMAND DOCS")->count, 2 * all->count);
    int total = all->count;
    for (int i = 0; i < all->count; i++) {
        const int children = reply_at(reply_at(all, i), 9)->count;
        total += children;
        if (children > 0)
            ck_assert_int_eq(must(s, "%s HELP", reply_at(reply_at(all, i), 0)->text)->count,
                             1 + 2 * children);
    }
    ck_assert_int_eq(must(s, "COMMAND LIST")->count, total);
}

TEST(a_resp2_subscriber_only_listens)
{
    const struct node *s = lone_sentinel()->sentinel[0];
    struct conn *conn = node_connect(s);
    ck_assert_str_eq(conn_ask(conn, "UNSUBSCRIBE")->raw,
                     "*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0\r\n");
    ck_assert_int_eq(reply_at(conn_ask(conn, "SUBSCRIBE +set +set"), 2)->integer, 1);
    ck_assert_int_eq(reply_at(conn_read(conn), 2)->integer, 1);
    ck_assert_int_eq(reply_at(conn_ask(conn, "PSUBSCRIBE [-+]se?"), 2)->integer, 2);
    ck_assert_str_eq(conn_ask(conn, "PING")->raw, "*2\r\n$4\r\npong\r\n$0\r\n\r\n");
    ck_assert(text_has(conn_ask(conn, "ROLE")->text, "Can't execute 'role'"));
    must(s, "SENTINEL SET " MASTER " quorum 1");
    ck_assert(text_has(reply_at(conn_read(conn), 2)->text, "quorum 1"));
    ck_assert_str_eq(reply_at(conn_read(conn), 1)->text, "[-+]se?");
    ck_assert_int_eq(reply_at(conn_ask(conn, "UNSUBSCRIBE"), 2)->integer, 1);
    ck_assert_int_eq(reply_at(conn_ask(conn, "PUNSUBSCRIBE"), 2)->integer, 0);
    must(s, "SENTINEL SET " MASTER " quorum 1");
    ck_assert_str_eq(conn_ask(conn, "PING")->raw, "+PONG\r\n");
}

TEST(a_resp3_subscriber_gets_pushes_between_its_replies)
{
    struct conn *conn = node_connect(lone_sentinel()->sentinel[0]);
    ck_assert_int_eq(reply_get(conn_ask(conn, "HELLO 3 SETNAME me"), "proto")->integer, 3);
    ck_assert_int_eq(conn_ask(conn, "SUBSCRIBE +set")->type, REPLY_PUSH);
    ck_assert_str_eq(conn_ask(conn, "PING")->raw, "+PONG\r\n");
    ck_assert_int_eq(conn_ask(conn, "SENTINEL SET " MASTER " quorum 1")->type, REPLY_PUSH);
    ck_assert_str_eq(conn_read(conn)->raw, "+OK\r\n");
    ck_assert_str_eq(conn_ask(conn, "CLIENT GETNAME")->text, "me");
    ck_assert_str_eq(conn_ask(conn, "SENTINEL GET-MASTER-ADDR-BY-NAME none")->raw, "_\r\n");
}

TEST(monitor_and_remove_are_on_disk_when_they_are_answered)
{
    const struct cluster *c = lone_sentinel();
    struct node *s = c->sentinel[0];
    struct watch *events = watch_start(s);
    must(s, "SENTINEL MONITOR \"two\\nlines\" 127.0.0.1 %d 2", c->server[0]->port);
    watch_await(events, "+monitor", "quorum 2");
    node_restart(s);
    ck_assert_str_eq(reply_at(reply_at(must(s, "ROLE"), 1), 1)->text, "two\nlines");
    ck_assert(text_has(node_info(s, "master1"), "name=two\\nlines,status=ok"));
    must(s, "SENTINEL REMOVE " MASTER);
    node_restart(s);
    ck_assert_str_eq(ask(s, "SENTINEL MASTER " MASTER)->text, "ERR No such master with that name");
}

TEST(pipelined_changes_share_saves_and_keep_their_order)
{
    const struct node *s = lone_sentinel()->sentinel[0];
    struct conn *conn = node_connect(s);
    for (int i = 1; i <= 1000; i++) {
        conn_send(conn, "SENTINEL SET " MASTER " parallel-syncs %d", i);
        conn_send(conn, "PING %d", i);
    }
    for (int i = 1; i <= 1000; i++) {
        ck_assert_str_eq(conn_read(conn)->raw, "+OK\r\n");
        ck_assert_int_eq(conn_read(conn)->integer, i);
    }
    ck_assert(text_has(file_text(s->config), "parallel-syncs " MASTER " 1000\n"));
}

TEST(a_failed_save_is_an_error_to_its_caller_alone)
{
    struct cluster *c = CLUSTER_NEW(.replicas = NONE, .sentinels = 1);
    const struct node *s = c->sentinel[0];
    const char *folder = textf("%s/state", s->folder);
    run(ARGV("mkdir", folder));
    node_configure(s, "sentinel state-config-file %s/file\n", folder);
    cluster_start(c);
    run(ARGV("mv", folder, textf("%s.gone", folder)));
    struct conn *conn = node_connect(s);
    conn_send(conn, "PING before");
    conn_send(conn, "SENTINEL FLUSHCONFIG");
    conn_send(conn, "PING after");
    ck_assert_str_eq(conn_read(conn)->text, "before");
    ck_assert(text_has(conn_read(conn)->text, "ERR Failed to save"));
    ck_assert_str_eq(conn_read(conn)->text, "after");
    const struct reply *vote =
        must(s, "SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 %d 5 " CANDIDATE, c->server[0]->port);
    ck_assert_str_eq(reply_at(vote, 1)->text, "*");
    ck_assert(text_has(reply_at(must(s, "SENTINEL STATUS"), 1)->text, "cannot be saved"));
    run(ARGV("mv", textf("%s.gone", folder), folder));
    AWAIT(text_is(conn_ask(conn, "SENTINEL FLUSHCONFIG")->text, "OK"));
}

TEST(requests_behind_a_failover_wait_for_its_answer)
{
    const struct cluster *c = CLUSTER(.sentinels = 1);
    struct conn *conn = node_connect(c->sentinel[0]);
    ck_assert_str_eq(conn_ask(conn, "SENTINEL FAILOVER " MASTER " TO a")->text, "ERR syntax error");
    ck_assert(text_has(conn_ask(conn, "SENTINEL FAILOVER " MASTER " TO a 1")->text, "NOGOODSLAVE"));
    const char *bytes = textf("SENTINEL FAILOVER " MASTER " COORDINATED TO 127.0.0.1 %d\nPING\n",
                              c->server[2]->port);
    conn_send_raw(conn, bytes, strlen(bytes));
    ck_assert_str_eq(conn_read(conn)->text, "OK");
    ck_assert_str_eq(conn_read(conn)->text, "PONG");
    ck_assert_ptr_eq(cluster_await_failover(c, 0, c->server[0]), c->server[2]);
}

TEST(a_client_that_shuts_its_end_still_gets_a_late_reply)
{
    static const char *const requests[] = {"PING", "SENTINEL FLUSHCONFIG",
                                           "SENTINEL FAILOVER mymaster"};
    const struct node *s = lone_sentinel()->sentinel[0];
    for (int i = 0; i < COUNT_OF(requests); i++) {
        struct conn *conn = node_connect(s);
        conn_send(conn, "%s", requests[i]);
        shutdown(conn_fd(conn), SHUT_WR);
        ck_assert_int_ne(conn_read(conn)->type, REPLY_NONE);
    }
}

TEST(a_command_is_not_mistaken_for_the_one_before)
{
    static const char *const unknown[] = {"SENTINEL MYI", "SENTINEL MYIDS", "SENTINEL|MYID",
                                          "SENTINE MYID", "SENTINEL"};
    struct conn *conn = node_connect(lone_sentinel()->sentinel[0]);
    for (int i = 0; i < COUNT_OF(unknown); i++) {
        ck_assert_uint_eq(conn_ask(conn, "sentinel myid")->length, 40);
        ck_assert_uint_eq(conn_ask(conn, "SENTINEL MyId")->length, 40);
        ck_assert_int_eq(conn_ask(conn, "%s", unknown[i])->type, REPLY_ERROR);
    }
    const int count = conn_ask(conn, "COMMAND")->count;
    ck_assert_int_eq(conn_ask(conn, "COMMAND COUNT")->integer, count);
}

TEST(clients_are_listed_and_killed_by_filter)
{
    const struct node *s = lone_sentinel()->sentinel[0];
    struct conn *admin = node_connect(s), *plain = node_connect(s), *listener = node_connect(s);
    const int id = (int)conn_ask(plain, "CLIENT ID")->integer;
    conn_ask(plain, "CLIENT SETINFO lib-name library");
    conn_ask(listener, "SUBSCRIBE a");
    const char *line = conn_ask(admin, "CLIENT LIST ID %d", id)->text;
    ck_assert(text_count(line, "\n") == 1 && text_has(line, " lib-name=library "));
    ck_assert_int_eq(text_count(conn_ask(admin, "CLIENT LIST TYPE pubsub")->text, " sub=1 "), 1);
    ck_assert_int_eq(conn_ask(admin, "CLIENT KILL TYPE pubsub")->integer, 1);
    ck_assert_int_eq(conn_read(listener)->type, REPLY_NONE);
    ck_assert_int_eq(conn_ask(admin, "CLIENT KILL ID %d ADDR 127.0.0.1:1", id)->integer, 0);
    ck_assert_int_eq(conn_ask(plain, "CLIENT KILL ID %d", id)->integer, 0);
    ck_assert_int_eq(conn_ask(plain, "CLIENT KILL ID %d SKIPME no", id)->integer, 1);
    ck_assert_int_eq(conn_ask(plain, "PING")->type, REPLY_NONE);
}

TEST(debug_changes_all_periods_or_none)
{
    const struct node *s = lone_sentinel()->sentinel[0];
    ck_assert_int_eq(ask(s, "SENTINEL DEBUG ping-period 70 info-period 0")->type, REPLY_ERROR);
    ck_assert_str_eq(reply_field(must(s, "SENTINEL DEBUG"), "PING-PERIOD"), "1000");
    must(s, "SENTINEL DEBUG ping-period 70 default-down-after 1234");
    must(s, "SENTINEL MONITOR other 127.0.0.1 %d 1", port_reserve());
    ck_assert_str_eq(master_field(s, "other", "down-after-milliseconds"), "1234");
}

TEST(shutdown_ends_the_process_cleanly)
{
    struct node *s = lone_sentinel()->sentinel[0];
    ck_assert_str_eq(ask(s, "SHUTDOWN soon")->text, "ERR syntax error");
    ck_assert_int_eq(ask(s, "SHUTDOWN NOSAVE")->type, REPLY_NONE);
    ck_assert_int_eq(node_await_exit(s), 0);
}
